import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from aigc_bench.stats.bootstrap import WeightedRoc
from aigc_bench.stats.roc import Roc

tied_scores = st.lists(st.integers(0, 12) | st.floats(-1, 13), min_size=1, max_size=250)


def build_roc(real_scores, fake_scores):
    return Roc.from_scores(
        np.r_[real_scores, fake_scores].astype(float),
        np.arange(len(real_scores) + len(fake_scores)) >= len(real_scores),
    )


@given(tied_scores, tied_scores, st.sampled_from([0.001, 0.01, 0.05, 0.29]))
def test_metrics_equal_scikit_learn(real_scores, fake_scores, limit):
    labels, scores = [0] * len(real_scores) + [1] * len(fake_scores), real_scores + fake_scores
    roc = build_roc(real_scores, fake_scores)
    fpr, tpr, _ = roc_curve(labels, scores, drop_intermediate=False)
    assert roc.compute_auc() == pytest.approx(roc_auc_score(labels, scores), abs=1e-12)
    assert roc.compute_average_precision() == pytest.approx(
        average_precision_score(labels, scores), abs=1e-12
    )
    assert roc.compute_tpr_at(limit) == pytest.approx(tpr[fpr <= limit].max(), abs=1e-12)


@given(tied_scores, tied_scores, st.integers(0, 99))
def test_eer_equals_scikit_learn_in_every_resample(real_scores, fake_scores, seed):
    scores = np.array(real_scores + fake_scores, float)
    is_fake = np.arange(len(scores)) >= len(real_scores)
    weights = np.random.default_rng(seed).integers(0, 3, (2, len(scores)), np.int32)
    weights[0] = weights[:, 0] = weights[:, -1] = 1
    expected = []
    for row in weights:
        fpr, tpr, _ = roc_curve(is_fake, scores, sample_weight=row)
        expected.append(brentq(lambda x, roc=(fpr, tpr): 1 - x - np.interp(x, *roc), -1e-9, 1))
    actual = WeightedRoc(scores, ~is_fake, is_fake).compute_metrics(weights)["eer"]
    assert actual == pytest.approx(expected, abs=1e-6)
    assert build_roc(real_scores, fake_scores).compute_eer() == pytest.approx(expected[0], abs=1e-6)


def test_a_constant_detector_is_at_chance_and_finds_nothing():
    roc = build_roc(np.ones(200), np.ones(50))
    assert (roc.compute_auc(), roc.compute_tpr_at(0.01)) == (0.5, 0)


def test_exactly_one_percent_is_allowed():
    assert build_roc(np.arange(100.0), np.array([98.5, 97.5])).compute_tpr_at(0.01) == 0.5


def test_the_span_of_a_tpr_follows_the_binomial():
    # Of 500 real images, 1 to 10 lie above the true 1% threshold, with 95% probability.
    roc = build_roc(np.arange(500), np.arange(401, 501) - 0.5)
    assert roc.compute_tpr_span(0.01, 500) == (0.01, 0.11)
    assert roc.compute_tpr_span(0.05, 500) is None
    assert build_roc(np.arange(367), [999]).compute_tpr_span(0.01, 367) == (0, 1)
    assert build_roc(np.arange(368), [999]).compute_tpr_span(0.01, 368) == (1, 1)
