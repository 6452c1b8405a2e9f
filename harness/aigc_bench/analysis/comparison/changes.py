"""Paired changes between two runs, on the images and conditions that they share."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.score_matrix import ScoreMatrix
from aigc_bench.analysis.slices import build_common_slices, select_ranking_subset
from aigc_bench.data.columns import is_equal, is_in
from aigc_bench.data.names import REAL
from aigc_bench.runs.comparability import Comparability, Evaluation, check_comparability
from aigc_bench.runs.records.attack import AttackRecord
from aigc_bench.runs.records.detector import DetectorRecord
from aigc_bench.stats.deployed_change import RateChange, ThresholdNoise
from aigc_bench.stats.estimate import Difference
from aigc_bench.stats.metrics import EvaluationSet, estimate_metrics
from aigc_bench.stats.paired import are_scores_close, compute_auc_change, compute_lower_tail
from aigc_bench.stats.roc import BoolArray, FloatArray, count_scores_above_threshold

METRICS = ("auc", "recall", "fpr", "tpr", "lineage")
"""As `--gate` names them. `recall` is the TPR at the threshold, and `tpr` that at 1% FPR."""
THRESHOLD_METRICS = ("recall", "fpr")


@dataclass(frozen=True)
class Change:
    detector: str
    metric: str
    cell: str
    """A condition or, for the metric `lineage`, a lineage averaged over the conditions."""
    old: float
    new: float
    difference: Difference
    old_error: float = 0
    rates: RateChange | None = None
    is_on_seen_lineages: bool = False
    p: float = 1
    """Two-sided, with both thresholds taken as exact."""
    regressed: bool = False
    can_trip: bool = True

    @property
    def gain(self) -> float:
        """The change, with its sign set so that a loss is negative."""
        return -self.difference.value if self.metric == "fpr" else self.difference.value

    def compute_p_value(self, tolerance: float) -> float:
        """One-sided, for a loss of more than `tolerance`."""
        if self.rates:
            return self.rates.compute_p_value(tolerance)
        return compute_lower_tail(self.gain + tolerance, self.difference.error)

    def assume_worst_case(self) -> "Change":
        if self.rates:
            return replace(self, rates=self.rates.assume_worst_case())
        chance_level = 0.01 if self.metric == "tpr" else 0.5
        error = self.old_error if math.isfinite(self.difference.error) else math.inf
        return replace(self, difference=Difference(chance_level - self.old, error))


class DetectorPair(NamedTuple):
    old: DetectorRecord
    new: DetectorRecord


def build_evaluation(run: AnalyzedRun) -> Evaluation:
    complete = [detector for detector in run.record.rows if detector.status == "ok"]
    subset = select_ranking_subset(run.matrix.images, complete)
    return Evaluation(run, run.matrix.images, subset.slice.fake_mask)


def _read_validation_hashes(run: AnalyzedRun) -> set[str]:
    hashes = set()
    for batch in run.iter_score_batches(["split", "label", "sha256"]):
        mask = is_equal(batch, "split", "val") & is_equal(batch, "label", REAL)
        hashes.update(batch["sha256"].filter(mask).to_pylist())
    return hashes


@dataclass(frozen=True)
class RunPair:
    old: AnalyzedRun
    new: AnalyzedRun
    renamed: Mapping[str, str]
    """From old detector names to new, where they differ."""

    def get_new_name(self, detector: DetectorRecord) -> str:
        return self.renamed.get(detector.name, detector.name)

    @cached_property
    def detectors(self) -> list[DetectorPair]:
        """Those with complete scores in both runs, without the controls."""
        old, new = (
            {d.name: d for d in run.record.rows if d.status == "ok" and not d.is_control}
            for run in (self.old, self.new)
        )
        names = ((d, self.get_new_name(d)) for d in old.values())
        return [DetectorPair(d, new[name]) for d, name in names if name in new]

    @property
    def added_detectors(self) -> list[str]:
        old = list(map(self.get_new_name, self.old.record.rows))
        return [name for name in self.new.ranked_names if name not in old]

    @property
    def removed_detectors(self) -> list[str]:
        new = [d.name for d in self.new.record.rows]
        return [name for name in self.old.ranked_names if self.renamed.get(name, name) not in new]

    @property
    def ranks(self) -> list[tuple[str, int | None, int | None]]:
        old, new = ({e.detector: e.rank for e in run.ranking} for run in (self.old, self.new))
        return [(b.name, old.get(a.name), new.get(b.name)) for a, b in self.detectors]

    @cached_property
    def comparability(self) -> Comparability:
        return check_comparability([build_evaluation(self.new), build_evaluation(self.old)])

    @cached_property
    def conditions(self) -> dict[str, str]:
        """From new condition names to old."""
        return dict(zip(*self.comparability.conditions, strict=True))

    @cached_property
    def attacks(self) -> dict[str, AttackRecord]:
        """From the name of an old attack to the new one with the same definition."""
        old, new = self.old.record.suite.attacks, self.new.record.suite.attacks
        return {a.name: b for a in old for b in new if a.chain == b.chain}

    @cached_property
    def matrices(self) -> tuple[ScoreMatrix, ScoreMatrix]:
        hashes = self.comparability.images[0]["sha256"]
        return self.old.matrix.select_images(hashes), self.new.matrix.select_images(hashes)

    @property
    def comparable_detectors(self) -> list[DetectorPair]:
        is_fake = self.matrices[1].resampler.is_fake
        return self.detectors if self.conditions and is_fake.any() and not is_fake.all() else []

    def compute_changes(self, pair: DetectorPair, metrics: Collection[str]) -> Iterator[Change]:
        name, matrix, masks = pair.new.name, self.matrices[1], self._split_generated_images(pair)
        for is_seen, mask in masks.items():
            cells = self.get_cells(pair, generated=mask)
            for condition, old, new in zip(self.conditions, *cells, strict=True):
                values = compute_auc_change([old], [new], matrix.resampler)
                yield Change(name, "auc", condition, *values, is_on_seen_lineages=is_seen)
        yield from (c for c in self._compute_rate_changes(pair, masks) if c.metric in metrics)
        if "tpr" in metrics:
            yield from self._compute_tpr_changes(pair, masks[False])
        for subset in build_common_slices(matrix.images) if "lineage" in metrics else ():
            kind, _, lineage = subset.name.partition(":")
            if kind == "lineage":
                cells = self.get_cells(pair, subset.real_mask, subset.fake_mask)
                yield Change(name, kind, lineage, *compute_auc_change(*cells, matrix.resampler))

    def get_cells(
        self, pair: DetectorPair, real: BoolArray | None = None, generated: BoolArray | None = None
    ) -> tuple[Sequence[EvaluationSet], Sequence[EvaluationSet]]:
        """The old and the new scores under each shared condition, by default on all images."""
        old, new = self.matrices
        real = ~new.resampler.is_fake if real is None else real
        generated = new.resampler.is_fake if generated is None else generated
        return (
            [
                EvaluationSet(old.cells[pair.old.name, c], real, generated)
                for c in self.conditions.values()
            ],
            [EvaluationSet(new.cells[pair.new.name, c], real, generated) for c in self.conditions],
        )

    def _split_generated_images(self, pair: DetectorPair) -> dict[bool, BoolArray]:
        """By whether either version trained on their lineage: a gain there could hide a loss."""
        is_fake = self.matrices[1].resampler.is_fake
        is_seen = np.zeros(len(is_fake), bool)
        for detector, matrix in zip(pair, self.matrices, strict=True):
            is_seen |= is_in(matrix.images["lineage"], detector.seen_lineages) & is_fake
        if is_seen.any() and (is_fake & ~is_seen).any():
            return {False: is_fake & ~is_seen, True: is_seen}
        return {False: is_fake}

    def _compute_rate_changes(
        self, pair: DetectorPair, masks: Mapping[bool, BoolArray]
    ) -> Iterator[Change]:
        if pair.old.threshold is None or pair.new.threshold is None:
            return
        name, resampler = pair.new.name, self.matrices[1].resampler
        noise = self._build_threshold_noise(pair, pair.old.threshold, pair.new.threshold)
        real_mask = ~resampler.is_fake
        for condition, goal, scores, new_scores in self._iter_score_pairs(pair):
            decisions = scores > pair.old.threshold, new_scores > pair.new.threshold
            for is_seen, mask in masks.items() if goal != "accuse" else ():
                tpr = RateChange.from_decisions(scores, decisions, mask, resampler, noise)
                yield Change(name, "recall", condition, tpr.old, tpr.new, tpr.gain, 0, tpr, is_seen)
            if goal == "evade":
                continue
            tnr = RateChange.from_decisions(scores, decisions, real_mask, resampler, noise)
            old_fpr, new_fpr = (float(is_positive[real_mask].mean()) for is_positive in decisions)
            increase = replace(tnr.gain, value=new_fpr - old_fpr)
            yield Change(name, "fpr", condition, old_fpr, new_fpr, increase, rates=tnr)

    def _iter_score_pairs(
        self, pair: DetectorPair
    ) -> Iterator[tuple[str, str | None, FloatArray, FloatArray]]:
        """Each shared condition or attack, its goal, and its old and new scores."""
        for condition, old, new in zip(self.conditions, *self.get_cells(pair), strict=True):
            yield condition, None, old.outputs.scores, new.outputs.scores
        for old_name, attack in self.attacks.items():
            before = self.old.attacks.results.get((pair.old.name, old_name))
            after = self.new.attacks.results.get((pair.new.name, attack.name))
            if before and after:
                hashes = self.matrices[1].images["sha256"]
                old_indices, new_indices = (
                    np.asarray(pc.index_in(hashes, run.matrix.images["sha256"]))
                    for run in (self.old, self.new)
                )
                yield (
                    attack.name,
                    attack.goal,
                    before.scores[old_indices],
                    after.scores[new_indices],
                )

    def _build_threshold_noise(
        self, pair: DetectorPair, old_threshold: float, new_threshold: float
    ) -> ThresholdNoise | None:
        """None where sampling the validation set cannot explain the difference in thresholds."""
        old_size, new_size = pair.old.threshold_reals, pair.new.threshold_reals
        target = pair.old.target_fpr or pair.new.target_fpr
        if old_threshold == new_threshold or not (old_size or new_size) or target is None:
            return None
        old, new = (np.array([c.outputs.scores for c in cells]) for cells in self.get_cells(pair))
        targets = target, pair.new.target_fpr or target
        if (
            not np.any(new > new_threshold)
            or len({count_scores_above_threshold(new_size or old_size, t) for t in targets}) > 1
            or (are_scores_close(old, new) and self._has_same_validation_images(pair))
        ):
            return None
        if new_size:
            # A validation set too small for the target must not widen the null distribution.
            new_size = max(new_size, min(old_size, round(1 / target)))
        matrix, suite = self.matrices[0], self.old.record.suite
        keys = [(pair.old.name, name) for name in suite.threshold_conditions]
        keys = [k for k in keys if k in matrix.cells] or [(pair.old.name, suite.conditions[0].name)]
        scores = np.concatenate(
            [matrix.cells[key].scores[~matrix.resampler.is_fake] for key in keys]
        )
        return ThresholdNoise.from_scores(scores, old_threshold, target, (old_size, new_size))

    def _has_same_validation_images(self, pair: DetectorPair) -> bool:
        if pair.old.is_saved_model or pair.new.is_saved_model:
            return False
        if all(hashes := [_read_validation_hashes(run) for run in (self.old, self.new)]):
            return hashes[0] == hashes[1]
        # A detector that sets its own threshold stores no validation scores.
        is_same_data = self.old.record.data.fingerprint == self.new.record.data.fingerprint
        return is_same_data and pair.new.threshold_from == "detector"

    def _compute_tpr_changes(self, pair: DetectorPair, generated: BoolArray) -> Iterator[Change]:
        resampler = self.matrices[1].resampler
        # The bootstrap is slow, so reuse the leaderboards' where both drew the same resamples.
        if all(
            run.matrix.seed == resampler.seed
            and np.array_equal(run.matrix.resampler.unit, resampler.unit)
            and np.array_equal(run.board.subset.slice.fake_mask, generated)
            for run in (self.old, self.new)
        ):
            old = [self.old.board.ranked[pair.old.name][c] for c in self.conditions.values()]
            new = [self.new.board.ranked[pair.new.name][c] for c in self.conditions]
        else:
            old_cells, new_cells = self.get_cells(pair, generated=generated)
            metrics = estimate_metrics([*old_cells, *new_cells], resampler)
            old, new = [*metrics[: len(old_cells)]], [*metrics[len(old_cells) :]]
        for condition, *cells in zip(self.conditions, old, new, strict=True):
            before, after = (cell["tpr_at_1_fpr"] for cell in cells)
            error = max(float(np.nanstd(before.replicates)), 1 / before.units)
            values = before.value, after.value, after.subtract(before), error
            yield Change(pair.new.name, "tpr", condition, *values)
