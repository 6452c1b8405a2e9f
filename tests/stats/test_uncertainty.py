from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import (
    average_precision_score,
    balanced_accuracy_score,
    brier_score_loss,
    roc_auc_score,
    roc_curve,
)

from aigc_bench.analysis.leaderboard import classify_impact
from aigc_bench.stats.bootstrap import FPR_LIMITS, WeightedRoc
from aigc_bench.stats.decisions import Outputs
from aigc_bench.stats.estimate import Difference, Metric, combine_estimates
from aigc_bench.stats.metrics import EvaluationSet, estimate_metrics, estimate_precision
from aigc_bench.stats.paired import apply_holm_correction, compute_auc_change
from aigc_bench.stats.resampling import Resampler
from aigc_bench.stats.roc import compute_empirical_threshold

classes = st.lists(st.integers(0, 20), min_size=1, max_size=150)


def build_cell(scores, is_fake, **outputs):
    return EvaluationSet(Outputs(np.asarray(scores, float), **outputs), ~is_fake, is_fake)


def draw_scores(size, seed=0):
    is_fake = np.arange(2 * size) >= size
    return np.random.default_rng(seed).normal(size=2 * size) + is_fake, is_fake


@given(classes, classes)
def test_every_resample_equals_scikit_learn_on_repeated_images(real_scores, fake_scores):
    scores = np.array(real_scores + fake_scores, float)
    is_fake = np.arange(len(scores)) >= len(real_scores)
    weights = next(Resampler.from_images(is_fake).iter_weights())[:2]
    actual = WeightedRoc(scores, ~is_fake, is_fake).compute_metrics(weights)
    for number, row in enumerate(weights):
        labels, values = is_fake.repeat(row), scores.repeat(row)
        assert (labels.sum(), len(labels)) == (len(fake_scores), len(scores))
        fpr, tpr, _ = roc_curve(labels, values, drop_intermediate=False)
        assert actual["auc"][number] == pytest.approx(roc_auc_score(labels, values), abs=1e-12)
        assert actual["ap"][number] == pytest.approx(
            average_precision_score(labels, values), abs=1e-6
        )
        for name, limit in FPR_LIMITS.items():
            assert actual[name][number] == pytest.approx(tpr[fpr <= limit].max(), abs=1e-12)


@given(classes, classes)
def test_the_other_metrics_equal_scikit_learn(real_scores, fake_scores):
    probabilities = np.array(real_scores + fake_scores) / 20
    is_fake = np.arange(len(probabilities)) >= len(real_scores)
    tested = build_cell(probabilities, is_fake, probabilities=probabilities)
    even = np.where(is_fake, 1 / len(fake_scores), 1 / len(real_scores))
    expected = {
        "ap_real_balanced": average_precision_score(~is_fake, -probabilities, sample_weight=even),
        "balanced_accuracy": balanced_accuracy_score(is_fake, probabilities > 0.5),
        "brier": brier_score_loss(is_fake, probabilities),
    }
    metrics = tested.compute_metrics(tested.build_roc())
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-12)


def test_decisions_by_hand():
    probabilities, is_fake = np.array([0.1, 0.1, 0.9, 0.9, 0.9]), np.array([0, 1, 0, 1, 1], bool)
    tested = build_cell(
        probabilities,
        is_fake,
        threshold=0.1,
        probabilities=probabilities,
        verdicts=np.array([0, 2, 1, 1, 1]),
    )
    metrics = tested.compute_metrics(tested.build_roc())
    names = ("deployed_fpr", "deployed_tpr", "ece", "review_rate", "decided_error_rate")
    assert [metrics[name] for name in names] == pytest.approx(
        [1 / 2, 2 / 3, (0.8 + 0.7) / 5, 1 / 5, 1 / 4]
    )
    assert estimate_precision(Metric(0.01, 0, 0.02), Metric(0.99, 0.495, 1), 0.01) == pytest.approx(
        (0.5, 0.2, 1)
    )


