"""Paired z-tests between two sets of scores on the same images."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from aigc_bench.stats.estimate import Difference
from aigc_bench.stats.metrics import EvaluationSet
from aigc_bench.stats.resampling import Resampler
from aigc_bench.stats.roc import FloatArray

ALPHA, POWER = 0.05, 0.8
ASSUMED_CORRELATION = 0.9
_NORMAL = NormalDist()


def compute_auc_change(
    old: Sequence[EvaluationSet], new: Sequence[EvaluationSet], resampler: Resampler
) -> tuple[float, float, Difference, float]:
    """The old and the new mean AUC, their difference, and the old one's standard error."""
    (old_auc, old_influence), (new_auc, new_influence) = map(_compute_mean_auc, (old, new))
    unit_count = resampler.count_units_per_class(old[0].real_mask | old[0].fake_mask)
    error = resampler.compute_standard_error(new_influence - old_influence)
    old_error = max(resampler.compute_standard_error(old_influence), 1 / unit_count)
    return old_auc, new_auc, Difference.create(new_auc - old_auc, error, unit_count), old_error


def _compute_mean_auc(cells: Sequence[EvaluationSet]) -> tuple[float, FloatArray]:
    rocs = [cell.build_roc() for cell in cells]
    influence = sum(cell.compute_influence(roc) for cell, roc in zip(cells, rocs, strict=True))
    return sum(roc.compute_auc() for roc in rocs) / len(rocs), np.asarray(influence) / len(rocs)


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Adjusts `p_values` to control the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


def compute_lower_tail(value: float, error: float) -> float:
    """The one-sided p-value for `value` < 0. It is 1 where `value` is not negative."""
    return 1.0 if value > -1e-12 else _NORMAL.cdf(value / max(error, 1e-12))


def compute_detectable_drop(change: Difference, old_error: float, test_count: int) -> float:
    """The true drop that one of `test_count` one-sided tests detects with probability `POWER`."""
    # Identical scores have no paired error, so `ASSUMED_CORRELATION` gives a lower bound.
    error = max(change.error, old_error * math.sqrt(2 * (1 - ASSUMED_CORRELATION)))
    return (_NORMAL.inv_cdf(1 - ALPHA / test_count) + _NORMAL.inv_cdf(POWER)) * error


def are_scores_close(first: FloatArray, second: FloatArray) -> bool:
    """Whether they differ only as rounding on another machine would make them."""
    return bool(np.abs(first - second).max() <= 1e-3 * min(first.std(), second.std()))
