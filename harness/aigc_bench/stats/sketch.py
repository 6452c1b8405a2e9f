"""Paired estimates without resampling, from a fixed-size sketch of each image's influence.

Each unit's influence is added, with a random sign, to one of `SIZE` buckets (a count sketch). Its
norm estimates the standard error as precisely as `SIZE` bootstrap resamples, in one pass over the
images. It is linear, so means and differences of sketches are those of the metrics.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from aigc_bench.stats.estimate import Z95
from aigc_bench.stats.resampling import Resampler
from aigc_bench.stats.roc import BoolArray, FloatArray, Roc, count_allowed_false_positives

SIZE = 1024
FPR = 0.01


class SketchedMetrics(NamedTuple):
    auc: float
    ap: float
    tpr: float
    """At `FPR`."""
    tpr_span: tuple[float, float]
    """`Roc.compute_tpr_span`, or NaN."""
    deviations: FloatArray
    """For the AUC and the TPR, `SIZE` values that stand for a replicate minus the estimate."""


def iter_sketched_metrics(
    conditions: Sequence[FloatArray], masks: Sequence[BoolArray], resampler: Resampler
) -> Iterator[SketchedMetrics]:
    """For each array of scores, then each mask of images. A mask includes both classes."""
    rng = np.random.default_rng(resampler.seed)
    signs = rng.choice([-math.sqrt(SIZE), math.sqrt(SIZE)], len(resampler.unit))[resampler.unit]
    buckets = resampler.unit % SIZE
    real_units = [resampler.count_units(mask & ~resampler.is_fake) for mask in masks]
    for scores in conditions:
        # Sorting once leaves every subset sorted, so each ROC takes linear time.
        order = np.argsort(-scores)
        columns: list[Any] = [c[order] for c in (scores, resampler.is_fake, signs, buckets)]
        for mask, unit_count in zip(masks, real_units, strict=True):
            indices = np.flatnonzero(mask[order])
            own_scores, is_fake, own_signs, own_buckets = (c[indices] for c in columns)
            roc = Roc.from_scores(own_scores, is_fake)
            influences = roc.compute_influence(), _compute_tpr_influence(roc, is_fake, unit_count)
            yield SketchedMetrics(
                roc.compute_auc(),
                roc.compute_average_precision(),
                roc.compute_tpr_at(FPR),
                roc.compute_tpr_span(FPR, unit_count) or (math.nan, math.nan),
                np.array([np.bincount(own_buckets, own_signs * x, SIZE) for x in influences]),
            )


def _compute_tpr_influence(roc: Roc, is_fake: BoolArray, real_units: int) -> FloatArray:
    """For images in descending order of score.

    A real image moves the threshold, which moves the TPR by the ROC's slope. That slope is taken
    across the 95% confidence interval of the FPR (Woodruff's method).
    """
    real_indices, fake_indices = np.flatnonzero(~is_fake), np.flatnonzero(is_fake)
    half_width = Z95 * math.sqrt(FPR * (1 - FPR) / real_units)
    low, high = max(0.0, FPR - half_width), FPR + half_width
    slope = (roc.compute_tpr_at(high) - roc.compute_tpr_at(low)) / (high - low)
    true_positives = round(roc.compute_tpr_at(FPR) * len(fake_indices))
    false_positives = count_allowed_false_positives(len(real_indices), FPR)
    influence = np.empty(len(is_fake))
    classes = (fake_indices, true_positives, 1.0), (real_indices, false_positives, -slope)
    for indices, flagged_count, factor in classes:
        influence[indices] = -factor * flagged_count / len(indices) ** 2
        influence[indices[:flagged_count]] += factor / len(indices)
    return influence