@given(classes, st.sampled_from([0.01, 0.05, 0.29]))
def test_a_threshold_is_the_lowest_that_meets_its_target(real_scores, fpr):
    scores = np.array(real_scores, float)
    threshold = compute_empirical_threshold(scores, fpr)
    assert np.mean(scores > threshold) <= fpr < np.mean(scores >= threshold)


def test_a_perfect_result_still_has_an_interval():
    is_fake = np.arange(60) >= 30
    (metrics,) = estimate_metrics(
        [build_cell(is_fake, is_fake, threshold=0.5)], Resampler.from_images(is_fake)
    )
    wilson = binomtest(0, 30).proportion_ci(method="wilson")
    assert metrics["deployed_fpr"].interval == pytest.approx(tuple(wilson))
    assert metrics["auc"].interval == pytest.approx((1 - wilson.high, 1))


def test_the_closed_form_agrees_with_resampling_and_pairing_narrows_both():
    scores, is_fake = draw_scores(300)
    resampler = Resampler.from_images(is_fake)
    cells = [build_cell(x, is_fake) for x in (scores, scores + 0.3 * draw_scores(300, 1)[0])]
    first, second = (metrics["auc"] for metrics in estimate_metrics(cells, resampler))
    _, _, change, error = compute_auc_change(cells[:1], cells[1:], resampler)
    assert error == pytest.approx(first.replicates.std(), rel=0.08)
    assert change.error == pytest.approx(second.subtract(first).error, rel=0.08)
    assert change.error < error / 2


def test_copies_within_a_group_add_no_certainty():
    scores, is_fake = draw_scores(100)
    (alone,) = estimate_metrics([build_cell(scores, is_fake)], Resampler.from_images(is_fake))
    grouped = Resampler(is_fake.repeat(9), np.arange(200).repeat(9))
    copies = build_cell(scores.repeat(9), is_fake.repeat(9))
    (repeated,) = estimate_metrics([copies], grouped)
    for name in ("auc", "tpr_at_1_fpr", "tpr_at_5_fpr"):
        assert repeated[name].interval == pytest.approx(alone[name].interval, abs=0.005)
    assert grouped.compute_standard_error(
        copies.compute_influence(copies.build_roc())
    ) == pytest.approx(alone["auc"].replicates.std(), rel=0.08)


def test_the_interval_of_a_mean_stays_within_those_of_its_conditions():
    # One real image outscores every generated one, so a few resamples have a TPR far above 0.
    is_fake, rng = np.arange(400) >= 200, np.random.default_rng(0)
    cells = []
    for index in range(8):
        scores = rng.normal(size=400) + 2 * is_fake
        scores[:6], scores[200] = 9, 10 if index == 0 else 0
        cells.append(build_cell(scores, is_fake))
    estimates = [m["tpr_at_1_fpr"] for m in estimate_metrics(cells, Resampler.from_images(is_fake))]
    estimates = [replace(estimate, span=None) for estimate in estimates]
    mean, highs = combine_estimates(estimates, np.mean), [e.interval[1] for e in estimates]
    assert replace(mean, limits=(0, 1)).interval[1] > max(highs)
    assert mean.value < mean.interval[1] <= np.mean(highs)


def test_holm_by_hand():
    assert apply_holm_correction([0.01, 0.04, 0.03, 0.5]) == pytest.approx([0.04, 0.09, 0.09, 0.5])


@pytest.mark.parametrize(
    ("value", "error", "label"),
    [
        (0.05, 0.01, "gain"),
        (-0.005, 0.001, "stable"),
        (-0.05, 0.01, "moderate loss"),
        (-0.2, 0.05, "severe loss"),
        (-0.2, 0.2, "too few images to tell"),
    ],
)
def test_impact_labels(value, error, label):
    assert classify_impact(Difference(value, error)) == label
