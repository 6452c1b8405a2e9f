"""The review band below a threshold, and what each size of it costs and catches."""

import math
from dataclasses import dataclass

import numpy as np

from aigc_bench.io.errors import InputError
from aigc_bench.runs.records.model import DecisionRule, ReviewRates
from aigc_bench.stats.calibration import compute_review_bound
from aigc_bench.stats.roc import FloatArray

TABLE_BUDGETS = (0.0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)


def require_valid_budget(budget: float | None) -> None:
    if budget is not None and not 0 <= budget < 1:
        raise InputError(f"--review-budget must be a fraction in [0, 1), got {budget}.")


@dataclass(frozen=True)
class ReviewBand:
    threshold: float
    real_scores: FloatArray
    """Of independent images, with shape (conditions, images)."""
    min_bound: float = -math.inf
    """No review is spent below this score, whatever the budget."""

    def build_rule(self, budget: float) -> DecisionRule:
        return DecisionRule(review_budget=budget, review_above=self._compute_bound(budget))

    def list_rates(self, generated_scores: FloatArray, budget: float | None) -> list[ReviewRates]:
        """For the usual budgets and `budget`. `generated_scores` are of clean images."""
        if not len(generated_scores):
            return []
        budgets = sorted({*TABLE_BUDGETS, budget or 0.0})
        return [self._measure_rates(generated_scores, value) for value in budgets]

    def _compute_bound(self, budget: float) -> float:
        return compute_review_bound(self.real_scores, self.threshold, budget, self.min_bound)

    def _measure_rates(self, generated_scores: FloatArray, budget: float) -> ReviewRates:
        bound = self._compute_bound(budget)
        real, generated = (
            float(np.mean((scores > bound) & (scores <= self.threshold), axis=-1).max())
            for scores in (self.real_scores, generated_scores)
        )
        missed = float(np.mean(generated_scores <= bound))
        return ReviewRates(
            budget=budget, reviewed_real=real, reviewed_generated=generated, missed=missed
        )
