"""The report's section on attacks, which no ranking or mean includes."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.attacks import AttackResult
from aigc_bench.io.errors import format_truncated_list
from aigc_bench.report.document import Block, Heading, Table, format_metric, format_percent
from aigc_bench.report.html import vega
from aigc_bench.report.labels import explain_thresholds, format_label
from aigc_bench.runs.records.attack import AttackRecord
from aigc_bench.stats.estimate import Metric

RATES = {"evade": "TPR", "accuse": "FPR"}
_HEADINGS = {
    "evade": "Under attack: generated images, changed to evade",
    "accuse": "Under attack: real images, changed to accuse",
}
_LEGEND = (
    "No ranking or mean includes attacks. Success is the fraction of correct decisions that the "
    "attack made wrong. AUC sets the attacked images against the other class's clean ones. Each "
    "image counts its worst score over the same attack's epsilons up to this one and, for a "
    "white-box attack, over the score-only attacks. PSNR is measured before any later step such "
    "as JPEG. Brackets hold 95% confidence intervals. A stronger attack may do better, so these "
    "figures are an upper bound on robustness."
)


def build_attack_section(run: AnalyzedRun) -> list[Block]:
    if not run.record.suite.attacks:
        return []
    blocks: list[Block] = []
    for goal, rate in RATES.items():
        rows = [
            [format_label(run, name), attack.name, *_format_cells(result)]
            for name, attack, result in _iter_cells(run)
            if attack.goal == goal
        ]
        headers = ["detector", "attack", f"clean\n{rate}", f"attacked\n{rate}", "success"]
        headers += ["AUC", "PSNR"]
        blocks += [Heading(_HEADINGS[goal]), Table(headers, rows, labels=2)] if rows else []
    unevaluated = defaultdict(list)
    for (name, attack_name), reason in run.attacks.unevaluated.items():
        unevaluated[name, reason].append(attack_name)
    blocks += describe_masked_gradients(run)
    blocks += [
        f"{name} is not evaluated under {format_truncated_list(names)}: {reason}"
        for (name, reason), names in unevaluated.items()
    ]
    evaluated = dict.fromkeys(name for name, _ in run.attacks.results)
    thresholds = explain_thresholds(run, [name for name in run.ranked_names if name in evaluated])
    return [*blocks, *filter(None, [_LEGEND, thresholds])]


def build_attack_summary(run: AnalyzedRun) -> list[str]:
    """For the terminal: each detector's worst result for each goal."""
    lines = []
    for goal, rate in RATES.items():
        worst: dict[str, tuple[float, str]] = {}
        for name, attack, result in _iter_cells(run):
            if result and attack.goal == goal:
                error = -result.rate.value if goal == "evade" else result.rate.value
                change = " to ".join(
                    format_percent(m.value) for m in (result.clean_rate, result.rate)
                )
                if name not in worst or error > worst[name][0]:
                    worst[name] = error, f"{name} {change} ({attack.name})"
        if listing := format_truncated_list(text for _, text in worst.values()):
            lines.append(f"{rate}, clean and under the worst attack: {listing}.")
    if names := format_truncated_list(dict.fromkeys(name for name, _ in run.attacks.unevaluated)):
        lines.append(f"Some attacks are not evaluated for: {names}.")
    return [*lines, *describe_masked_gradients(run)]


def describe_masked_gradients(run: AnalyzedRun) -> list[str]:
    masked = defaultdict(list)
    for (name, attack_name), result in run.attacks.results.items():
        if result.has_masked_gradients:
            masked[name].append(attack_name)
    return [
        f"{name}'s gradients are masked: a score-only attack beat {format_truncated_list(names)}. "
        "The worse result is shown."
        for name, names in masked.items()
    ]


def build_attack_charts(run: AnalyzedRun, names: Sequence[str]) -> list[vega.Chart]:
    """One curve against `epsilon` for each attack that has several."""
    attacks, charts = run.record.suite.attacks, []
    labels = {name: format_label(run, name, " ") for name in names}
    picked = vega.Picked(labels.values())
    for attack in attacks:
        series = [other for other in attacks if other.series == attack.series]
        if series[0] is not attack or len({other.epsilon for other in series}) < 2:
            continue
        rates: dict[tuple[str, int | None], float] = {}
        for name, other, result in _iter_cells(run):
            if result and name in labels and other in series:
                if len(attack.chain) == 1:
                    rates.setdefault((labels[name], 0), result.clean_rate.value)
                rates[labels[name], other.epsilon] = result.rate.value
        rate = RATES[attack.goal]
        rows = [{"detector": key[0], "epsilon": key[1], rate: rates[key]} for key in rates]
        spec = vega.build_chart(
            rows,
            vega.build_layer("line", color=vega.encode_colour(picked)),
            vega.build_point_layer(picked),
            x=vega.encode_quantitative("epsilon", "epsilon, in levels of 255"),
            y=vega.encode_quantitative(rate, f"{rate} at the fixed threshold", domain=[0, 1]),
        )
        title = f"{rate} under {format_truncated_list(other.name for other in series)}"
        charts += [vega.Chart(title, vega.bind_to_controls(spec, picked))] if rows else []
    return charts


def iter_attack_rows(run: AnalyzedRun) -> Iterator[dict[str, Any]]:
    """For the JSON export. A PSNR is null if no pixel changed, or if the size did."""
    for name, attack, result in _iter_cells(run):
        row: dict[str, Any] = {"detector": name, "attack": attack.name}
        row |= attack.model_dump(include={"goal", "epsilon", "source"})
        row["not_evaluated"] = run.attacks.unevaluated.get((name, attack.name))
        if result:
            rate = RATES[attack.goal].lower()
            row |= {"images": result.image_count, f"clean_{rate}": result.clean_rate.value}
            metrics = {rate: result.rate, "attack_success": result.success, "auc": result.auc}
            for key, metric in metrics.items():
                row |= zip((key, f"{key}_low", f"{key}_high"), metric or [None] * 3, strict=True)
            row["psnr"] = None if result.psnr == math.inf else result.psnr
            row["masked_gradients"] = result.has_masked_gradients
        yield row


def _iter_cells(run: AnalyzedRun) -> Iterator[tuple[str, AttackRecord, AttackResult | None]]:
    for detector in (row for row in run.record.rows if not row.is_control):
        for attack in run.record.suite.attacks:
            yield detector.name, attack, run.attacks.results.get((detector.name, attack.name))


def _format_cells(result: AttackResult | None) -> list[str]:
    if result is None:
        return ["-", "not evaluated", "-", "-", "-"]
    psnr = "-" if result.psnr is None else f"{result.psnr:.1f} dB"
    return [
        format_percent(result.clean_rate.value),
        *map(_format_rate, (result.rate, result.success)),
        format_metric(result.auc.value) if result.auc else "-",
        psnr,
    ]


def _format_rate(metric: Metric | None) -> str:
    if metric is None:
        return "-"
    return "{}\n({}-{})".format(*map(format_percent, metric))
