import numpy as np
import pytest

from aigc_bench.api.tiles import fit_tile_calibration
from aigc_bench.stats.roc import compute_threshold

FPR, SMALL, LARGE = 0.05, 12, 300
"""200 px tiles of 0.3 and of 12 megapixels."""


def calibrate(tile_scores):
    return fit_tile_calibration(tile_scores, lambda maxima: compute_threshold(maxima, FPR))


def test_independent_exponential_tiles_give_the_sidak_threshold():
    calibration = calibrate(np.random.default_rng(0).exponential(size=(3000, SMALL)))
    for count in (1, SMALL, LARGE):
        expected = -np.log(1 - (1 - FPR) ** (1 / count))
        assert calibration.get_threshold(count) == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("calibration_sizes", [[SMALL], [LARGE], [SMALL, LARGE]])
@pytest.mark.parametrize("image_std", [0, 1])
def test_the_fpr_holds_at_both_sizes(calibration_sizes, image_std):
    def sample_scores(image_count, tile_count):
        offsets = rng.normal(0, image_std, (image_count, 1))
        return offsets + rng.normal(size=(image_count, tile_count))

    rng = np.random.default_rng(0)
    calibrations = [
        calibrate([row for size in calibration_sizes for row in sample_scores(100, size)])
        for _ in range(20)
    ]
    for size in (SMALL, LARGE):
        maxima = sample_scores(3000, size).max(axis=1)
        fpr = np.mean([maxima > calibration.get_threshold(size) for calibration in calibrations])
        assert (0.5 * FPR if size <= min(calibration_sizes) else 0) < fpr < 1.3 * FPR


def test_equal_scores_give_a_finite_threshold():
    assert calibrate([np.array([2.0])]).get_threshold(LARGE) == 2
