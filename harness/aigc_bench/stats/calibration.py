"""Thresholds, review bands and probabilities from independent calibration images.

Scores have shape (conditions, images). Each bound holds under each condition, and so on any mix.
"""

import math

import numpy as np

from aigc_bench.stats.roc import FloatArray, compute_threshold, count_scores_above_threshold


def count_required_images(fpr: float, confidence: float | None = None) -> int:
    """The fewest real images whose highest score is a threshold with the requested guarantee."""
    count = 1 / fpr - 1
    if confidence is not None:
        count = max(count, math.log1p(-confidence) / math.log1p(-fpr))
    return max(1, math.ceil(count - 1e-9))


def compute_calibrated_threshold(
    real_scores: FloatArray, fpr: float, confidence: float | None = None
) -> float:
    """Bounds the expected FPR by `fpr`. With `confidence`, also the FPR, with that probability."""
    if confidence is not None:
        from scipy.stats import binom

        # The FPR of the r-th highest of n scores exceeds `fpr` with probability P(Binomial < r).
        count = real_scores.shape[1]
        rank = int(np.sum(binom.cdf(np.arange(count), count, fpr) <= 1 - confidence + 1e-12))
        fpr = min(fpr, rank / (count + 1))
    return max(compute_threshold(scores, fpr) for scores in real_scores)


def compute_review_bound(
    real_scores: FloatArray, threshold: float, budget: float, min_bound: float = -math.inf
) -> float:
    """The lowest bound above which, up to `threshold`, at most `budget` of real images score."""
    if not count_scores_above_threshold(real_scores.shape[1], budget):
        return threshold
    unflagged = np.where(real_scores > threshold, real_scores.min(), real_scores)
    return min(threshold, max(min_bound, compute_calibrated_threshold(unflagged, budget)))


def compute_miss_bound(generated_scores: FloatArray, miss_rate: float) -> float:
    """A bound with at most `miss_rate` of generated images at or below it, else minus infinity."""
    if generated_scores.shape[1] < count_required_images(miss_rate):
        return -math.inf
    return math.nextafter(-compute_calibrated_threshold(-generated_scores, miss_rate), -math.inf)


def fit_logistic(real_scores: FloatArray, generated_scores: FloatArray) -> tuple[float, float]:
    """The slope and intercept of Platt scaling, for equally frequent classes."""
    from sklearn.linear_model import LogisticRegression

    scores = np.concatenate([real_scores.ravel(), generated_scores.ravel()])
    mean, std = scores.mean(), scores.std() or 1.0
    # An image's conditions are one observation against the L2 penalty.
    model = LogisticRegression(alpha=len(real_scores), class_weight="balanced").fit(
        (scores[:, None] - mean) / std, np.arange(len(scores)) >= real_scores.size
    )
    slope = model.coef_.item() / std
    return float(slope), float(model.intercept_.item() - slope * mean)
