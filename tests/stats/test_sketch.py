import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from aigc_bench.stats.resampling import Resampler
from aigc_bench.stats.sketch import iter_sketched_metrics

IS_FAKE = np.arange(4000) % 2 == 1
EVERY_IMAGE = [np.ones(len(IS_FAKE), bool)]


def test_metrics_equal_scikit_learn_on_a_subset_with_ties():
    rng = np.random.default_rng(0)
    scores, mask = (rng.normal(size=4000) + 2 * IS_FAKE).round(1), rng.random(4000) < 0.5
    (actual,) = iter_sketched_metrics([scores], [mask], Resampler.from_images(IS_FAKE))
    fpr, tpr, _ = roc_curve(IS_FAKE[mask], scores[mask], drop_intermediate=False)
    assert actual.auc == pytest.approx(roc_auc_score(IS_FAKE[mask], scores[mask]))
    assert actual.ap == pytest.approx(average_precision_score(IS_FAKE[mask], scores[mask]))
    assert actual.tpr == pytest.approx(tpr[fpr <= 0.01].max())


@pytest.mark.parametrize("group_size", [1, 2])
def test_standard_errors_equal_the_spread_over_new_test_sets(group_size):
    rng, values, errors = np.random.default_rng(1), [], []
    units = np.arange(4000) % (4000 // group_size)
    for _ in range(150):
        first = rng.normal(size=4000)[units] + 2 * IS_FAKE
        second = first + rng.normal(0, 0.5, 4000)[units]
        a, b = iter_sketched_metrics([first, second], EVERY_IMAGE, Resampler(IS_FAKE, units))
        values.append([a.auc, a.tpr, a.auc - b.auc])
        errors.append([*a.deviations.std(axis=1), (a.deviations - b.deviations)[0].std()])
    assert np.mean(errors, axis=0) == pytest.approx(np.std(values, axis=0), rel=0.2)
