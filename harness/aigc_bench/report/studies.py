"""The further tables and charts that a suite requests with `show`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.by_generator import (
    MEAN,
    GeneratorMetrics,
    compute_generator_metrics,
    select_published_metrics,
)
from aigc_bench.analysis.generator_groups import build_groups
from aigc_bench.analysis.slices import build_domain_slices
from aigc_bench.analysis.sweeps import Sweep, find_sweeps
from aigc_bench.data.names import FAKE, REAL, normalise_name
from aigc_bench.report.document import (
    INTERVAL_NOTE,
    Block,
    Heading,
    Table,
    format_metric,
    format_with_interval,
)
from aigc_bench.report.html import vega
from aigc_bench.report.html.charts import RunCharts
from aigc_bench.report.html.vega import COLOURS, Chart
from aigc_bench.report.labels import format_label, list_marks
from aigc_bench.report.tables import AP_NOTE
from aigc_bench.runs.records.run import PublishedMetric
from aigc_bench.suite.model import CLEAN

MAX_SWEEPS, MAX_CHARTED_GENERATORS = 8, 40
MEASURED, PUBLISHED = "measured", "published"
Column = dict[str | None, GeneratorMetrics | PublishedMetric]
"""By generator. The mean has the key None."""


class AveragePrecision(NamedTuple):
    metric: str
    title: str
    note: str


class Study(NamedTuple):
    document: Sequence[Block]
    charts: Sequence[Chart] = ()


FAKE_POSITIVE = AveragePrecision("ap_balanced", "AP (fake positive)", AP_NOTE.format("generated"))
REAL_POSITIVE = AveragePrecision("ap_real_balanced", "AP (real positive)", AP_NOTE.format("real"))


def build_studies(run: AnalyzedRun, charted: Sequence[str], *extra: str) -> list[Study]:
    """Those that the suite names, and `extra`. Only the `charted` detectors get charts."""
    suite = run.record.suite
    # A file of published metrics has the RIGID paper's AP, so the measured AP must match it.
    ap = REAL_POSITIVE if suite.ap_positive == "real" or suite.published else FAKE_POSITIVE
    names = [*suite.show, *(["generators"] if suite.published else []), *extra]
    return [STUDIES[name](run, charted, ap) for name in dict.fromkeys(names) if run.ranked_names]


def _build_condition_study(run: AnalyzedRun, charted: Sequence[str], ap: AveragePrecision) -> Study:
    rows = []
    for condition in run.condition_names:
        entries = (run.board.get_ranked_entry(name, condition) for name in run.ranked_names)
        rows.append([condition, *(format_metric(e.metrics[ap.metric].value) for e in entries)])
    table = Table(["condition", *(format_label(run, name) for name in run.ranked_names)], rows)
    charts = RunCharts(run, charted, run.condition_names).build_severity_charts(ap.metric, ap.title)
    return Study([Heading("AP by condition"), table, ap.note], charts)


def _build_domain_study(run: AnalyzedRun, charted: Sequence[str], ap: AveragePrecision) -> Study:
    condition, slices = run.condition_names[0], build_domain_slices(run.matrix.images)
    sources = list(dict.fromkeys(real for real, _ in slices))[: len(COLOURS)]
    rows, points = [], {name: list[vega.Spec]() for name in run.ranked_names}
    for (real, fake), part in slices.items():
        rows.append([f"{real} ({part.counts[0]:,})", f"{fake} ({part.counts[1]:,})"])
        for name in points:
            metrics = run.board.entries[name, condition, part.name].metrics
            rows[-1].append(_format_pair(metrics["auc"].value, metrics[ap.metric].value))
            if real in sources:
                points[name].append(
                    {"detector": real, "domain": fake, "AP": metrics[ap.metric].value}
                )
    charts, x_title = [], f"{ap.title}, against each domain's real images"
    for name in charted:
        spec = _build_dot_plot(points[name], sources, ("AP", x_title), ("domain", "generated in"))
        label = format_label(run, name, " ")
        charts.append(Chart(f"{label} across domains ({condition})", spec, label))
    headers = ["real from", "generated from", *(format_label(run, name) for name in points)]
    note = f"In brackets is the number of images. {ap.note}"
    heading = Heading(f"AUC / AP across domains ({condition})")
    return Study([heading, Table(headers, rows, labels=2), note], charts)


def _build_generator_study(run: AnalyzedRun, charted: Sequence[str], ap: AveragePrecision) -> Study:
    condition, groups = run.condition_names[0], build_groups(run.matrix.images, "generator")
    if not (tested := [group.name for group in groups]):
        return Study(["There is no table by generator, since the data names none."])
    available = run.record.published if condition == CLEAN else []
    matching, published = select_published_metrics(available, tested), list[PublishedMetric]()
    spellings: dict[str, str | None] = {**{normalise_name(g): g for g in tested}, MEAN: None}
    columns: dict[tuple[str, str], Column] = {}
    for name in (detector.name for detector in run.record.rows):
        if name in run.board.ranked:
            results = compute_generator_metrics(run, name, condition, groups)
            columns[name, MEASURED] = dict(zip([*tested, None], results, strict=True))
        for metric in (m for m in matching if m.detector.lower() == name.lower()):
            generator = spellings.setdefault(normalise_name(metric.generator), metric.generator)
            columns.setdefault((name, PUBLISHED), {})[generator] = metric
            published.append(metric)

    headers, rows = ["generator"], []
    for name, kind in columns:
        marks = ", ".join([kind, *(list_marks(run, name) if kind == MEASURED else ())])
        headers.append(f"{name}\n({marks})" if published else format_label(run, name))
    for generator in [*dict.fromkeys([*tested, *filter(None, spellings.values())]), None]:
        cells = (column.get(generator) for column in columns.values())
        texts = (
            _format_pair(cell.auc, getattr(cell, ap.metric)) if cell else "-" for cell in cells
        )
        rows.append([generator or MEAN, *texts])
    heading = Heading(f"AUC / AP by generator ({condition})")
    document: list[Block] = [heading, Table(headers, rows), ap.note]
    if published:
        sources = ", ".join(dict.fromkeys(metric.source for metric in published))
        document.append(
            f"Published metrics are from {sources}, for its dataset '{published[0].dataset}', "
            "which was recognised by the generators' names alone. They were not measured here, "
            "and do not follow any change of settings. Each mean is over its own column."
        )
    elif datasets := ", ".join(dict.fromkeys(metric.dataset for metric in available)):
        document.append(f"No published metrics are shown: the generators match none of {datasets}.")
    return Study(document, [_build_generator_chart(run, name, columns) for name in charted])


def _build_generator_chart(
    run: AnalyzedRun, detector: str, columns: Mapping[tuple[str, str], Column]
) -> Chart:
    kinds = [kind for name, kind in columns if name == detector]
    measured, label = columns[detector, MEASURED], format_label(run, detector, " ")
    by_auc = sorted(filter(None, measured), key=lambda name: measured[name].auc or 0)
    omitted = set(by_auc[MAX_CHARTED_GENERATORS:])
    rows = [
        {"detector": kind, "generator": name or MEAN, "AUC": result.auc}
        for kind in kinds
        for name, result in columns[detector, kind].items()
        if name not in omitted
    ]
    spec = _build_dot_plot(rows, kinds, ("AUC", "AUC"), ("generator", None))
    scope = f"the {MAX_CHARTED_GENERATORS} hardest, " if omitted else ""
    return Chart(f"{label} by generator ({scope}{run.condition_names[0]})", spec, label)


def _build_sweep_study(run: AnalyzedRun, charted: Sequence[str], ap: AveragePrecision) -> Study:
    condition, document, charts = run.condition_names[0], list[Block](), []
    for sweep in list(find_sweeps(run))[:MAX_SWEEPS]:
        title = f"{sweep.plugin} by {sweep.setting} ({condition})"
        quantity = run.record.row(sweep.series[0][0].detector).score_means.name
        rows, points = [], []
        for label, series in zip(
            _format_series_labels(sweep), sweep.series[: len(COLOURS)], strict=False
        ):
            for name, settings, means in series:
                auc, value = run.board.ranked[name][condition]["auc"], settings[sweep.setting]
                ap_value = run.board.get_ranked_entry(name, condition).metrics[ap.metric].value
                cells = [_format_value(value), format_with_interval(auc), format_metric(ap_value)]
                rows.append([format_label(run, name), *cells, *(f"{mean:.5g}" for mean in means)])
                point = {"detector": label, "name": name, "value": value, "AUC": auc.value}
                points.append(point | {"AP": ap_value, REAL: means[0], FAKE: means[1]})
        means_headers = (f"mean {quantity}\n({label})" for label in ("real", "generated"))
        headers = ["detector", sweep.setting, "AUC", "AP", *means_headers]
        document += [Heading(title), Table(headers, rows, labels=2)]
        if any(point["name"] in charted for point in points):
            charts += _build_sweep_charts(points, title, sweep.setting, quantity, ap.title)
    return Study([*document, f"{ap.note} {INTERVAL_NOTE}"] if document else [], charts)


def _format_series_labels(sweep: Sweep) -> list[str]:
    """The settings that distinguish each series from the others."""
    settings = [series[0].settings for series in sweep.series]
    keys = [
        k
        for k, v in settings[0].items()
        if k != sweep.setting and any(s.get(k) != v for s in settings)
    ]
    return [
        ", ".join(f"{k} {_format_value(s.get(k))}" for k in keys) or sweep.plugin for s in settings
    ]


def _build_sweep_charts(
    points: list[vega.Spec], title: str, setting: str, quantity: str, ap_title: str
) -> list[Chart]:
    is_numeric = all(type(point["value"]) in (int, float) for point in points)
    if not is_numeric:
        points = [point | {"value": _format_value(point["value"])} for point in points]
    x = (vega.encode_quantitative if is_numeric else vega.encode_ordinal_x)("value", setting)

    def build(y_title: str, rows: list[vega.Spec], field: str) -> Chart:
        series = list(dict.fromkeys(row["detector"] for row in rows))
        line = [vega.build_layer("line", color=vega.encode_colour(series))] * is_numeric
        # An axis fitted to the values would make the smallest difference look large.
        scale = {"domain": [min(0.5, *(row[field] for row in rows)), 1]} if field != "mean" else {}
        chance = vega.build_chance_line("y") if scale else None
        y = vega.encode_quantitative(field, y_title, **scale)
        spec = vega.build_chart(
            rows, *line, vega.build_point_layer(series), behind=chance, x=x, y=y
        )
        return Chart(f"{title}: {y_title}", spec)

    first = [point for point in points if point["detector"] == points[0]["detector"]]
    means = [p | {"detector": label, "mean": p[label]} for p in first for label in (REAL, FAKE)]
    suffix = f" ({first[0]['detector']})" if len(first) < len(points) else ""
    mean_chart = build(f"mean {quantity}{suffix}", means, "mean")
    return [build("AUC", points, "AUC"), build(ap_title, points, "AP"), mean_chart]


def _build_dot_plot(
    rows: list[vega.Spec], series: list[str], x: tuple[str, str], y: tuple[str, str | None]
) -> vega.Spec:
    """`x` and `y` are each a field and its axis title."""
    axes = {"x": vega.encode_quantitative(*x, domain=[0, 1]), "y": vega.encode_ordinal(*y)}
    height, chance = 24 * len({row[y[0]] for row in rows}), vega.build_chance_line("x")
    return vega.build_chart(
        rows, vega.build_point_layer(series), height=height, behind=chance, **axes
    )


def _format_pair(auc: float | None, ap: float | None) -> str:
    return f"{format_metric(auc)} / {format_metric(ap)}"


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


STUDIES = {
    "generators": _build_generator_study,
    "conditions": _build_condition_study,
    "sweeps": _build_sweep_study,
    "domains": _build_domain_study,
}
