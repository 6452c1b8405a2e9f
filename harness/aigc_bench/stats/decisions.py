"""Metrics of decisions and probabilities, for each row of image weights."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from aigc_bench.stats.resampling import Weights
from aigc_bench.stats.roc import BoolArray, FloatArray

ECE_BINS = 15


@dataclass(frozen=True)
class Outputs:
    """A detector's outputs for each image."""

    scores: FloatArray
    threshold: float | None = None
    probabilities: FloatArray | None = None
    verdicts: FloatArray | None = None
    """0 clear, 1 flag, 2 review."""

    def compute_flags(self) -> BoolArray | None:
        """The images over the threshold or, if there is none, over probability 0.5."""
        if self.threshold is not None:
            return self.scores > self.threshold
        return None if self.probabilities is None else self.probabilities > 0.5

    def select(self, indices: NDArray[np.intp]) -> "Outputs":
        optional = (None if x is None else x[indices] for x in (self.probabilities, self.verdicts))
        return Outputs(self.scores[indices], self.threshold, *optional)


def assign_probability_bins(probabilities: FloatArray) -> NDArray[np.intp]:
    return np.minimum(probabilities * ECE_BINS, ECE_BINS - 1).astype(np.intp)


def compute_decision_metrics(
    outputs: Outputs, real_mask: BoolArray, fake_mask: BoolArray, weights: Weights
) -> dict[str, FloatArray]:
    counts, either_mask = weights.astype(np.float64), real_mask | fake_mask

    def compute_mean(values: FloatArray | BoolArray, mask: BoolArray) -> FloatArray:
        return (counts @ (values * mask)) / (counts @ mask)

    metrics: dict[str, FloatArray] = {}
    if outputs.threshold is not None:
        flagged = outputs.scores > outputs.threshold
        metrics["deployed_fpr"] = compute_mean(flagged, real_mask)
        metrics["deployed_tpr"] = compute_mean(flagged, fake_mask)
    if (probabilities := outputs.probabilities) is not None:
        is_correct = (probabilities > 0.5) == fake_mask
        tnr, tpr = compute_mean(is_correct, real_mask), compute_mean(is_correct, fake_mask)
        residuals = (probabilities - fake_mask) * either_mask
        bins = assign_probability_bins(probabilities)
        bin_errors = [np.abs(np.bincount(bins, row * residuals)).sum() for row in counts]
        metrics["balanced_accuracy"] = (tnr + tpr) / 2
        metrics["ece"] = np.array(bin_errors) / (counts @ either_mask)
        metrics["brier"] = compute_mean(residuals**2, either_mask)
    if outputs.verdicts is not None:
        is_reviewed, is_wrong = outputs.verdicts == 2, (outputs.verdicts == 1) != fake_mask
        metrics["review_rate"] = compute_mean(is_reviewed, either_mask)
        metrics["decided_error_rate"] = compute_mean(is_wrong, either_mask & ~is_reviewed)
    return metrics
