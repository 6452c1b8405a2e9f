"""Tests whether the TPR or the FPR at the fixed threshold got worse.

A threshold is an order statistic of a validation set, so equally good detectors get different
ones. The null distribution is that of the old detector against itself, with both redrawn.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from aigc_bench.stats.estimate import MIN_UNITS, Difference
from aigc_bench.stats.resampling import Resampler
from aigc_bench.stats.roc import BoolArray, FloatArray, count_scores_above_threshold

_GRID = np.linspace(-5, 5, 41)
"""Quadrature nodes in standard deviations, which also cover the far tails."""
_WEIGHTS = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()
_MEDIAN = len(_GRID) // 2


@dataclass(frozen=True)
class ThresholdNoise:
    """Quantiles of the old and the new threshold on the old score scale, of shape (2, grid)."""

    thresholds: FloatArray
    excess: FloatArray
    """By how many standard deviations a threshold exceeds every real test image, or 0."""

    @classmethod
    def from_scores(
        cls, real_scores: FloatArray, threshold: float, target_fpr: float, sizes: tuple[int, int]
    ) -> "ThresholdNoise":
        """Takes the old detector's scores. A validation set size of 0 means an exact threshold."""
        from scipy.special import ndtr

        old, new = (_compute_fpr_probits(size or max(sizes), target_fpr) for size in sizes)
        probits = np.array([old, new])
        probits = np.where(np.array(sizes)[:, None], probits, probits[:, [_MEDIAN]])
        # A distribution shift between validation and test moves the threshold's FPR on test.
        count = len(real_scores)
        observed = _compute_probit(np.mean(real_scores > threshold), count)
        probits += observed - np.clip(observed, *old[[_MEDIAN - 10, _MEDIAN + 10]])
        fractions = np.arange(1, count + 1) / (count + 1)
        thresholds = np.interp(ndtr(probits), fractions, np.sort(real_scores)[::-1])
        return cls(thresholds, np.maximum(_compute_probit(0.5 / count, count) - probits, 0))

    def compute_rate_changes(self, scores: FloatArray) -> FloatArray:
        """For each pair of thresholds, the change in the probit of the positive rate."""
        negatives = np.searchsorted(np.sort(scores), self.thresholds, "right")
        old, new = _compute_probit(1 - negatives / len(scores), len(scores)) - self.excess
        return new[None, :] - old[:, None]


@dataclass(frozen=True)
class RateChange:
    """The accuracy on one class, before and after."""

    old: float
    new: float
    error: float
    """The paired standard error of the change, with both thresholds taken as exact."""
    unit_count: int
    null_changes: FloatArray | None
    """The changes that redrawn thresholds give, as probits. None if both are exact."""

    @classmethod
    def from_decisions(
        cls,
        old_scores: FloatArray,
        decisions: tuple[BoolArray, BoolArray],
        class_mask: BoolArray,
        resampler: Resampler,
        noise: ThresholdNoise | None,
    ) -> "RateChange":
        old, new = ((is_positive == resampler.is_fake) & class_mask for is_positive in decisions)
        count, sign = int(class_mask.sum()), 1 if resampler.is_fake[class_mask].any() else -1
        null_changes = sign * noise.compute_rate_changes(old_scores[class_mask]) if noise else None
        error = resampler.compute_standard_error((new.astype(float) - old) / count)
        rates = int(old.sum()) / count, int(new.sum()) / count
        return cls(*rates, error, resampler.count_units(class_mask), null_changes)

    @property
    def gain(self) -> Difference:
        return Difference.create(self.new - self.old, self.error, self.unit_count)

    def compute_p_value(self, tolerance: float) -> float:
        """One-sided, for a loss of more than `tolerance`."""
        from scipy.special import ndtr

        # The continuity correction is one image.
        new = self.new + tolerance + 1 / self.unit_count
        if self.unit_count < MIN_UNITS or new > self.old - 1e-12:
            return 1.0
        # As probits, threshold noise has about the same size at any rate, near 0 and 1 too.
        change = _compute_probit(new, self.unit_count) - _compute_probit(self.old, self.unit_count)
        error = self.error * change / (new - self.old)
        if self.null_changes is None:
            return float(ndtr(change / error))
        return float(_WEIGHTS @ ndtr((change - self.null_changes) / error) @ _WEIGHTS)

    def assume_worst_case(self) -> "RateChange":
        return replace(self, new=0.0, error=(self.old / self.unit_count) ** 0.5)


@lru_cache
def _compute_fpr_probits(size: int, target_fpr: float) -> FloatArray:
    """The true FPR above the k-th highest of n scores is Beta(k, n + 1 - k), for any scores."""
    from scipy.special import betaincinv, ndtr, ndtri

    rank = count_scores_above_threshold(size, target_fpr) + 1
    return ndtri(betaincinv(rank, size + 1 - rank, ndtr(_GRID)))


def _compute_probit(rate: FloatArray | np.floating | float, count: int) -> FloatArray:
    from scipy.special import ndtri

    # Half an image keeps the rates 0 and 1 finite.
    return ndtri((rate * count + 0.5) / (count + 1))
