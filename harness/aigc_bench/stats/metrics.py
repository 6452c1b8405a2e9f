"""All the metrics of a detector under one condition, with or without their resamples."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from aigc_bench.runtime.workers import count_usable_cores
from aigc_bench.stats.bootstrap import FPR_LIMITS, WeightedRoc
from aigc_bench.stats.decisions import Outputs, compute_decision_metrics
from aigc_bench.stats.estimate import Estimate, Metric, compute_rate_interval
from aigc_bench.stats.resampling import Resampler, Weights
from aigc_bench.stats.roc import BoolArray, FloatArray, Roc


@dataclass(frozen=True)
class EvaluationSet:
    """A detector's outputs, and the images of each class to evaluate. Neither mask is empty."""

    outputs: Outputs
    real_mask: BoolArray
    fake_mask: BoolArray

    def build_roc(self) -> Roc:
        mask = self.real_mask | self.fake_mask
        return Roc.from_scores(self.outputs.scores[mask], self.fake_mask[mask])

    def compute_influence(self, roc: Roc) -> FloatArray:
        """`Roc.compute_influence`, with zeros for the images outside both masks."""
        influence = np.zeros(len(self.real_mask))
        influence[self.real_mask | self.fake_mask] = roc.compute_influence()
        return influence

    def compute_metrics(self, roc: Roc) -> dict[str, float]:
        """Omits the metrics that are undefined."""
        ones = np.ones((1, len(self.real_mask)), np.int32)
        with np.errstate(invalid="ignore"):
            decisions = compute_decision_metrics(self.outputs, self.real_mask, self.fake_mask, ones)
        return {
            "auc": roc.compute_auc(),
            "ap": roc.compute_average_precision(),
            "ap_balanced": roc.compute_balanced_ap(),
            "ap_real_balanced": roc.compute_balanced_ap(real_is_positive=True),
            "eer": roc.compute_eer(),
            **{name: roc.compute_tpr_at(limit) for name, limit in FPR_LIMITS.items()},
            **{name: float(value[0]) for name, value in decisions.items() if np.isfinite(value[0])},
        }


def estimate_rate(flagged: BoolArray, mask: BoolArray, resampler: Resampler) -> Metric:
    """The fraction of the images in `mask` that are flagged."""
    rate = float(flagged[mask].mean())
    error = resampler.compute_standard_error((flagged - rate) * mask / mask.sum())
    return Metric(rate, *compute_rate_interval(rate, error, resampler.count_units(mask), True))


def estimate_auc(cell: EvaluationSet, roc: Roc, resampler: Resampler) -> Metric:
    """By DeLong's closed form, which needs no resampling."""
    auc, error = roc.compute_auc(), resampler.compute_standard_error(cell.compute_influence(roc))
    units = resampler.count_units_per_class(cell.real_mask | cell.fake_mask)
    return Metric(auc, *compute_rate_interval(auc, error, units, cautious=False))


def estimate_precision(fpr: Metric, tpr: Metric, prevalence: float) -> Metric | None:
    """None if nothing is flagged. The interval joins the extreme bounds of both rates."""
    false = (1 - prevalence) * np.array([fpr.value, fpr.high, fpr.low])
    true = prevalence * np.array(tpr)
    precision = np.divide(true, true + false, out=np.array([0.0, 0, 1]), where=true + false != 0)
    return Metric(*precision.tolist()) if true[0] + false[0] else None


def estimate_metrics(
    cells: Sequence[EvaluationSet], resampler: Resampler
) -> list[dict[str, Estimate]]:
    """All cells share the resamples, so differences between them are paired."""
    if not cells:
        return []
    rocs = [WeightedRoc(cell.outputs.scores, cell.real_mask, cell.fake_mask) for cell in cells]
    # BLAS's own threads would busy-wait on the cores that this pool needs.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(count_usable_cores(), 8)) as pool:
        blocks = [
            list(pool.map(partial(_compute_replicates, weights), cells, rocs))
            for weights in resampler.iter_weights()
        ]
    results = []
    for cell, parts in zip(cells, zip(*blocks, strict=True), strict=True):
        roc = cell.build_roc()
        real_units, fake_units = map(resampler.count_units, (cell.real_mask, cell.fake_mask))
        spans = {name: roc.compute_tpr_span(fpr, real_units) for name, fpr in FPR_LIMITS.items()}
        rates = {"deployed_fpr": real_units} | dict.fromkeys(["deployed_tpr", *spans], fake_units)
        estimates = {}
        for name, value in cell.compute_metrics(roc).items():
            if name in parts[0]:
                replicates = np.concatenate([part[name] for part in parts])
                units = rates.get(name, min(real_units, fake_units))
                estimates[name] = Estimate(value, replicates, units, name in rates, spans.get(name))
        results.append(estimates)
    return results


def _compute_replicates(
    weights: Weights, cell: EvaluationSet, roc: WeightedRoc
) -> dict[str, FloatArray]:
    with np.errstate(invalid="ignore", divide="ignore"):
        decisions = compute_decision_metrics(cell.outputs, cell.real_mask, cell.fake_mask, weights)
        return roc.compute_metrics(weights) | decisions
