"""`run --margin`: scores a growing sample, until every ranked AUC's interval is narrow enough."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from aigc_bench.analysis.leaderboard import build_leaderboard
from aigc_bench.analysis.score_matrix import read_matrix
from aigc_bench.api.recording import Outcome
from aigc_bench.data.columns import is_equal, is_in
from aigc_bench.data.dataset import Dataset
from aigc_bench.data.names import FAKE, REAL
from aigc_bench.data.sampling import compute_oversampling, sample_stratified
from aigc_bench.io.errors import InputError
from aigc_bench.io.log import logger
from aigc_bench.runs.records.run import EarlyStop
from aigc_bench.suite.model import Suite

MIN_IMAGES_PER_CLASS = 100
"""In the first sample. With fewer, an interval could be narrow by chance."""
MIN_GROWTH, MAX_GROWTH, SAFETY_FACTOR = 1.05, 5, 1.03
MIN_VAL_FALSE_POSITIVES = 10
"""Val is sampled too, but keeps enough real images for this many to exceed the threshold."""
MAX_BIAS_PER_MARGIN = 0.2


def score_until_margin(
    score: Callable[[Dataset], Outcome], suite: Suite, dataset: Dataset
) -> Outcome:
    """Each sample contains the previous one, so every round reuses all earlier scores."""
    margin, seed = suite.options.margin or 0, suite.options.effective_split_seed
    test = dataset.images.filter(is_equal(dataset.images, "split", "test"))
    total = len(test)
    if not (minority := min(int(is_equal(test, "label", label).sum()) for label in (REAL, FAKE))):
        raise InputError(
            f"{dataset.source}: margin={margin:g} applies to AUC, which needs real and generated "
            "test images. Use --limit instead."
        )
    size = compute_first_size(minority, total)
    while True:
        sample = sample_stratified(test, size, seed, keep_all_strata=True)
        size = len(sample)
        # Small strata are over-represented, which biases the pooled AUC.
        if compute_oversampling(test, sample) > MAX_BIAS_PER_MARGIN * margin:
            size = math.ceil(1.2 * size)
            continue
        outcome = score(_restrict_dataset(dataset, suite, sample, size / total))
        widths = _compute_interval_widths(outcome)
        width = max(widths.values(), default=0)
        if width <= 2 * margin or size == total:
            stop = EarlyStop(
                margin=margin,
                images=size,
                of_images=total,
                is_reached=bool(widths) and width <= 2 * margin,
                detectors=[name for name in widths if widths[name] <= 2 * margin],
            )
            return replace(outcome, record=outcome.record.model_copy(update={"early_stop": stop}))
        size = compute_next_size(size, width, margin, total)
        logger.info(f"{len(sample):,} images give a margin of {width / 2:.4f}. Scoring {size:,}.")


def compute_first_size(minority_count: int, total: int) -> int:
    return min(total, math.ceil(MIN_IMAGES_PER_CLASS * total / minority_count))


def compute_next_size(size: int, width: float, margin: float, total: int) -> int:
    """An interval's width falls with the square root of `size`. The AUC itself is not used."""
    growth = np.clip(SAFETY_FACTOR * (width / (2 * margin)) ** 2, MIN_GROWTH, MAX_GROWTH)
    return min(total, math.ceil(size * growth))


def _restrict_dataset(dataset: Dataset, suite: Suite, test: pa.Table, fraction: float) -> Dataset:
    """Keeps train, the `test` sample, and at least `fraction` of val."""
    images, options = dataset.images, suite.options
    val = images.filter(is_equal(images, "split", "val"))
    real_count = max(1, int(is_equal(val, "label", REAL).sum()))
    fraction = max(fraction, MIN_VAL_FALSE_POSITIVES / options.target_fpr / real_count)
    size = math.ceil(fraction * len(val))
    val = sample_stratified(val, size, options.effective_split_seed, keep_all_strata=True)
    is_sampled = is_in(images["sha256"], test["sha256"].to_pylist() + val["sha256"].to_pylist())
    return replace(dataset, images=images.filter(is_sampled | is_equal(images, "split", "train")))


def _compute_interval_widths(outcome: Outcome) -> dict[str, float]:
    """For each ranked detector, the widest of the AUC intervals that the leaderboard will show."""
    scores, record = outcome.scores, outcome.record
    matrix = read_matrix(
        lambda names: scores.select(names).to_batches(), scores.column_names, record
    )
    return {
        name: max(float(np.ptp(metrics["auc"].interval)) for metrics in conditions.values())
        for name, conditions in build_leaderboard(matrix, record).ranked.items()
        if conditions and not record.row(name).is_control
    }
