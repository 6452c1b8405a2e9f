"""The cross-generator matrix, trained on X and tested on Y: as tables and as heat maps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from aigc_bench.analysis.cross_generator import UNSEEN_MEAN, TrainedModel
from aigc_bench.report import labels
from aigc_bench.report.document import Table, join_sentences
from aigc_bench.report.generator_tables import (
    PAIRING_NOTE,
    SEEN_NOTE,
    build_generator_row,
    explain_accuracy,
    get_accuracy_rule,
    mark_accuracy_rule,
)
from aigc_bench.report.html import vega
from aigc_bench.report.html.page import HeatMap
from aigc_bench.report.paper_export import BOLD_NOTE, PaperTable, format_percentage, mark_best

MAX_ANNOTATED_COLUMNS = 12
ANY_GENERATOR = "(any)"
_METRICS = {"auc": "AUC", "balanced_accuracy": "Balanced accuracy"}
Models = Mapping[str, Sequence[TrainedModel]]


@dataclass(frozen=True)
class CrossMatrix:
    title: str
    heat_map: HeatMap
    caption: str


def iter_cross_matrices(models: Models, condition: str) -> Iterator[CrossMatrix]:
    for detector, trained in models.items():
        runs, rule = (
            [m.run for m in trained],
            get_accuracy_rule(trained[0].run, detector, condition),
        )
        # Each row has its own seen fraction, which † shows.
        marks = [m for m in labels.list_series_marks(runs, detector) if not m.startswith("seen ")]
        for metric, title in _METRICS.items():
            if metric != "auc" and not rule:
                continue
            name = detector if metric == "auc" else mark_accuracy_rule(detector, rule)
            subject = f"{title} of {labels.append_marks(name, marks, ' ')}"
            caption = join_sentences(
                f"{subject}, in percent, under the condition {condition}.",
                "A row is trained on one generator, and a column tests on one."
                if trained[0].training_generator
                else "Its metrics are the same whichever generator is in the training set.",
                PAIRING_NOTE,
                explain_accuracy([rule]) * (metric != "auc"),
                "Means are unweighted.",
                f"{SEEN_NOTE} Unseen are the others."
                * any(m.results[-1].trained_on for m in trained),
                BOLD_NOTE * (len(trained) > 1),
                labels.describe_inputs(runs[0]),
                labels.explain_mark_list(marks),
            )
            yield CrossMatrix(f"{subject} ({condition})", _build_heat_map(trained, metric), caption)


def build_cross_table(models: Models, condition: str) -> PaperTable:
    csv_rows = [
        {"detector": detector, "training_generator": model.training_generator}
        | build_generator_row(
            detector, condition, result, get_accuracy_rule(model.run, detector, condition)
        )
        for detector, trained in models.items()
        for model in trained
        for result in filter(None, (*model.results, model.unseen_mean))
    ]
    matrices = iter_cross_matrices(models, condition)
    return PaperTable([(matrix.heat_map.table, matrix.caption) for matrix in matrices], csv_rows)


def build_cross_chart(matrix: CrossMatrix) -> vega.Chart:
    table = matrix.heat_map.table
    cells = [
        {"trained on": row[0], "tested on": header, "percent": 100 * value}
        for row, values in zip(table.rows, matrix.heat_map.values, strict=True)
        for header, value in zip(table.headers[1:], values, strict=True)
        if value is not None
    ]
    x, y = (vega.encode_ordinal(field, field) for field in ("tested on", "trained on"))
    x["axis"] |= {"labelAngle": -90, "labelOverlap": False}
    y["axis"] |= {"labelOverlap": False}
    colour = vega.encode_quantitative("percent", "percent", domain=[0, 50, 100])
    colour["scale"] |= {"range": [vega.COLOURS[1], "white", vega.COLOURS[4]], "interpolate": "rgb"}
    layers = [
        vega.build_layer(
            "rect", color=colour | {"legend": {"gradientLength": 100, "gradientThickness": 6}}
        )
    ]
    if len(table.headers) - 1 <= MAX_ANNOTATED_COLUMNS:
        text = {"field": "percent", "type": "quantitative", "format": ".0f"}
        layers.append(vega.build_layer("text", {"fontSize": 7}, text=text))
    spec = vega.build_chart(cells, *layers, height=30 * len(table.rows), x=x, y=y)
    return vega.Chart(matrix.title, spec)


def _build_heat_map(trained: Sequence[TrainedModel], metric: str) -> HeatMap:
    rows, values = [], []
    for model in trained:
        results = [*model.results, model.unseen_mean]
        values.append([getattr(result, metric) if result else None for result in results])
        cells = (
            format_percentage(value) + "†" * bool(result and result.trained_on)
            for value, result in zip(values[-1], results, strict=True)
        )
        rows.append([model.training_generator or ANY_GENERATOR, *cells])
    headers = ["trained on", *(result.generator for result in trained[0].results), UNSEEN_MEAN]
    return HeatMap(mark_best(Table(headers, rows)), values)
