"""A comparison's findings as sentences, and as the JSON that `compare --json` prints."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from aigc_bench.analysis.comparison.changes import Change, RunPair
from aigc_bench.analysis.comparison.gate import FloorFinding, Violation
from aigc_bench.analysis.comparison.result import Baseline, ComparisonResult, summarize_drops
from aigc_bench.io.errors import format_truncated_list

METRIC_LABELS = {
    "auc": "AUC",
    "recall": "TPR at threshold",
    "fpr": "FPR at threshold",
    "tpr": "TPR@1%FPR",
    "lineage": "AUC by lineage",
}
_VIOLATIONS = {
    "status": "{} {}: {}",
    "leak": "{} is not held out: it trained on {:,} test images, or near duplicates of them.",
    "missing": "{} is missing.",
    "control": "{} is now a control, and controls are not compared.",
    "threshold": "{} no longer has a threshold, so its TPR and FPR are unknown.",
    "condition": "The condition {} is missing or defined differently.",
    "attack": "{} is no longer evaluated under {}: {}",
    "images": "The new run lacks {:,} of the old run's {:,} test images labelled {}.",
    "prepare": "The runs' `prepare` or `finish` steps differ, and so do the scored images.",
    "no_overlap": "Nothing could be compared: the runs must share a detector, a condition, and ten "
    "test images of each class.",
    "no_metric": "--gate {} names a metric that these runs do not both have.",
}
_FLOORS = {
    "unscored": "{floor} cannot be met: {detector} lacks scores.",
    "undefined": "{floor} cannot be met: {detector} has no such metric.",
    "broken": "{detector} breaks {floor}: {values}.",
    "uncertain": "{detector} meets {floor}, but the 95% confidence interval crosses that bound.",
}
_PASS_REASONS = {
    "ungated": "This metric is not gated.",
    "tolerance": "That may be within the tolerance.",
    "threshold_noise": "Another validation set could move the threshold as far; use a larger one.",
    "correction": "That is not significant over all the gate's tests.",
}


def format_violation(violation: Violation) -> str:
    return _VIOLATIONS[violation.kind].format(*violation.values)


def format_floor(finding: FloorFinding) -> str:
    values = (f"{v:.4g}" + (key and f" under {key}") for key, v in finding.values.items())
    fields = asdict(finding) | {"values": format_truncated_list(values)}
    return _FLOORS[finding.outcome].format(**fields)


def format_cell(change: Change) -> str:
    return change.cell + (" (seen lineages)" if change.is_on_seen_lineages else "")


def format_baseline(baseline: Baseline) -> str:
    return f"the {baseline.role} run, {baseline.runs.old.folder}"


def describe_losses(result: ComparisonResult, *, regressed: bool) -> list[str]:
    return [
        f"{c.detector}, {format_cell(c)}: {METRIC_LABELS[c.metric]} went from {c.old:.3f} to "
        + f"{c.new:.3f}"
        + ("." if baseline.role == "previous" else f" since {format_baseline(baseline)}.")
        + ("" if regressed else f" {_PASS_REASONS[result.get_pass_reason(baseline, c)]}")
        for baseline, c in result.losses
        if c.regressed == regressed
    ]


def describe_differences(baseline: Baseline) -> Iterator[str]:
    runs = baseline.runs
    yield from (f"The {mismatch}." for mismatch in runs.comparability.mismatches)
    if renamed := [f"{old} -> {new}" for new, old in runs.conditions.items() if old != new]:
        yield f"Conditions renamed: {format_truncated_list(renamed, 20)}."
    for change in baseline.input_changes:
        subject = change.section.capitalize() + (
            f" of {change.detector}" if change.detector else ""
        )
        values = (f"{key} {old} -> {new}" for key, (old, new) in change.values.items())
        yield f"{subject}: {'; '.join(values)}."


def describe_warnings(runs: RunPair) -> Iterator[str]:
    for age, run in (("Old", runs.old), ("New", runs.new)):
        for detector in run.record.rows:
            yield from (f"{age} run, {detector.name}: {warning}" for warning in detector.warnings)
    for detector in runs.old.record.rows:
        if detector.status in ("failed", "partial"):
            outcome = f"{detector.name} {detector.status}"
            yield f"Old run, {outcome}, and so not compared: {detector.reason}"
        elif detector.seen_test_images:
            yield f"Old run, {detector.name} trained on test images, which inflates its metrics."


def list_required_waivers(result: ComparisonResult) -> list[str]:
    waivers = (violation.waivers[0] for violation in result.violations if violation.waivers)
    return [f"--waive {shlex.quote(waiver)}" for waiver in dict.fromkeys(waivers)]


def build_record(result: ComparisonResult) -> dict[str, Any]:
    previous, *earlier = result.baselines
    runs, drop = previous.runs, result.detectable_drop
    broken_floors = list(map(format_floor, result.broken_floors))
    regressions = describe_losses(result, regressed=True)
    return _serialize_baseline(previous) | {
        "old": str(runs.old.folder),
        "new": str(runs.new.folder),
        "passed": result.passed,
        "failures": [*map(format_violation, result.violations), *regressions, *broken_floors],
        "worse": describe_losses(result, regressed=False),
        "waived": list(map(format_violation, result.waived)),
        "waivers_needed": list_required_waivers(result),
        "floors": [floor.text for floor in result.config.floors],
        "broken_floors": broken_floors,
        "unsure_floors": [format_floor(f) for f in result.floors if f.outcome == "uncertain"],
        "warnings": list(describe_warnings(runs)),
        "tolerance": result.config.tolerance,
        "gated": list(dict.fromkeys(change.metric for change in result.gated_changes)),
        "catchable_drop": drop and drop._asdict(),
        "untestable": result.untestable_detectors,
        "zero_tpr": result.zero_tpr_detectors,
        "added": runs.added_detectors,
        "removed": runs.removed_detectors,
        "ranks": [dict(zip(("detector", "old", "new"), r, strict=True)) for r in runs.ranks],
        "earlier": [
            {"role": b.role, "run": str(b.runs.old.folder), **_serialize_baseline(b)}
            for b in earlier
        ],
        "moved_most": list(map(asdict, result.moved_images)),
        "new_generators": list(map(asdict, result.new_generators)),
        "trend": list(map(asdict, result.trend)),
    }


def _serialize_baseline(baseline: Baseline) -> dict[str, Any]:
    keys = ("detector", "metric", "old", "new", "p", "regressed", "can_trip")
    drop = summarize_drops(baseline.detectable_drops)
    return {
        "images": len(baseline.runs.matrices[1].images),
        "catchable_drop": drop and drop._asdict(),
        "reasons": list(describe_differences(baseline)),
        "changes": [
            {key: getattr(change, key) for key in keys}
            | {"cell": format_cell(change), "change": change.difference.value}
            | dict(zip(("low", "high"), change.difference.interval, strict=True))
            for change in baseline.changes
        ],
    }
