"""Selects the detector to use: by AUC, provided that it also holds at its fixed threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.generator_groups import build_groups
from aigc_bench.analysis.ranking import RankingEntry
from aigc_bench.stats.estimate import MIN_UNITS, Difference
from aigc_bench.stats.roc import FloatArray
from aigc_bench.suite.model import CLEAN

MIN_USEFUL_AUC, MIN_USEFUL_TPR, MIN_SHORTCUT_AUC = 0.7, 0.5, 0.6
MIN_GROUP_IMAGES = 5
"""A generator with fewer images would often be the hardest by chance."""


class Outcome(Enum):
    TOO_FEW_IMAGES = auto()
    CHANCE_LEVEL = auto()
    QUALIFIED = auto()
    """The best on these images, with a tie, a concern, a shortcut or demonstration data."""
    RECOMMENDED = auto()


class Concern(Enum):
    LOW_AUC = auto()
    LOW_TPR = auto()
    FPR_OVER_TARGET = auto()
    SEEN_TEST_IMAGES = auto()
    SEEN_GENERATORS = auto()


@dataclass(frozen=True)
class Recommendation:
    outcome: Outcome
    entry: RankingEntry
    tied_with: Sequence[str] = ()
    auc_leader: str | None = None
    """The detector with the highest AUC, if `entry` is better at the fixed threshold."""
    concerns: Sequence[Concern] = ()


@dataclass(frozen=True)
class HardestGroup:
    name: str
    true_positives: int
    image_count: int


def select_detector(run: AnalyzedRun) -> Recommendation | None:
    """None if no detector is ranked."""
    if not (ranked := run.ranked_detectors):
        return None
    if ranked[0].ranking_auc.units < MIN_UNITS:
        return Recommendation(Outcome.TOO_FEW_IMAGES, ranked[0])
    if not (candidates := [entry for entry in ranked if entry.is_above_chance(len(ranked))]):
        return Recommendation(Outcome.CHANCE_LEVEL, ranked[0])

    # The TPR of a detector over its target FPR is not comparable with that of one within it.
    over = {name for name, point in run.operating_points.items() if point.over_target_condition}
    leader, eligible = candidates[0], [e for e in candidates if e.detector not in over]
    if leader.detector in over:
        eligible = [e for e in eligible if compute_mean_tpr(run, e.detector) >= MIN_USEFUL_TPR]
    best = leader
    if eligible:
        tpr_leader = max(eligible, key=lambda entry: compute_mean_tpr(run, entry.detector))
        best = next(entry for entry in eligible if not _has_higher_tpr(run, tpr_leader, entry))
    tied_with = [
        entry.detector
        for entry in ranked
        if entry.detector not in (best.detector, leader.detector)
        and not best.has_higher_auc(entry)
        and not (eligible and (entry.detector in over or _has_higher_tpr(run, best, entry)))
    ]
    concerns = _list_concerns(run, best)
    is_qualified = tied_with or concerns or has_shortcut(run) or run.record.data.demonstration
    outcome = Outcome.QUALIFIED if is_qualified else Outcome.RECOMMENDED
    auc_leader = None if best is leader else leader.detector
    return Recommendation(outcome, best, tied_with, auc_leader, concerns)


def compute_mean_tpr(run: AnalyzedRun, detector: str) -> float:
    """At the fixed threshold, over the conditions that the ranking averages."""
    return float(_compute_detection_rates(run, detector)[run.board.subset.slice.fake_mask].mean())


def has_shortcut(run: AnalyzedRun) -> bool:
    """Whether file metadata predicts the label, in the audit or through a control."""
    return any(shortcut.is_shortcut for shortcut in run.record.data.shortcuts) or any(
        entry.ranking_auc.value >= MIN_SHORTCUT_AUC and entry.is_above_chance(1)
        for entry in run.ranking
        if entry.is_control
    )


def find_hardest_condition(run: AnalyzedRun, detector: str) -> str | None:
    """The condition with the lowest AUC, unless all are equal."""
    aucs = {c: round(metrics["auc"].value, 9) for c, metrics in run.board.ranked[detector].items()}
    return min(aucs, key=aucs.__getitem__) if len(set(aucs.values())) > 1 else None


def find_hardest_group(run: AnalyzedRun, entry: RankingEntry) -> HardestGroup | None:
    """The generator, or else lineage, with the lowest TPR and then AUC, unless all are equal."""
    flagged = run.operating_points[entry.detector].flagged[run.condition_names[0]]
    for column, aucs in (("generator", entry.by_generator), ("lineage", entry.by_lineage)):
        groups = build_groups(run.matrix.images, column, run.board.subset.slice.fake_mask)
        flags = {name: flagged[i] for name, _, i in groups if len(i) >= MIN_GROUP_IMAGES}
        keys = {name: (flags[name].mean(), round(aucs[name], 9)) for name in flags}
        if len(set(keys.values())) > 1:
            name = min(keys, key=keys.__getitem__)
            return HardestGroup(name, int(flags[name].sum()), len(flags[name]))
    return None


def _compute_detection_rates(run: AnalyzedRun, detector: str) -> FloatArray:
    """For each image, the fraction of the ranking's conditions under which it is flagged."""
    flagged = run.operating_points[detector].flagged
    return np.mean([flagged[c] for c in flagged if c != CLEAN] or [flagged[CLEAN]], axis=0)


def _has_higher_tpr(run: AnalyzedRun, first: RankingEntry, second: RankingEntry) -> bool:
    """A paired test on the generated images."""
    mask, resampler = run.board.subset.slice.fake_mask, run.matrix.resampler
    rates, other_rates = (_compute_detection_rates(run, e.detector) for e in (first, second))
    gap = float((rates - other_rates)[mask].mean())
    error = resampler.compute_standard_error((rates - other_rates - gap) * mask / mask.sum())
    return gap > 0 and Difference.create(gap, error, resampler.count_units(mask)).is_significant


def _list_concerns(run: AnalyzedRun, entry: RankingEntry) -> list[Concern]:
    name, record, subset = entry.detector, run.record.row(entry.detector), run.board.subset
    is_seen = record.own_generators or (subset.seen_fractions[name] and not subset.excluded)
    applies = {
        Concern.LOW_AUC: entry.ranking_auc.value < MIN_USEFUL_AUC,
        Concern.LOW_TPR: compute_mean_tpr(run, name) < MIN_USEFUL_TPR,
        Concern.FPR_OVER_TARGET: run.operating_points[name].over_target_condition,
        Concern.SEEN_TEST_IMAGES: record.seen_test_images,
        Concern.SEEN_GENERATORS: is_seen and not record.seen_test_images,
    }
    return [concern for concern in Concern if applies[concern]]
