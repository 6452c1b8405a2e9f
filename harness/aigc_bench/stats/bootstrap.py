"""Ranking metrics under many resamples at once. The scores are sorted only once."""

import numpy as np
from numpy.typing import NDArray

from aigc_bench.stats.resampling import Weights
from aigc_bench.stats.roc import BoolArray, FloatArray, count_allowed_false_positives

FPR_LIMITS = {"tpr_at_0_1_fpr": 0.001, "tpr_at_1_fpr": 0.01, "tpr_at_5_fpr": 0.05}


class WeightedRoc:
    def __init__(self, scores: FloatArray, real_mask: BoolArray, fake_mask: BoolArray) -> None:
        order = np.argsort(-scores)
        self._real_order, self._fake_order = order[real_mask[order]], order[fake_mask[order]]
        real_keys, fake_keys = -scores[self._real_order], -scores[self._fake_order]
        # For each generated image: how many images of a class score higher, or at least as high.
        self._real_above = np.searchsorted(real_keys, fake_keys, "left")
        self._real_at_least = np.searchsorted(real_keys, fake_keys, "right")
        self._fake_above = np.searchsorted(fake_keys, fake_keys, "left")
        self._fake_at_least = np.searchsorted(fake_keys, fake_keys, "right")
        self._tied = np.flatnonzero(self._real_above != self._real_at_least)

    def compute_metrics(self, weights: Weights) -> dict[str, FloatArray]:
        """AUC, AP, EER and each TPR, for each row of weights."""
        fake_weights = weights.take(self._fake_order, axis=1)
        real_totals = _accumulate(weights.take(self._real_order, axis=1))
        fake_totals = _accumulate(fake_weights)
        n_real, n_fake = real_totals[:, -1].astype(float), fake_totals[:, -1].astype(float)
        false_positives = real_totals.take(self._real_at_least, axis=1)
        ties = false_positives[:, self._tied] - real_totals[:, self._real_above[self._tied]]
        tied_pairs = _compute_row_dots(fake_weights[:, self._tied], ties)
        lost_pairs = _compute_row_dots(fake_weights, false_positives) - tied_pairs / 2
        true_positives = fake_totals.take(self._fake_at_least, axis=1).astype(np.float32)
        precision = true_positives / np.maximum(
            true_positives + false_positives.astype(np.float32), 1
        )
        precision *= fake_weights.astype(np.float32)
        results = {"auc": 1 - lost_pairs / (n_real * n_fake), "ap": precision.sum(axis=1) / n_fake}
        for name, limit in FPR_LIMITS.items():
            allowed = count_allowed_false_positives(n_real, limit)
            detected = (false_positives > allowed[:, None]).argmax(axis=1)
            detected[false_positives[:, -1] <= allowed] = false_positives.shape[1]
            results[name] = fake_totals[np.arange(len(fake_totals)), detected] / n_fake
        # The first generated image at whose score FPR + TPR reaches 1.
        missed = fake_totals[:, -1:].astype(np.float32) - true_positives
        real_per_fake = (n_real / n_fake).astype(np.float32)[:, None]
        crossing = (false_positives.astype(np.float32) >= missed * real_per_fake).argmax(axis=1)
        return results | {"eer": self._interpolate_eer(real_totals, fake_totals, crossing)}

    def _interpolate_eer(
        self, real_totals: Weights, fake_totals: Weights, crossing: NDArray[np.intp]
    ) -> FloatArray:
        """The EER lies on the ROC segment of `crossing`'s score, or on the flat one before it."""
        rows = np.arange(len(crossing))
        start_fpr, end_fpr, start_tpr, end_tpr = (
            totals[rows, counts[crossing]] / totals[:, -1]
            for totals, counts in (
                (real_totals, self._real_above),
                (real_totals, self._real_at_least),
                (fake_totals, self._fake_above),
                (fake_totals, self._fake_at_least),
            )
        )
        length = np.maximum(end_fpr - start_fpr + end_tpr - start_tpr, 1e-300)
        fraction = np.clip((1 - start_fpr - start_tpr) / length, 0, 1)
        return np.asarray(1 - start_tpr - fraction * (end_tpr - start_tpr))


def _accumulate(weights: Weights) -> Weights:
    totals = np.zeros((len(weights), weights.shape[1] + 1), np.int32)
    np.cumsum(weights, axis=1, dtype=np.int32, out=totals[:, 1:])
    return totals


def _compute_row_dots(first: Weights, second: Weights) -> FloatArray:
    return np.einsum("ij,ij->i", first, second, dtype=np.int64)
