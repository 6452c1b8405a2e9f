"""Each detector's errors under each attack, at the threshold that it has on clean images."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aigc_bench.analysis.score_matrix import Batches, Key, ScoreMatrix
from aigc_bench.analysis.slices import Slice
from aigc_bench.data.columns import is_equal, is_in
from aigc_bench.runs.records.attack import AttackRecord
from aigc_bench.runs.records.run import RunRecord
from aigc_bench.stats.decisions import Outputs
from aigc_bench.stats.estimate import Metric
from aigc_bench.stats.metrics import EvaluationSet, estimate_auc, estimate_rate
from aigc_bench.stats.roc import BoolArray, FloatArray, compute_empirical_threshold
from aigc_bench.suite.model import CLEAN


@dataclass(frozen=True)
class AttackResult:
    scores: FloatArray
    """For each test image, its worst score within the budget. The other class's are clean."""
    image_count: int
    clean_rate: Metric
    rate: Metric
    """The TPR if the goal is to evade, and the FPR if it is to accuse."""
    success: Metric | None
    """The fraction of correct decisions that became wrong. None if there were none."""
    auc: Metric | None
    """Against the other class's clean images, if any. It does not depend on the threshold."""
    psnr: float | None
    """In dB, from the mean squared error over all attacked images."""
    has_masked_gradients: bool
    """A score-only attack with no larger `epsilon` caused more errors."""


@dataclass(frozen=True)
class AttackAnalysis:
    """By detector and attack. Each pair, apart from the controls', is in exactly one mapping."""

    results: Mapping[Key, AttackResult]
    unevaluated: Mapping[Key, str]

    def select_success_rates(self, detector: str) -> dict[str, dict[str, Metric]]:
        """By attack. Empty if any is unknown, so that no bound on them is met by default."""
        rates = {key[1]: r.success for key, r in self.results.items() if key[0] == detector}
        if None in rates.values() or any(name == detector for name, _ in self.unevaluated):
            return {}
        return {attack: {"attack_success": rate} for attack, rate in rates.items() if rate}


class _Cell(NamedTuple):
    values: FloatArray
    squared_errors: FloatArray


def analyze_attacks(
    batches: Batches, matrix: ScoreMatrix, subset: Slice, record: RunRecord
) -> AttackAnalysis:
    results, unevaluated = dict[Key, AttackResult](), dict[Key, str]()
    rows = _read_rows(batches, record)
    for detector in (row for row in record.rows if not row.is_control):
        name, reason = detector.name, f"its status is '{detector.status}'."
        if detector.status == "ok":
            reason = "it has no threshold, and no real images to set one on."
            own_rows = rows.filter(is_equal(rows, "detector", name))
            for attack_name, result in _analyze_detector(name, own_rows, matrix, subset, record):
                results[name, attack_name] = result
        for attack in record.suite.attacks:
            if (name, attack.name) not in results:
                default = reason
                if detector.status == "ok" and not _get_class_mask(attack, subset).any():
                    default = "the test set has no images of that class."
                unevaluated[name, attack.name] = detector.unevaluated_attacks.get(
                    attack.name, default
                )
    return AttackAnalysis(results, unevaluated)


def _read_rows(batches: Batches, record: RunRecord) -> pa.Table:
    keys, values = ["detector", "condition", "sha256"], ["score", "probability", "mse"]
    schema = pa.schema(dict.fromkeys(keys, pa.string()) | dict.fromkeys(values, pa.float64()))
    names = [attack.name for attack in record.suite.attacks]
    parts = (pa.table(b.filter(is_in(b["condition"], names))) for b in batches(schema.names))
    return pa.concat_tables(
        [schema.empty_table(), *(parts if names else ())], promote_options="default"
    )


def _get_class_mask(attack: AttackRecord, subset: Slice) -> BoolArray:
    return subset.fake_mask if attack.goal == "evade" else subset.real_mask


