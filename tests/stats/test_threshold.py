import math
from fractions import Fraction

import numpy as np
import pytest

from aigc_bench.stats.roc import compute_guaranteed_fpr, compute_threshold

SIMULATION_COUNT = 4000


def simulate_fprs(draw_scores, image_count, target_fpr=0.01):
    """The scores are uniform on [0, 1], so the true FPR is 1 minus the threshold."""
    rng = np.random.default_rng(image_count)
    samples = (draw_scores(rng) for _ in range(SIMULATION_COUNT))
    fprs = [1 - compute_threshold(scores, target_fpr, image_count) for scores in samples]
    return np.mean(fprs), np.std(fprs) / math.sqrt(SIMULATION_COUNT)


@pytest.mark.parametrize("fpr", ["0.01", "0.05", "0.29"])
def test_the_threshold_has_the_split_conformal_rank(fpr):
    for count in range(1, 1100):
        rank = min(count, math.ceil((count + 1) * (1 - Fraction(fpr))))
        assert compute_threshold(np.arange(count, 0, -1.0), float(fpr)) == rank


@pytest.mark.parametrize("image_count", [30, 99, 100, 200, 1000])
def test_the_mean_fpr_is_at_most_the_guarantee(image_count):
    mean, error = simulate_fprs(lambda rng: rng.random(image_count), image_count)
    bound = compute_guaranteed_fpr(image_count, 0.01)
    assert bound == (1 / 31 if image_count == 30 else 0.01)
    assert 0.9 * bound < mean <= bound + 3 * error


@pytest.mark.parametrize("image_count", [100, 250])
def test_repeated_samples_of_one_image_do_not_raise_the_fpr(image_count):
    mean, error = simulate_fprs(lambda rng: rng.random(image_count).repeat(10), image_count)
    assert mean <= 0.01 + 3 * error


def test_tied_scores_do_not_raise_the_fpr():
    rng = np.random.default_rng(0)
    thresholds = [compute_threshold(rng.integers(150, size=200), 0.01) for _ in range(1000)]
    assert np.mean((149 - np.array(thresholds)) / 150) <= 0.01
