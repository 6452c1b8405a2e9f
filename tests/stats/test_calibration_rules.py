import numpy as np
import pytest
from scipy.stats import beta

from aigc_bench.stats import calibration

SIMULATION_COUNT = 2000


def simulate_fprs(image_count, fpr, confidence=None):
    """Scores are uniform, so a threshold's true FPR is one minus its value."""
    scores = np.random.default_rng(image_count).random((SIMULATION_COUNT, 1, image_count))
    return 1 - np.array(
        [calibration.compute_calibrated_threshold(s, fpr, confidence) for s in scores]
    )


@pytest.mark.parametrize(
    ("fpr", "confidence", "expected"),
    [(0.01, None, 99), (0.01, 0.95, 299), (0.05, 0.95, 59), (0.001, 0.99, 4603), (0.01, 0.1, 99)],
)
def test_required_image_count(fpr, confidence, expected):
    assert calibration.count_required_images(fpr, confidence) == expected


@pytest.mark.parametrize(("image_count", "expected"), [(99, 1 / 100), (150, 1 / 151), (999, 0.01)])
def test_mean_fpr_is_at_most_the_target(image_count, expected):
    fprs = simulate_fprs(image_count, 0.01)
    assert fprs.mean() == pytest.approx(expected, abs=3 * fprs.std() / SIMULATION_COUNT**0.5)


def test_fpr_exceeds_the_target_as_rarely_as_the_confidence_allows():
    error = (0.05 * 0.95 / SIMULATION_COUNT) ** 0.5
    assert np.mean(simulate_fprs(299, 0.01, 0.95) > 0.01) == pytest.approx(0.05, abs=3 * error)


@pytest.mark.parametrize("image_count", [299, 472, 473, 1000, 20_000])
def test_confidence_selects_the_lowest_threshold_that_the_beta_distribution_allows(image_count):
    scores = -np.arange(1.0, image_count + 1)
    rank = -calibration.compute_calibrated_threshold(scores[None], 0.01, 0.95)
    risk, next_risk = (beta.sf(0.01, r, image_count + 1 - r) for r in (rank, rank + 1))
    assert risk <= 0.05 < next_risk


def test_the_worst_condition_sets_the_threshold():
    scores = np.arange(99.0) + np.array([[0], [50], [-50]])
    assert calibration.compute_calibrated_threshold(scores, 0.1) == 89 + 50


@pytest.mark.parametrize("budget", [0, 0.004, 0.05, 0.3, 0.99])
def test_mean_review_rate_is_within_the_budget(budget):
    scores = np.random.default_rng(0).random((500, 1, 199))
    rates = [0.9 - calibration.compute_review_bound(s, 0.9, budget) for s in scores]
    assert min(budget, 0.9) - 0.01 <= np.mean(rates) <= budget + 0.003


def test_the_miss_bound_needs_enough_generated_images():
    scores = np.arange(199.0)[None]
    assert np.sum(scores <= calibration.compute_miss_bound(scores, 0.01)) == 1
    assert calibration.compute_miss_bound(scores[:, :98], 0.01) == -np.inf


def test_logistic_fit_recovers_the_log_odds_whatever_the_class_balance():
    """For unit normals at 0 and 2, the log odds are 2x - 2."""
    rng = np.random.default_rng(0)
    real, generated = rng.normal(0, 1, (1, 20_000)), rng.normal(2, 1, (1, 4000))
    slope, intercept = calibration.fit_logistic(real / 1000, generated / 1000)
    assert (slope / 1000, intercept) == pytest.approx((2, -2), abs=0.1)
