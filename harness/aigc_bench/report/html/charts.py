"""The charts of a run. Each holds a summary of fixed size, whatever the number of images."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from aigc_bench.analysis import curves
from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.report.html import vega
from aigc_bench.report.html.vega import (
    Chart,
    Spec,
    build_chance_line,
    build_chart,
    build_layer,
    encode_ordinal,
    encode_quantitative,
)
from aigc_bench.report.labels import format_label
from aigc_bench.stats.estimate import Estimate, Metric
from aigc_bench.suite.model import CLEAN

MAX_DETECTORS, MAX_CONDITIONS, MAX_LINEAGES = 40, 24, 24
_CLASSES = ["real", "generated"]


class RunCharts:
    """Charts of some ranked detectors, under the first of `conditions` until a reader selects."""

    def __init__(self, run: AnalyzedRun, names: Sequence[str], conditions: Sequence[str]) -> None:
        self._run, self._conditions = run, conditions
        self._labels = {name: format_label(run, name, " ") for name in names}
        self._entries = [entry for entry in run.ranked_detectors if entry.detector in names]
        self._picked = vega.Picked(self._labels.values())
        self._line = build_layer("line", color=vega.encode_colour(self._picked))
        self._points = vega.build_point_layer(self._picked)
        self._drawn_count = min(len(names), len(vega.COLOURS))
        self._cells = {
            (label, condition): curves.get_ranked_cell(run, name, condition)
            for name, label in self._labels.items()
            for condition in conditions
        }

    def build_ranking_charts(self) -> list[Chart]:
        """The ranking AUC, alone and against speed."""
        rows, timed_rows = [], []
        for entry in self._entries:
            rows.append(self._build_auc_row(entry.detector, entry.ranking_auc))
            if seconds := self._run.record.row(entry.detector).seconds_per_view:
                timed_rows.append(rows[-1] | {"speed": 1 / seconds})
        is_mean = "mean_auc" in self._entries[0].metrics
        title = "Mean AUC over the degraded conditions" if is_mean else "AUC on clean images"
        height = self._drawn_count * (12 + 13 * (1 + max(map(len, self._picked)) // 24))
        spec = self._build_auc_plot(rows, "x", height=height, y=encode_ordinal("detector", None))
        for layer in spec["layer"][-1]["layer"]:
            for channel in {"color", "shape"} & layer["encoding"].keys():
                layer["encoding"][channel]["legend"] = None
        charts = [Chart(title, vega.bind_to_controls(spec, self._picked))]
        if timed_rows:
            x = encode_quantitative(
                "speed", "images per second (log)", type="log", padding=20, nice=False
            )
            spec = vega.bind_to_controls(self._build_auc_plot(timed_rows, "y", x=x), self._picked)
            charts.append(Chart(f"{title}, against speed", spec))
        return charts

    def build_roc_chart(self) -> Chart:
        rows = []
        for (label, condition), cell in self._cells.items():
            fprs, tprs = curves.compute_roc_points(cell)
            rows.append({"detector": label, "condition": condition, "FPR": fprs, "TPR": tprs})
        steps = self._line | {"mark": self._line["mark"] | {"interpolate": "step-after"}}
        numbering = {"window": [{"op": "row_number", "as": "n"}], "groupby": ["detector"]}
        points = self._points | {"transform": [numbering, {"filter": "datum.n % 8 == 1"}]}
        x = encode_quantitative("FPR", "false positive rate (FPR, log)", type="log", nice=False)
        x["axis"] = {"format": "~%", "tickCount": 4}
        y = encode_quantitative("TPR", "true positive rate (TPR)", domain=[0, 1])
        diagonal = vega.build_diagonal(x, y, fprs)
        spec = build_chart(rows, steps, points, height=260, behind=diagonal, x=x, y=y)
        spec["layer"].append(_build_roc_tooltip_layer(x))
        return self._bind_chart("ROC", spec, ["FPR", "TPR"])

    def build_lineage_charts(self) -> list[Chart]:
        entries = [
            entry
            for (name, condition, slice_name), entry in self._run.board.entries.items()
            if slice_name.startswith("lineage:")
            and (self._labels.get(name), condition) in self._cells
        ]
        sizes = {entry.slice: entry.fake_count for entry in entries}
        largest = sorted(sizes, key=lambda name: -sizes[name])[:MAX_LINEAGES]
        rows = [
            self._build_auc_row(entry.detector, entry.metrics["auc"])
            | {"condition": entry.condition}
            | {"lineage": f"{entry.slice.removeprefix('lineage:')} ({entry.fake_count:,})"}
            for entry in entries
            if entry.slice in largest
        ]
        spec = self._build_auc_plot(
            rows,
            "x",
            height=max(200, len(largest) * (8 * self._drawn_count + 16)),
            y=encode_ordinal("lineage", None) | {"scale": {"paddingInner": 0.35}},
            yOffset={"field": "detector", "scale": {"domain": {"expr": "picked"}}},
        )
        title = (
            "By lineage" if len(sizes) <= MAX_LINEAGES else f"The {MAX_LINEAGES} largest lineages"
        )
        return [self._bind_chart(f"{title} (number of images)", spec)] if rows else []

    def build_histogram_charts(self) -> list[Chart]:
        rows: dict[str, list[Spec]] = defaultdict(list)
        for (label, condition), cell in self._cells.items():
            edges, histograms = curves.compute_histograms(cell)
            rows[label] += (
                {"condition": condition, "label": name, "threshold": cell.outputs.threshold}
                | {"score": edges, "fraction": [*fractions, fractions[-1]]}
                for name, fractions in zip(_CLASSES, histograms, strict=True)
            )
        area = build_layer(
            "area",
            {"interpolate": "step-after", "opacity": 0.55},
            x=encode_quantitative("score", "score"),
            y=encode_quantitative("fraction", "fraction of class", zero=True) | {"stack": None},
            color=vega.encode_colour(_CLASSES, "label"),
        )
        rule = build_layer(
            "rule", x=encode_quantitative("threshold", "score") | {"aggregate": "min"}
        )
        charts = []
        for label, values in rows.items():
            has_threshold = values[0]["threshold"] is not None
            spec = build_chart(values, *([area, rule] if has_threshold else [area]), height=140)
            spec = vega.bind_to_controls(spec, None, self._conditions[0], ["score", "fraction"])
            title = f"Scores and threshold of {label}" if has_threshold else f"Scores of {label}"
            charts.append(Chart(title, spec, label))
        return charts

    def build_calibration_charts(self) -> list[Chart]:
        rows = [
            {"detector": label, "condition": condition, **calibration_bin._asdict()}
            for (label, condition), cell in self._cells.items()
            for calibration_bin in curves.iter_calibration_bins(cell)
        ]
        x = encode_quantitative("predicted", "predicted probability", domain=[0, 1])
        y = encode_quantitative("observed", "fraction that is generated", domain=[0, 1])
        diagonal = vega.build_diagonal(x, y, [0, 1])
        spec = build_chart(rows, self._line, self._points, behind=diagonal, x=x, y=y)
        return [self._bind_chart("Calibration", spec)] if rows else []

    def build_severity_charts(self, metric: str, title: str) -> list[Chart]:
        """`metric` against severity, for each degradation that has several severities."""
        run, families, charts = self._run, defaultdict(list), []
        for condition in run.record.suite.conditions:
            if len(condition.chain) == 1:
                (step,) = condition.chain
                keys = (key for key in step if key != "use" and step[key])
                families[step["use"], *keys].append(condition.name)
        baseline = [CLEAN] if CLEAN in run.condition_names else []
        for (use, *settings), members in families.items():
            if len(members) < 2:
                continue
            rows = [
                {"detector": label, "level": member.removeprefix(f"{use}-")}
                | {title: run.board.get_ranked_entry(name, member).metrics[metric].value}
                for member in baseline + members
                for name, label in self._labels.items()
            ]
            x = vega.encode_ordinal_x("level", ", ".join(settings))
            y = encode_quantitative(title, title)
            chance = build_chance_line("y")
            spec = build_chart(rows, self._line, self._points, height=190, behind=chance, x=x, y=y)
            charts.append(Chart(f"{title} under {use}", vega.bind_to_controls(spec, self._picked)))
        return charts

    def _build_auc_row(self, detector: str, auc: Estimate | Metric) -> Spec:
        low, high = auc.interval
        return {"detector": self._labels[detector], "AUC": auc.value, "low": low, "high": high}

    def _build_auc_plot(self, rows: list[Spec], axis: str, **options: Any) -> Spec:
        """Points with error bars along `axis`."""
        title = "AUC, with its 95% CI"
        bounds = {axis: encode_quantitative("low", title), f"{axis}2": {"field": "high"}}
        bars = build_layer("rule", color=vega.encode_colour(self._picked), **bounds)
        points = vega.build_point_layer(self._picked, **{axis: encode_quantitative("AUC", title)})
        return build_chart(rows, bars, points, behind=build_chance_line(axis), **options)

    def _bind_chart(self, title: str, spec: Spec, lists: Sequence[str] = ()) -> Chart:
        return Chart(title, vega.bind_to_controls(spec, self._picked, self._conditions[0], lists))


def _build_roc_tooltip_layer(x: Spec) -> Spec:
    """Transparent bands, each from one FPR to the next, that list every drawn detector's TPR."""
    heading = "'TPR at ' + format(datum.FPR, '.3~p') + ' FPR\\n'"
    transforms = [
        {"calculate": "format(datum.TPR, '.1%') + '  ' + datum.detector", "as": "line"},
        {"aggregate": [{"op": "values", "as": "rows"}], "groupby": ["FPR"]},
        {"window": [{"op": "lead", "field": "FPR", "as": "next"}], "sort": [{"field": "FPR"}]},
        {"filter": "isValid(datum.next)"},
        {"calculate": f"{heading} + join(pluck(datum.rows, 'line'), '\\n')", "as": "text"},
    ]
    encoding = {"x": x, "x2": {"field": "next"}, "tooltip": {"field": "text"}}
    bands = build_layer("rect", {"opacity": 0, "aria": False}, **encoding)
    return bands | {"transform": transforms}
