"""A comparison as a document or a page, with the verdict first."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from aigc_bench.analysis.comparison.changes import THRESHOLD_METRICS, Change
from aigc_bench.analysis.comparison.result import ComparisonResult, TrendPoint, summarize_drops
from aigc_bench.io.errors import format_truncated_list
from aigc_bench.report.comparison import findings
from aigc_bench.report.comparison.findings import METRIC_LABELS, format_baseline, format_cell
from aigc_bench.report.document import (
    INTERVAL_NOTE,
    Block,
    Heading,
    Table,
    Tone,
    format_metric,
    format_with_bounds,
    join_sentences,
)
from aigc_bench.report.html import vega
from aigc_bench.report.html.page import Charts, Part, Picker, render_page
from aigc_bench.report.labels import explain_thresholds
from aigc_bench.stats.paired import ALPHA

MAX_LISTED_LOSSES = 12
_BARS = "▁▂▃▄▅▆▇█"
_TONES: dict[str, Tone] = {"FAIL": "bad", "worse": "bad", "better": "good"}


def build_comparison_document(result: ComparisonResult) -> list[Block]:
    return [*_build_verdict(result), *_build_trend_table(result.trend), *_build_details(result)]


def render_comparison_page(result: ComparisonResult) -> str:
    parts: list[Part] = [*_build_verdict(result), *_build_trend_table(result.trend)]
    if points := list(map(asdict, result.trend)):
        names = vega.Picked(dict.fromkeys(point.detector for point in result.trend))
        color, auc = vega.encode_colour(names), vega.encode_quantitative("auc", "AUC")
        low, high = vega.encode_quantitative("low", "AUC"), {"field": "high"}
        layers = (
            vega.build_layer("area", {"opacity": 0.12}, y=low, y2=high, color=color),
            vega.build_layer("line", y=auc, color=color),
            vega.build_point_layer(names, y=auc),
        )
        spec = vega.build_chart(points, *layers, height=300, x=vega.encode_ordinal_x("run", None))
        title = "Ranking AUC, with its 95% confidence interval"
        parts += [Picker({name: name for name in names})] if len(names) > 1 else []
        parts.append(Charts([vega.Chart(title, vega.bind_to_controls(spec, names))]))
    return render_page("Comparison - aigc-bench", [*parts, *_build_details(result)])


def _build_verdict(result: ComparisonResult) -> Iterator[Block]:
    runs, config = result.baselines[0].runs, result.config
    yield _build_headline(result)
    if names := format_truncated_list(result.zero_tpr_detectors):
        yield f"The TPR of {names} fell to zero under every condition."
    if names := format_truncated_list(result.untestable_detectors):
        yield f"The gate could not have tripped on the AUC of {names}, even at chance level."
    gated = dict.fromkeys(METRIC_LABELS[change.metric] for change in result.gated_changes)
    floors = ", ".join(floor.text for floor in config.floors)
    yield (
        f"From {runs.old.folder} to {runs.new.folder}, on {len(runs.matrices[1].images):,} shared "
        f"test images. The gate is on {', '.join(gated) or 'nothing'}, with a tolerance of "
        f"{config.tolerance:g}.{floors and f' It requires {floors}.'}"
    )
    yield from map(findings.format_violation, result.violations)
    yield from _truncate_losses(findings.describe_losses(result, regressed=True))
    yield from map(findings.format_floor, result.broken_floors)
    if waivers := findings.list_required_waivers(result):
        yield f"If those differences are intended, pass: {' '.join(waivers)}"
    if result.new_generators:
        condition = result.new_generators[0].condition
        rows = [
            [g.generator, g.detector, f"{g.images:,}"]
            + [format_with_bounds(*metric) for metric in (g.tpr, g.auc)]
            for g in result.new_generators
        ]
        yield Heading(f"New generators, which the gate does not compare ({condition})")
        yield Table(["generator", "detector", "images", METRIC_LABELS["recall"], "AUC"], rows, 2)
        yield join_sentences(INTERVAL_NOTE, explain_thresholds(runs.new, runs.new.ranked_names))
    sections = {
        "Worse, without tripping the gate": _truncate_losses(
            findings.describe_losses(result, regressed=False)
        ),
        "Waived": list(map(findings.format_violation, result.waived)),
        "What the gate could detect": list(_describe_sensitivity(result)),
        "Warnings": list(findings.describe_warnings(runs)),
    }
    for baseline in result.baselines:
        names_by_verb = {"added": baseline.runs.added_detectors}
        names_by_verb["removed"] = baseline.runs.removed_detectors
        lines = [f"Detectors {k}: {', '.join(v)}." for k, v in names_by_verb.items() if v]
        lines += findings.describe_differences(baseline)
        title = f"Why the runs differ (against {format_baseline(baseline)})"
        sections[title] = lines or ["No recorded input differs."]
    for title, lines in sections.items():
        if lines:
            yield Heading(title)
            yield from lines


def _build_headline(result: ComparisonResult) -> Heading:
    if not result.passed:
        return Heading("The gate trips", tone="bad")
    if not any(change.can_trip for change in result.gated_changes):
        return Heading("The gate passes, but no regression could have tripped it")
    if result.losses or result.zero_tpr_detectors:
        return Heading("The gate passes, but some metrics got worse")
    if result.waived:
        return Heading("The gate passes, with waivers")
    if result.untestable_detectors:
        return Heading("No regression found, but too few images to rule one out")
    if names := format_truncated_list(dict.fromkeys(g.generator for g in result.new_generators)):
        return Heading(f"No regression found on the shared images, which exclude {names}")
    return Heading("No regression found", tone="good")


def _truncate_losses(losses: list[str]) -> list[str]:
    excess = len(losses) - MAX_LISTED_LOSSES
    return losses[:MAX_LISTED_LOSSES] + [f"And {excess} smaller drops, marked below."] * (
        excess > 0
    )


def _describe_sensitivity(result: ComparisonResult) -> Iterator[str]:
    for baseline in (baseline for baseline in result.baselines if baseline.is_gated):
        prefix = f"Against {format_baseline(baseline)}"
        if not (drop := summarize_drops(baseline.detectable_drops)):
            yield f"{prefix}, no drop could be detected."
            continue
        yield (
            f"{prefix}, the smallest AUC drop that is detected with 80% power is "
            f"{drop.median:.3f} in the median cell ({drop.least:.3f} to {drop.most:.3f})."
        )
        cells: dict[str, list[str]] = {}
        for change in (change for change in baseline.changes if not change.can_trip):
            subject = f"{change.detector}, {METRIC_LABELS[change.metric]}"
            cells.setdefault(subject, []).append(format_cell(change))
        for subject, names in cells.items():
            yield f"{subject}: even the worst case would pass in {format_truncated_list(names)}."
    if not any(change.metric in THRESHOLD_METRICS for change in result.baselines[0].changes):
        yield "TPR and FPR were not compared: they need a threshold, and so a validation set."
    yield from (findings.format_floor(f) for f in result.floors if f.outcome == "uncertain")


def _build_details(result: ComparisonResult) -> Iterator[Block]:
    previous = result.baselines[0]
    if ranks := [list(map(str, row)) for row in previous.runs.ranks]:
        yield from (
            Heading("Ranks, each within its own run"),
            Table(["detector", "old", "new"], ranks),
        )
    for baseline in result.baselines:
        image_count = len(baseline.runs.matrices[1].images)
        scope = f", against {format_baseline(baseline)} ({image_count:,} test images)"
        for detector in dict.fromkeys(change.detector for change in baseline.changes):
            yield Heading(detector + ("" if baseline is previous else scope))
            yield from _build_change_tables([c for c in baseline.changes if c.detector == detector])
            moved = [
                [m.path, m.label, m.condition, f"{m.old_percentile:.0f}", f"{m.new_percentile:.0f}"]
                for m in result.moved_images
                if m.detector == detector and baseline is previous
            ]
            headers = ["moved most", "label", "condition", "old\npercentile", "new\npercentile"]
            yield from [Table(headers, moved, 3)] if moved else []
    if previous.changes:
        yield (
            "TPR is the fraction of generated images that are flagged, and FPR that of real ones. "
            "Changes are paired, with 95% confidence intervals (CI) that take each threshold as "
            "exact. FAIL trips the gate. Better and worse are significant after Holm's correction."
        )


def _build_change_tables(changes: Sequence[Change]) -> Iterator[Block]:
    metrics = dict.fromkeys(change.metric for change in changes)
    if not any(change.difference.value for change in changes):
        yield f"On the shared images, no change in {', '.join(METRIC_LABELS[m] for m in metrics)}."
        return
    for metric in metrics:
        rows = [_format_change(change) for change in changes if change.metric == metric]
        tones = {(index, 1): _TONES[row[1]] for index, row in enumerate(rows) if row[1] in _TONES}
        headers = [METRIC_LABELS[metric], "verdict", "old", "new", "change", "95% CI"]
        yield Table(headers, rows, labels=2, tones=tones)


def _format_change(change: Change) -> list[str]:
    mark = "" if change.can_trip else "cannot trip"
    if change.regressed or change.p <= ALPHA:
        mark = "FAIL" if change.regressed else "better" if change.gain > 0 else "worse"
    values = (
        format_metric(change.old),
        format_metric(change.new),
        f"{change.difference.value:+z.3f}",
    )
    interval = " to ".join(f"{end:+z.3f}" for end in change.difference.interval)
    return [format_cell(change), mark, *values, interval]


def _build_trend_table(points: Sequence[TrendPoint]) -> Iterator[Block]:
    if not points:
        return
    runs, rows = list(dict.fromkeys(point.run for point in points)), []
    low, high = (extreme(point.auc for point in points) for extreme in (min, max))
    for detector in dict.fromkeys(point.detector for point in points):
        aucs = {point.run: point.auc for point in points if point.detector == detector}
        bars = {run: _BARS[round(7 * (auc - low) / (high - low or 1))] for run, auc in aucs.items()}
        sparkline = "".join(bars.get(run, " ") for run in runs)
        rows.append([detector, sparkline, *(format_metric(aucs.get(run)) for run in runs)])
    yield from (Heading("Trend of the ranking AUC"), Table(["detector", "", *runs], rows, 2))
    if others := dict.fromkeys(point.run for point in points if not point.same_basis):
        yield f"Not comparable to the last run's ranking AUC: {format_truncated_list(others)}."
