"""Ranking metrics and thresholds. Generated is the positive class; tied scores move together."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]


@dataclass(frozen=True)
class Roc:
    """The cumulative count of each class at each distinct score, in descending order."""

    false_positives: NDArray[np.int64]
    true_positives: NDArray[np.int64]
    _order: NDArray[np.intp]
    _is_fake: BoolArray

    @classmethod
    def from_scores(cls, scores: FloatArray, is_fake: BoolArray) -> "Roc":
        """Requires both classes. Takes linear time if `scores` is already sorted."""
        order = np.argsort(-scores, kind="stable")
        ranked = scores[order]
        ends = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))
        positives = np.cumsum(is_fake[order])[ends]
        return cls(np.append(0, ends + 1 - positives), np.append(0, positives), order, is_fake)

    def compute_auc(self) -> float:
        false, true = self.false_positives, self.true_positives
        return float(np.diff(false) @ (true[1:] + true[:-1]) / (2 * false[-1] * true[-1]))

    def compute_average_precision(self) -> float:
        false, true = self.false_positives, self.true_positives
        return float(np.sum(np.diff(true) * (true[1:] / (true[1:] + false[1:]))) / true[-1])

    def compute_balanced_ap(self, *, real_is_positive: bool = False) -> float:
        """Average precision with equal class weights."""
        fpr, tpr = (counts / counts[-1] for counts in (self.false_positives, self.true_positives))
        if real_is_positive:
            fpr, tpr = 1 - tpr[::-1], 1 - fpr[::-1]
        return float(np.sum(np.diff(tpr) * tpr[1:] / (tpr[1:] + fpr[1:])))

    def compute_tpr_at(self, fpr: float) -> float:
        """The highest TPR of a threshold whose FPR is at most `fpr`, without interpolation."""
        return self._get_tpr(count_allowed_false_positives(int(self.false_positives[-1]), fpr))

    def compute_eer(self) -> float:
        """The equal error rate: where the linearly interpolated ROC has FPR = 1 - TPR."""
        fpr, tpr = (counts / counts[-1] for counts in (self.false_positives, self.true_positives))
        return float(np.interp(1, fpr + tpr, fpr))

    def compute_tpr_span(self, fpr: float, real_units: int) -> tuple[float, float] | None:
        """Distribution-free 95% bounds on the TPR, if under ten real images set the threshold.

        The bootstrap cannot extrapolate above the highest real score. `real_units` is the number
        of independent real images or groups.
        """
        if count_allowed_false_positives(real_units, fpr) >= 10:
            return None
        binomial = [
            math.comb(real_units, k) * fpr**k * (1 - fpr) ** (real_units - k)
            for k in range(min(real_units, 30) + 1)
        ]
        unit_size = self.false_positives[-1] / real_units
        low, high = (np.searchsorted(np.cumsum(binomial), [0.025, 0.975]) * unit_size).tolist()
        return self._get_tpr(low - 1) if low else 0.0, self._get_tpr(high)

    def _get_tpr(self, false_positive_count: float) -> float:
        index = np.searchsorted(self.false_positives, false_positive_count, "right") - 1
        return float(self.true_positives[index] / self.true_positives[-1])

    def compute_influence(self) -> FloatArray:
        """Each image's influence on the AUC (DeLong). The squares sum to the AUC's variance."""
        false, true, auc = self.false_positives, self.true_positives, self.compute_auc()
        of_fake = 1 - (false[1:] + false[:-1]) / (2 * false[-1]) - auc
        of_real = (true[1:] + true[:-1]) / (2 * true[-1]) - auc
        level = np.empty(len(self._order), np.intp)
        level[self._order] = np.repeat(np.arange(len(of_fake)), np.diff(false + true))
        real_scale, fake_scale = (math.sqrt(max(1, n * (n - 1))) for n in (false[-1], true[-1]))
        return np.where(self._is_fake, (of_fake / fake_scale)[level], (of_real / real_scale)[level])


def compute_fractions_below(sorted_scores: FloatArray, scores: FloatArray) -> FloatArray:
    """For each of `scores`, the fraction of `sorted_scores` below it. A tie counts half."""
    ranks = sorted_scores.searchsorted(scores, "left") + sorted_scores.searchsorted(scores, "right")
    return ranks / (2 * len(sorted_scores))


def compute_balanced_precision(negatives: FloatArray, positives: FloatArray) -> float:
    """`Roc.compute_balanced_ap` from ascending scores, in O(positives * log(negatives)) time."""
    fpr, tpr = (1 - np.searchsorted(x, positives) / len(x) for x in (negatives, positives))
    return float(np.mean(tpr / (tpr + fpr)))


def count_allowed_false_positives(real_count: int | FloatArray, fpr: float) -> Any:
    # The epsilon undoes binary rounding: 0.29 * 100 is just below 29.
    return np.int64(real_count * fpr + 1e-9)


def count_scores_above_threshold(image_count: int, fpr: float, samples_per_image: float = 1) -> int:
    """How many calibration scores `compute_threshold` leaves above its result, ties aside."""
    return max(0, int(samples_per_image * ((image_count + 1) * fpr - 1) + 1e-9))


def compute_threshold(real_scores: FloatArray, fpr: float, image_count: int | None = None) -> float:
    """The lowest threshold that new real images exceed at an expected rate of at most `fpr`.

    This is the split-conformal rank, ceil((n + 1)(1 - fpr)). Ties only lower the FPR. With too few
    images it is the maximum score, whose FPR is given by `compute_guaranteed_fpr`.

    Pass `image_count` if each image has several scores (conditions or augmented views). Those are
    not independent, so the correction is one image, not one score (conformal risk control).
    """
    scores = np.sort(real_scores, axis=None)
    image_count = image_count or len(scores)
    above = count_scores_above_threshold(image_count, fpr, len(scores) / image_count)
    return float(scores[max(0, len(scores) - 1 - above)])


def compute_guaranteed_fpr(image_count: int, fpr: float) -> float:
    """The bound on the expected FPR of `compute_threshold`: `fpr`, or 1 / (n + 1) if higher."""
    return max(fpr, 1 / (image_count + 1))


def compute_empirical_threshold(real_scores: FloatArray, fpr: float) -> float:
    """The ROC point: the lowest threshold that at most `fpr` of these same scores exceed."""
    return float(np.sort(real_scores)[-1 - count_allowed_false_positives(len(real_scores), fpr)])
