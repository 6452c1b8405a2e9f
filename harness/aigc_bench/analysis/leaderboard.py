"""Computes the metrics of each detector, condition and slice."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np

from aigc_bench.analysis import slices
from aigc_bench.analysis.score_matrix import ScoreMatrix
from aigc_bench.runs.records.run import RunRecord
from aigc_bench.stats.estimate import Difference, Estimate, Metric
from aigc_bench.stats.metrics import (
    EvaluationSet,
    estimate_auc,
    estimate_metrics,
    estimate_precision,
    estimate_rate,
)
from aigc_bench.stats.resampling import Resampler
from aigc_bench.suite.model import CLEAN

MIN_NOTABLE_CHANGE, MIN_SEVERE_CHANGE, MAX_STABLE_CHANGE = 0.02, 0.10, 0.05
Impact = Literal["gain", "moderate loss", "severe loss", "stable", "too few images to tell"]
Resolution = Literal["unresolved", "rough", "resolved"]
Estimates = Mapping[str, Estimate]


@dataclass(frozen=True)
class LeaderboardEntry:
    detector: str
    condition: str
    slice: str
    real_count: int
    fake_count: int
    metrics: Mapping[str, Metric]
    """The metrics that are defined, by their column in `leaderboard.csv`."""
    threshold: float | None
    tpr_resolution: Resolution | None
    impact: Impact | None
    is_unseen_severity: bool
    is_ranked: bool


@dataclass(frozen=True)
class Leaderboard:
    entries: Mapping[tuple[str, str, str], LeaderboardEntry]
    """By detector, condition and slice."""
    subset: slices.RankingSubset
    ranked: Mapping[str, Mapping[str, Estimates]]
    """The bootstrap estimates on `subset`, by detector and condition."""

    def get_ranked_entry(self, detector: str, condition: str) -> LeaderboardEntry:
        return self.entries[detector, condition, self.subset.slice.name]

    def compute_seen_auc(self, detector: str) -> float | None:
        """The AUC on the lineages that `detector` trained on, averaged over the conditions."""
        keys = ((detector, condition, slices.SEEN) for condition in self.ranked.get(detector, ()))
        aucs = [self.entries[key].metrics["auc"].value for key in keys if key in self.entries]
        return fmean(aucs) if aucs else None

    def find_widest_intervals(self, detectors: Collection[str]) -> tuple[float, float]:
        """The largest width for the ranked TPR@1%FPR, and for one generator's AUC (or 0)."""
        entries = [entry for entry in self.entries.values() if entry.detector in detectors]
        tprs = (e.metrics["tpr_at_1_fpr"] for e in entries if e.is_ranked)
        aucs = (e.metrics["auc"] for e in entries if e.slice.startswith("generator:"))
        tpr, auc = (max((m.high - m.low for m in x), default=0.0) for x in (tprs, aucs))
        return tpr, auc


def build_leaderboard(matrix: ScoreMatrix, record: RunRecord) -> Leaderboard:
    detectors = {detector.name: detector for detector in record.rows if detector.status == "ok"}
    subset = slices.select_ranking_subset(matrix.images, detectors.values())
    shared = [subset.slice, subset.excluded] if subset.excluded else []
    shared += slices.build_common_slices(matrix.images) if detectors else []
    slices_by_detector = {
        name: slices.build_detector_slices(matrix.images, detector) + shared
        for name, detector in detectors.items()
    }
    cells = {
        (*key, part.name): EvaluationSet(outputs, part.real_mask, part.fake_mask)
        for key, outputs in matrix.cells.items()
        for part in slices_by_detector[key[0]]
        if part.name in (slices.ALL, slices.UNSEEN, slices.RANKED_SLICE)
        and part.real_mask.any()
        and part.fake_mask.any()
    }
    resampled = estimate_metrics(list(cells.values()), matrix.resampler)
    estimates_by_key = dict(zip(cells, resampled, strict=True))
    entries, ranked = {}, dict[str, dict[str, Estimates]]()
    for (name, condition), outputs in matrix.cells.items():
        # Sorting once leaves every slice sorted, so each ROC takes linear time.
        order = np.argsort(-outputs.scores, kind="stable")
        sorted_outputs = outputs.select(order)
        resampler = Resampler(matrix.resampler.is_fake[order], matrix.resampler.unit[order])
        for part in slices_by_detector[name]:
            cell = EvaluationSet(sorted_outputs, part.real_mask[order], part.fake_mask[order])
            estimates = estimates_by_key.get((name, condition, part.name), {})
            metrics = _compute_metrics(cell, resampler, estimates, record.suite.prevalence)
            impact = resolution = None
            if condition != CLEAN and (clean := estimates_by_key.get((name, CLEAN, part.name))):
                change = estimates["auc"].subtract(clean["auc"])
                metrics["auc_change"] = Metric(change.value, *change.interval)
                impact = classify_impact(change)
            if "auc" in metrics:
                resolution = _classify_resolution(resampler.count_units(cell.real_mask))
            if is_ranked := bool(estimates) and part.name == subset.slice.name:
                ranked.setdefault(name, {})[condition] = estimates
            entries[name, condition, part.name] = LeaderboardEntry(
                name,
                condition,
                part.name,
                *part.counts,
                metrics,
                outputs.threshold,
                resolution,
                impact,
                is_unseen_severity=condition in detectors[name].unseen_severities,
                is_ranked=is_ranked,
            )
    return Leaderboard(entries, subset, ranked)


def classify_impact(change: Difference) -> Impact:
    if change.is_significant and change.value >= MIN_NOTABLE_CHANGE:
        return "gain"
    if change.is_significant and change.value <= -MIN_NOTABLE_CHANGE:
        return "severe loss" if change.value <= -MIN_SEVERE_CHANGE else "moderate loss"
    is_bounded = all(abs(bound) <= MAX_STABLE_CHANGE for bound in change.interval)
    return "stable" if is_bounded else "too few images to tell"


def _classify_resolution(real_units: int) -> Resolution:
    """How well this many independent real images determine TPR@1%FPR."""
    return "unresolved" if real_units < 100 else "rough" if real_units < 1000 else "resolved"


def _compute_metrics(
    cell: EvaluationSet, resampler: Resampler, estimates: Estimates, prevalence: float
) -> dict[str, Metric]:
    if not (cell.real_mask.any() and cell.fake_mask.any()):
        flagged = cell.outputs.compute_flags()
        return {
            name: estimate_rate(flagged, mask, resampler)
            for name, mask in (("deployed_fpr", cell.real_mask), ("deployed_tpr", cell.fake_mask))
            if flagged is not None and mask.any()
        }
    roc = cell.build_roc()
    metrics = {name: Metric(value) for name, value in cell.compute_metrics(roc).items()}
    metrics["auc"] = estimate_auc(cell, roc, resampler)
    metrics |= {name: Metric(e.value, *e.interval) for name, e in estimates.items()}
    if fpr := metrics.get("deployed_fpr"):
        metrics["false_flags_per_10000"] = Metric(10_000 * (fpr.value * (1 - prevalence)))
        if precision := estimate_precision(fpr, metrics["deployed_tpr"], prevalence):
            metrics["precision"] = precision
    return metrics