def _analyze_detector(
    name: str, rows: pa.Table, matrix: ScoreMatrix, subset: Slice, record: RunRecord
) -> Iterator[tuple[str, AttackResult]]:
    if not len(rows):
        return
    # The same order of preference as for the operating point.
    outputs, column = matrix.cells[name, CLEAN], "score"
    clean, threshold = outputs.scores, outputs.threshold
    if threshold is None and outputs.probabilities is not None:
        clean, threshold, column = outputs.probabilities, 0.5, "probability"
    elif threshold is None:
        if not subset.real_mask.any():
            return
        threshold = compute_empirical_threshold(clean[subset.real_mask], record.suite.target_fpr)
    cells = {}
    for attack in record.suite.attacks:
        own_rows = rows.filter(is_equal(rows, "condition", attack.name))
        aligned = own_rows.take(pc.index_in(matrix.images["sha256"], own_rows["sha256"]))
        values, mask = np.asarray(aligned[column]), _get_class_mask(attack, subset)
        if mask.any() and np.isfinite(values[mask]).all():
            values = np.where(np.isnan(values), clean, values)
            cells[attack.name] = _Cell(values, np.asarray(aligned["mse"])[mask])
    attacks = [attack for attack in record.suite.attacks if attack.name in cells]

    def compute_worst(attack: AttackRecord) -> FloatArray:
        """A smaller perturbation is within the budget too, and so is none at all."""
        candidates = [cells[a.name].values for a in attacks if _is_within_budget(a, attack)]
        candidates += [clean] * (attack.epsilon is not None and len(attack.chain) == 1)
        return (np.min if attack.goal == "evade" else np.max)(candidates, axis=0)

    for attack in attacks:
        mask, is_evading = _get_class_mask(attack, subset), attack.goal == "evade"
        checks = [other for other in attacks if _is_check_of(other, attack)]
        candidates = list(map(compute_worst, [attack, *checks]))
        error_counts = [((values > threshold) != is_evading)[mask].sum() for values in candidates]
        worst = (np.min if is_evading else np.max)(candidates, axis=0)
        was_flagged, is_flagged = clean > threshold, worst > threshold
        was_correct = mask & (was_flagged == is_evading)
        success = None
        if was_correct.any():
            success = estimate_rate(is_flagged != is_evading, was_correct, matrix.resampler)
        yield (
            attack.name,
            AttackResult(
                worst,
                int(mask.sum()),
                estimate_rate(was_flagged, mask, matrix.resampler),
                estimate_rate(is_flagged, mask, matrix.resampler),
                success,
                _estimate_attacked_auc(worst, matrix, subset),
                _compute_psnr(float(cells[attack.name].squared_errors.mean())),
                has_masked_gradients=bool(max(error_counts) > error_counts[0]),
            ),
        )


def _estimate_attacked_auc(scores: FloatArray, matrix: ScoreMatrix, subset: Slice) -> Metric | None:
    if not all(subset.counts):
        return None
    cell = EvaluationSet(Outputs(scores), subset.real_mask, subset.fake_mask)
    return estimate_auc(cell, cell.build_roc(), matrix.resampler)


def _is_within_budget(other: AttackRecord, attack: AttackRecord) -> bool:
    return other.series == attack.series and (other.epsilon or 0) <= (attack.epsilon or 0)


def _is_check_of(other: AttackRecord, attack: AttackRecord) -> bool:
    """Whether `other` is a score-only attack that working gradients would match or beat."""
    return (
        (attack.is_direct and attack.needs_gradients)
        and (other.is_direct and not other.needs_gradients)
        and other.goal == attack.goal
        and (other.epsilon or 0) <= (attack.epsilon or 0)
    )


def _compute_psnr(mean_squared_error: float) -> float | None:
    if math.isnan(mean_squared_error):
        return None
    return 10 * math.log10(255**2 / mean_squared_error) if mean_squared_error else math.inf
