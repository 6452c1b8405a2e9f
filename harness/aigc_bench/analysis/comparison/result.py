"""Judges the last of several runs against the earlier ones."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal, NamedTuple

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.comparison import diagnostics, gate
from aigc_bench.analysis.comparison.changes import METRICS, Change, RunPair
from aigc_bench.io.errors import InputError, format_unknown_choice
from aigc_bench.stats.paired import ALPHA, compute_auc_change, compute_detectable_drop

Role = Literal["previous", "first", "best"]
PassReason = Literal["ungated", "tolerance", "threshold_noise", "correction"]


class DetectableDrop(NamedTuple):
    least: float
    median: float
    most: float


@dataclass(frozen=True)
class TrendPoint:
    run: str
    detector: str
    auc: float
    low: float
    high: float
    same_basis: bool
    """Whether the run is comparable to the last one."""


@dataclass(frozen=True)
class Baseline:
    role: Role
    runs: RunPair
    changes: Sequence[Change]
    is_gated: bool
    detectable_drops: Sequence[float]
    input_changes: Sequence[diagnostics.InputChange]


@dataclass(frozen=True)
class ComparisonResult:
    config: gate.GateConfig
    baselines: Sequence[Baseline]
    """The previous run, then the first, then any other in which a detector was at its best."""
    violations: Sequence[gate.Violation]
    waived: Sequence[gate.Violation]
    floors: Sequence[gate.FloorFinding]
    moved_images: Sequence[diagnostics.MovedImage]
    new_generators: Sequence[diagnostics.NewGenerator]
    trend: Sequence[TrendPoint]

    @property
    def broken_floors(self) -> list[gate.FloorFinding]:
        return [finding for finding in self.floors if finding.outcome != "uncertain"]

    @property
    def losses(self) -> list[tuple[Baseline, Change]]:
        """The significant ones, gated or not, the largest first."""
        pairs = ((baseline, c) for baseline in self.baselines for c in baseline.changes)
        losses = [(b, c) for b, c in pairs if c.regressed or (c.gain < 0 and c.p <= ALPHA)]
        return sorted(losses, key=lambda pair: pair[1].gain)

    @property
    def passed(self) -> bool:
        has_regression = any(change.regressed for _, change in self.losses)
        return not (self.violations or self.broken_floors or has_regression)

    @property
    def gated_changes(self) -> list[Change]:
        changes = (c for baseline in self.baselines if baseline.is_gated for c in baseline.changes)
        return [change for change in changes if change.metric in self.config.metrics]

    @property
    def untestable_detectors(self) -> list[str]:
        """Those for which even a fall of the AUC to 0.5 would pass."""
        aucs = [change for change in self.gated_changes if change.metric == "auc"]
        return sorted({c.detector for c in aucs} - {c.detector for c in aucs if c.can_trip})

    @property
    def zero_tpr_detectors(self) -> list[str]:
        """Those whose TPR at the threshold fell to 0 under every condition."""
        tprs = [c for baseline in self.baselines for c in baseline.changes if c.metric == "recall"]
        return sorted({c.detector for c in tprs if c.old} - {c.detector for c in tprs if c.new})

    @property
    def detectable_drop(self) -> DetectableDrop | None:
        return summarize_drops(
            [d for baseline in self.baselines for d in baseline.detectable_drops]
        )

    def get_pass_reason(self, baseline: Baseline, change: Change) -> PassReason:
        """Why a significant loss did not trip the gate."""
        if not baseline.is_gated or change.metric not in self.config.metrics:
            return "ungated"
        if change.compute_p_value(0) <= ALPHA < change.compute_p_value(self.config.tolerance):
            return "tolerance"
        has_noise = change.rates and change.rates.null_changes is not None
        return "threshold_noise" if has_noise else "correction"


def summarize_drops(drops: Sequence[float]) -> DetectableDrop | None:
    return DetectableDrop(min(drops), median(drops), max(drops)) if drops else None


def compare_runs(
    runs: Sequence[AnalyzedRun], renamed: Mapping[str, str], config: gate.GateConfig
) -> ComparisonResult:
    for old_name, new_name in renamed.items():
        for name, searched in ((old_name, runs), (new_name, runs[-1:])):
            if name not in (valid := {d.name for run in searched for d in run.record.rows}):
                problem = format_unknown_choice("detector", name, valid)
                raise InputError(f"--pair {old_name}={new_name}: {problem}")
    pairs = [RunPair(run, runs[-1], renamed) for run in runs[:-1]]
    baselines, previous = build_baselines(pairs, config), pairs[-1]
    violations = list(gate.find_violations(previous))
    if not baselines[0].detectable_drops:
        violations.append(gate.Violation("no_overlap"))
    else:
        measured = {change.metric for change in baselines[0].changes}
        missing = (metric for metric in config.extra_metrics if metric not in measured)
        violations += [gate.Violation("no_metric", [metric]) for metric in missing]
    waived = [violation for violation in violations if {*violation.waivers} & {*config.waivers}]
    return ComparisonResult(
        config,
        baselines,
        [violation for violation in violations if violation not in waived],
        waived,
        [finding for floor in config.floors for finding in floor.check_run(previous)],
        list(diagnostics.find_moved_images(previous)),
        list(diagnostics.measure_new_generators(previous)),
        list(_build_trend(pairs)) if len(pairs) > 1 else [],
    )


def build_baselines(pairs: Sequence[RunPair], config: gate.GateConfig) -> list[Baseline]:
    selected: list[tuple[Role, RunPair, list[Change]]] = []
    best = _find_best_runs(pairs) if len(pairs) > 2 else {}
    for index in (len(pairs) - 1, *range(len(pairs) - 1)):
        role: Role = "previous" if index == len(pairs) - 1 else "best" if index else "first"
        runs, metrics = pairs[index], METRICS if role == "previous" else config.metrics
        detectors = runs.comparable_detectors
        detectors = [d for d in detectors if role != "best" or best[d.new.name] == index]
        if detectors or role != "best":
            changes = [c for pair in detectors for c in runs.compute_changes(pair, metrics)]
            selected.append((role, runs, gate.add_p_values(changes)))
    families = [changes for *_, changes in selected]
    gated = families[:1] if "history" in config.waivers else families
    counts = [sum(change.metric in config.metrics for change in family) for family in gated]
    # The best run is selected on the data, so each candidate for it counts as tested.
    test_count = sum(counts[:2]) + (max(counts) * (len(pairs) - 2) if len(gated) > 1 else 0)
    families[: len(gated)] = gate.mark_regressions(
        gated, config.metrics, config.tolerance, test_count
    )
    baselines = []
    for index, ((role, runs, _), changes) in enumerate(zip(selected, families, strict=True)):
        drops = [
            config.tolerance + compute_detectable_drop(c.difference, c.old_error, test_count)
            for c in changes
            if index < len(gated) and c.metric == "auc" and math.isfinite(c.difference.error)
        ]
        inputs = list(diagnostics.find_input_changes(runs))
        baselines.append(Baseline(role, runs, changes, index < len(gated), drops, inputs))
    return baselines


def _find_best_runs(pairs: Sequence[RunPair]) -> dict[str, int]:
    """For each detector, the index of the run from which its mean AUC fell most."""
    gains = [
        (
            compute_auc_change(*runs.get_cells(pair), runs.matrices[1].resampler)[2].value,
            -index,
            pair,
        )
        for index, runs in enumerate(pairs)
        for pair in runs.comparable_detectors
    ]
    gains.sort(key=lambda gain: gain[:2], reverse=True)
    return {pair.new.name: -negated_index for _, negated_index, pair in gains}


def _build_trend(pairs: Sequence[RunPair]) -> Iterator[TrendPoint]:
    last = pairs[0].new
    for number, runs in enumerate([*pairs, RunPair(last, last, {})], start=1):
        label = f"{number}. {runs.old.folder.resolve().name}"
        for entry in runs.old.ranked_detectors:
            name, auc = runs.renamed.get(entry.detector, entry.detector), entry.ranking_auc
            yield TrendPoint(
                label, name, auc.value, *auc.interval, not runs.comparability.mismatches
            )
