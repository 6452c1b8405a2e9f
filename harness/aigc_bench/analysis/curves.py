"""Fixed-size summaries of a detector's scores: ROC points, histograms and calibration bins."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.stats.decisions import assign_probability_bins
from aigc_bench.stats.metrics import EvaluationSet
from aigc_bench.stats.roc import compute_empirical_threshold, count_allowed_false_positives

ROC_POINTS, HISTOGRAM_BINS = 60, 30
FPR_TARGETS = (0.001, 0.01, 0.05, 0.1)


class ThresholdMetrics(NamedTuple):
    target: float | None
    """None for the detector's fixed threshold."""
    threshold: float
    fpr: float
    tpr: float
    worst_fpr: float
    worst_tpr: float


class CalibrationBin(NamedTuple):
    predicted: float
    observed: float
    images: int


def get_ranked_cell(run: AnalyzedRun, detector: str, condition: str) -> EvaluationSet:
    part = run.board.subset.slice
    return EvaluationSet(run.matrix.cells[detector, condition], part.real_mask, part.fake_mask)


def iter_threshold_metrics(
    run: AnalyzedRun, detector: str, condition: str
) -> Iterator[ThresholdMetrics]:
    """At each target FPR that allows a false positive, and then at the fixed threshold."""
    cell = get_ranked_cell(run, detector, condition)
    real_scores = cell.outputs.scores[cell.real_mask]
    thresholds: dict[float | None, float] = {
        target: compute_empirical_threshold(real_scores, target)
        for target in FPR_TARGETS
        if count_allowed_false_positives(len(real_scores), target)
    }
    if cell.outputs.threshold is not None:
        thresholds[None] = cell.outputs.threshold
    for target, threshold in thresholds.items():
        flags = {c: run.matrix.cells[detector, c].scores > threshold for c in run.condition_names}
        fpr = {c: float(flags[c][cell.real_mask].mean()) for c in flags}
        tpr = {c: float(flags[c][cell.fake_mask].mean()) for c in flags}
        worst = max(fpr.values()), min(tpr.values())
        yield ThresholdMetrics(target, threshold, fpr[condition], tpr[condition], *worst)


def compute_roc_points(cell: EvaluationSet) -> tuple[list[float], list[float]]:
    """Log-spaced FPRs, and the TPR at each."""
    real_count, roc = int(cell.real_mask.sum()), cell.build_roc()
    fprs = (np.unique(np.geomspace(1, real_count, ROC_POINTS).round()) / real_count).tolist()
    return fprs, [roc.compute_tpr_at(fpr) for fpr in fprs]


def compute_histograms(cell: EvaluationSet) -> tuple[list[float], list[list[float]]]:
    """The bin edges, and the fraction of real and of generated images in each bin."""
    low, high = np.quantile(cell.outputs.scores, [0.005, 0.995])
    margin = max((high - low) / 1000, abs(high) * 1e-6, 1e-9)
    edges = np.linspace(low - margin, high + margin, HISTOGRAM_BINS + 1)
    scores, masks = cell.outputs.scores.clip(low, high), (cell.real_mask, cell.fake_mask)
    return edges.tolist(), [(np.histogram(scores[m], edges)[0] / m.sum()).tolist() for m in masks]


def iter_calibration_bins(cell: EvaluationSet) -> Iterator[CalibrationBin]:
    if (probabilities := cell.outputs.probabilities) is not None:
        bins, either_mask = assign_probability_bins(probabilities), cell.real_mask | cell.fake_mask
        for mask in (either_mask & (bins == index) for index in np.unique(bins[either_mask])):
            means = float(probabilities[mask].mean()), float(cell.fake_mask[mask].mean())
            yield CalibrationBin(*means, int(mask.sum()))


def find_worst_errors(run: AnalyzedRun, detector: str) -> list[list[tuple[int, float]]]:
    """The false positives and the false negatives as (image index, score), most extreme first."""
    condition, is_fake = run.condition_names[0], run.matrix.resampler.is_fake
    scores = {**run.matrix.cells, **run.matrix.partial}[detector, condition].scores
    is_wrong = (run.operating_points[detector].flagged[condition] != is_fake) & np.isfinite(scores)
    errors = [(int(i), float(scores[i])) for i in np.argsort(scores) if is_wrong[i]]
    return [[e for e in errors[::-1] if not is_fake[e[0]]], [e for e in errors if is_fake[e[0]]]]
