from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import norm

from aigc_bench_detectors.trainable.dual_tower.calibration import calibrate
from aigc_bench_detectors.trainable.dual_tower.settings import Settings


def calibrate_arrays(logits, evidence, is_fake, target_fpr=0.01, groups=None, **settings):
    """`logits` has shape (images, views). By default each image is a group of its own."""
    groups = range(len(logits)) if groups is None else groups
    examples = [SimpleNamespace(is_fake=x, group=g) for x, g in zip(is_fake, groups, strict=True)]
    settings = Settings(views=logits.shape[1], **settings)
    return calibrate(logits, evidence, examples, len(examples), settings, target_fpr)


@pytest.fixture
def val():
    """Two equal views per image, overconfident by a factor of 3 where evidence[0] is 1."""
    rng = np.random.default_rng(0)
    is_degraded = rng.random(20_000) < 0.1
    true_logits = rng.normal(0, np.where(is_degraded, 1, 4))
    is_fake = rng.random(20_000) < 1 / (1 + np.exp(-true_logits))
    evidence = np.column_stack([is_degraded, np.ones(20_000), rng.normal(size=20_000)])
    logits = true_logits * np.where(is_degraded, 3, 1)
    return logits[:, None].repeat(2, axis=1), evidence[:, None].repeat(2, axis=1), is_fake


def test_calibration_recovers_the_temperature(val):
    probes = np.ones(2), np.array([[0, 1, 0], [1, 1, 0]])
    dynamic = calibrate_arrays(*val).assess(*probes)
    assert [1 / assessment.score for assessment in dynamic] == pytest.approx([1, 3], rel=0.12)
    assert dynamic[0].eqi > dynamic[1].eqi
    fixed = calibrate_arrays(*val, temperature="fixed").assess(*probes)
    assert fixed[0].score == fixed[1].score


def test_thresholds_and_verdicts_meet_their_targets(val):
    logits, evidence, is_fake = val
    calibration = calibrate_arrays(*val, 0.05)
    assessments = calibration.assess(logits[:, 0], evidence[:, 0])
    scores, _, eqi, verdicts = map(np.array, zip(*assessments, strict=True))
    assert 0.049 < np.mean(scores[~is_fake] > calibration.flag_above) <= 0.05
    assert 0.009 < np.mean(scores[is_fake] < calibration.clear_below) <= 0.01
    assert set(verdicts[eqi < np.quantile(eqi, 0.15)]) == {"review"}
    assert scores[verdicts == "flag"].min() > calibration.flag_above
    assert scores[verdicts == "clear"].max() < calibration.clear_below


@pytest.mark.parametrize("clean_shift", [0, 1])
def test_expected_fpr_meets_the_target_with_correlated_windows_and_views(clean_shift):
    """30 real photos, each with 4 windows of 5 views. Every logit has variance 1."""
    rng, rates = np.random.default_rng(0), []
    is_fake, groups = np.arange(240) >= 120, np.arange(240) // 4
    for _ in range(200):
        logits = 0.96 * rng.normal(size=(60, 1))[groups] + 0.28 * rng.normal(size=(240, 5))
        logits[:, 0] += clean_shift
        logits[is_fake] += 20
        calibration = calibrate_arrays(logits, np.ones((240, 5, 1)), is_fake, 0.05, groups)
        threshold = calibration.flag_above * calibration.temperature_range[0]
        rates.append(norm.sf(threshold - clean_shift))
    assert 0.025 < np.mean(rates) <= 0.05 + 2 * np.std(rates) / len(rates) ** 0.5


def test_scores_between_separable_classes_get_review():
    logits = np.array([[-3.0], [-2], [2], [3]]).repeat(2, axis=1)
    calibration = calibrate_arrays(logits, np.ones((4, 2, 2)), [False, False, True, True])
    assessments = calibration.assess(np.array([-5.0, 0, 5]), np.ones((3, 2)))
    assert [assessment.verdict for assessment in assessments] == ["clear", "review", "flag"]


@pytest.mark.parametrize("separation", [0, 10])
def test_small_validation_set_gives_no_extreme_probability(separation):
    """20 images with 11 views each, from a random or from a perfect classifier."""
    rng, is_fake = np.random.default_rng(1), np.arange(20) >= 10
    logits, evidence = rng.normal(size=20) + separation * (is_fake - 0.5), rng.normal(size=(20, 9))
    views = (array[:, None].repeat(11, axis=1) for array in (logits, evidence))
    assessments = calibrate_arrays(*views, is_fake).assess(logits, evidence)
    assert all(0.01 < assessment.probability < 0.99 for assessment in assessments)
