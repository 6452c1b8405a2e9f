"""Draws the samples that `verify` scores again, and compares their scores."""

import secrets

import numpy as np

from aigc_bench.analysis.reproduction import find_deviations
from aigc_bench.cache.score_store import Mask
from aigc_bench.stats.decisions import Outputs
from aigc_bench.stats.metrics import EvaluationSet
from aigc_bench.stats.paired import compute_auc_change
from aigc_bench.stats.resampling import Resampler
from aigc_bench.stats.roc import BoolArray, FloatArray

MIN_AUC_GAIN, MIN_GAIN_Z = 0.001, 3.3
"""Unbiased rounding exceeds both in under one check of 2,000."""


def draw_sample_mask(is_fake: BoolArray, condition_count: int, sample_count: int) -> Mask:
    """Half of the samples from each class. No file decides the seed, so no one can predict it."""
    rng = np.random.default_rng(secrets.randbits(128))
    mask = np.zeros((condition_count, len(is_fake)), bool)
    for images in (np.flatnonzero(is_fake), np.flatnonzero(~is_fake)):
        total = condition_count * len(images)
        drawn = rng.choice(total, min(total, sample_count // 2), replace=False)
        mask[drawn // len(images), images[drawn % len(images)]] = True
    return mask


def find_discrepancy(
    submitted: FloatArray, rescored: FloatArray, is_fake: BoolArray, tolerance: tuple[float, float]
) -> str | None:
    """None if they match. The tolerance scales with `rescored`, which a submitter cannot widen."""
    if count := int(find_deviations(submitted, rescored, tolerance, float(rescored.std())).sum()):
        return f"{count:,} of {len(rescored):,} sampled scores differ from the detector's."
    # Where scores saturate, changes within the tolerance can reorder many images.
    old, new = ([EvaluationSet(Outputs(x), ~is_fake, is_fake)] for x in (rescored, submitted))
    actual, stated, gain, _ = compute_auc_change(old, new, Resampler.from_images(is_fake))
    if gain.value > max(MIN_AUC_GAIN, MIN_GAIN_Z * gain.error):
        return (
            f"its small differences from the detector's scores follow the labels: the sample's AUC "
            f"is {stated:.3f}, against the detector's {actual:.3f}."
        )
    return None
