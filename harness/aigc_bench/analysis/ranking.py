"""Each detector's metrics across conditions, and its rank."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean

import numpy as np

from aigc_bench.analysis.generator_groups import Group, build_groups, sort_group_scores
from aigc_bench.analysis.leaderboard import Estimates, Leaderboard
from aigc_bench.analysis.score_matrix import ScoreMatrix
from aigc_bench.runs.records.run import RunRecord
from aigc_bench.stats.estimate import Z95, Estimate, combine_estimates
from aigc_bench.stats.roc import FloatArray, compute_fractions_below
from aigc_bench.suite.model import CLEAN

_HIGHER_IS_BETTER = ("auc", "ap", "tpr_at_1_fpr", "deployed_tpr", "balanced_accuracy")
_LOWER_IS_BETTER = ("deployed_fpr", "ece", "brier", "review_rate", "decided_error_rate", "eer")
MAX_INVERTED_AUC = 0.45


@dataclass(frozen=True)
class RankingEntry:
    detector: str
    metrics: Estimates
    """Such as `clean_auc`, `mean_auc`, `worst_auc` and `drift_ece`."""
    by_lineage: Mapping[str, float]
    """`ranking_auc` on each lineage of the ranking subset."""
    by_generator: Mapping[str, float]
    constant_conditions: Sequence[str]
    """Where every image has the same score."""
    inverted_conditions: Sequence[str]
    """Where the AUC is significantly below 0.5."""
    is_control: bool
    rank: int | None = None
    tied: bool = False

    @property
    def ranking_auc(self) -> Estimate:
        """The mean AUC over the degraded conditions, or the clean AUC if there are none."""
        return self.metrics.get("mean_auc") or self.metrics["clean_auc"]

    @property
    def generator_mean(self) -> float | None:
        return fmean(self.by_generator.values()) if self.by_generator else None

    def is_above_chance(self, test_count: int) -> bool:
        """Whether `ranking_auc` exceeds 0.5, with a Bonferroni correction for `test_count`."""
        value, low = self.ranking_auc.value, self.ranking_auc.interval[0]
        return value - (value - low) / Z95 * NormalDist().inv_cdf(1 - 0.025 / test_count) > 0.5

    def has_higher_auc(self, other: "RankingEntry") -> bool:
        return self.ranking_auc.exceeds(other.ranking_auc)


def build_ranking(board: Leaderboard, record: RunRecord, matrix: ScoreMatrix) -> list[RankingEntry]:
    """Best first, and then the controls, which have no rank."""
    lineages, generators = (
        build_groups(matrix.images, column, board.subset.slice.fake_mask) if board.ranked else []
        for column in ("lineage", "generator")
    )
    entries = []
    for name, estimates in board.ranked.items():
        scores = {condition: matrix.cells[name, condition].scores for condition in estimates}
        ranked_scores = [scores[c] for c in scores if c != CLEAN] or [scores[CLEAN]]
        aucs = {condition: metrics["auc"] for condition, metrics in estimates.items()}
        entry = RankingEntry(
            name,
            _combine_conditions(estimates),
            _compute_mean_aucs(lineages, ranked_scores),
            _compute_mean_aucs(generators, ranked_scores),
            [condition for condition in scores if np.ptp(scores[condition]) == 0],
            [c for c in aucs if aucs[c].value < MAX_INVERTED_AUC and aucs[c].interval[1] < 0.5],
            record.row(name).is_control,
        )
        entries.append(entry)
    ranked = sorted((e for e in entries if not e.is_control), key=lambda e: -e.ranking_auc.value)
    ranks = assign_ranks([entry.ranking_auc for entry in ranked])
    return [
        replace(entry, rank=rank, tied=ranks.count(rank) > 1)
        for entry, rank in zip(ranked, ranks, strict=True)
    ] + [entry for entry in entries if entry.is_control]


def assign_ranks(estimates: Sequence[Estimate]) -> list[int]:
    """`estimates` descend. Each shares the previous rank unless that rank's first exceeds it."""
    ranks: list[int] = []
    for position, estimate in enumerate(estimates, start=1):
        is_tied = ranks and not estimates[ranks[-1] - 1].exceeds(estimate)
        ranks.append(ranks[-1] if is_tied else position)
    return ranks


def _compute_mean_aucs(
    groups: Sequence[Group], conditions: Sequence[FloatArray]
) -> dict[str, float]:
    aucs = [
        [compute_fractions_below(*classes).mean() for classes in sort_group_scores(groups, scores)]
        for scores in conditions
    ]
    return dict(zip((group.name for group in groups), np.mean(aucs, 0).tolist(), strict=True))


def _combine_conditions(by_condition: Mapping[str, Estimates]) -> dict[str, Estimate]:
    combined = {}
    for metric in (*_HIGHER_IS_BETTER, *_LOWER_IS_BETTER):
        estimates = {c: metrics[metric] for c, metrics in by_condition.items() if metric in metrics}
        if CLEAN in estimates:
            combined[f"clean_{metric}"] = estimates[CLEAN]
        if degraded := [estimate for c, estimate in estimates.items() if c != CLEAN]:
            worst = np.min if metric in _HIGHER_IS_BETTER else np.max
            combined[f"mean_{metric}"] = combine_estimates(degraded, np.mean)
            combined[f"worst_{metric}"] = combine_estimates(list(estimates.values()), worst)
        if metric in ("ece", "brier") and len(estimates) > 1:
            combined[f"drift_{metric}"] = combine_estimates(list(estimates.values()), np.ptp)
    return combined
