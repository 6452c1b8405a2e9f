import numpy as np
import pytest

from aigc_bench.stats.decisions import Outputs, compute_decision_metrics
from aigc_bench.stats.metrics import EvaluationSet, estimate_metrics
from aigc_bench.stats.paired import compute_auc_change
from aigc_bench.stats.resampling import Resampler
from aigc_bench.stats.roc import compute_threshold

METRICS = {
    "auc": lambda cell: cell.build_roc().compute_auc(),
    "ap": lambda cell: cell.build_roc().compute_average_precision(),
    "ap_real_balanced": lambda cell: cell.build_roc().compute_balanced_ap(real_is_positive=True),
    "tpr_at_1_fpr": lambda cell: cell.build_roc().compute_tpr_at(0.01),
    "threshold": lambda cell: compute_threshold(cell.outputs.scores[cell.real_mask], 0.01),
    "decisions": lambda cell: compute_decision_metrics(
        cell.outputs, cell.real_mask, cell.fake_mask, np.ones((1, len(cell.real_mask)), np.int32)
    )["ece"][0],
    "paired test": lambda cell: compute_auc_change(
        [cell], [cell], Resampler.from_images(cell.fake_mask)
    )[0],
    "intervals": lambda cell: (
        estimate_metrics([cell], Resampler.from_images(cell.fake_mask))[0]["auc"].value
    ),
}


@pytest.mark.parametrize("count", [1000, 100_000])
@pytest.mark.parametrize("name", METRICS)
def test_metric(benchmark, name, count):
    benchmark.group = f"metrics, {count:,} scores"
    rng, is_fake = np.random.default_rng(0), np.arange(count) % 2 == 1
    probabilities = 1 / (1 + np.exp(-rng.normal(is_fake)))
    outputs = Outputs(probabilities, 0.8, probabilities, rng.integers(3, size=count).astype(float))
    assert 0 < benchmark(METRICS[name], EvaluationSet(outputs, ~is_fake, is_fake)) < 1
