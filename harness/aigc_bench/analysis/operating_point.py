"""A detector's TPR and FPR at one threshold that is fixed for all conditions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from aigc_bench.analysis.score_matrix import ScoreMatrix
from aigc_bench.analysis.slices import Slice
from aigc_bench.runs.records.detector import DetectorRecord
from aigc_bench.runs.records.run import SuiteRecord
from aigc_bench.stats.decisions import Outputs
from aigc_bench.stats.estimate import Metric
from aigc_bench.stats.metrics import EvaluationSet, estimate_auc, estimate_precision, estimate_rate
from aigc_bench.stats.resampling import Resampler
from aigc_bench.stats.roc import BoolArray, compute_empirical_threshold


@dataclass(frozen=True)
class OperatingPoint:
    """The mappings are by condition. A class with no images has an empty mapping of rates."""

    origin: Literal["deployed", "half", "test"]
    """The detector's threshold, or else probability 0.5, or else one set on the test images."""
    target_fpr: float
    flagged: Mapping[str, BoolArray]
    tpr: Mapping[str, Metric]
    fpr: Mapping[str, Metric]
    over_target_condition: str | None
    """The condition with the highest FPR, if that is significantly over `target_fpr`."""
    precision: Metric | None
    """At the suite's prevalence and under the first condition, as is `alerts_per_10000`."""
    alerts_per_10000: float | None


@dataclass(frozen=True)
class UnrankedEntry:
    """A detector's metrics on the test images that it scored under every condition."""

    detector: str
    scored: Slice
    aucs: Mapping[str, Metric]
    """By condition. Empty without both classes."""


def compute_operating_point(
    outputs: Mapping[str, Outputs],
    part: Slice,
    resampler: Resampler,
    detector: DetectorRecord,
    suite: SuiteRecord,
) -> OperatingPoint | None:
    """`outputs` is by condition. The first one sets the threshold if the detector has none."""
    first, target = next(iter(outputs)), detector.target_fpr or suite.target_fpr
    flagged = {c: flags for c in outputs if (flags := outputs[c].compute_flags()) is not None}
    has_threshold = len(flagged) == len(outputs)
    class_count = int(part.real_mask.any()) + int(part.fake_mask.any())
    if class_count < (1 if has_threshold else 2):
        return None
    if not has_threshold:
        threshold = compute_empirical_threshold(outputs[first].scores[part.real_mask], target)
        flagged = {condition: outputs[condition].scores > threshold for condition in outputs}
    tpr, fpr = (
        {c: estimate_rate(flags, mask, resampler) for c, flags in flagged.items() if mask.any()}
        for mask in (part.fake_mask, part.real_mask)
    )
    over_target = precision = alerts = None
    if fpr and has_threshold:
        worst, units = max(fpr, key=lambda c: fpr[c].value), resampler.count_units(part.real_mask)
        # One-sided, with a Bonferroni correction for the number of conditions.
        if _compute_binomial_tail(fpr[worst].value, units, target) < 0.025 / len(fpr):
            over_target = worst
    if tpr and fpr:
        prevalence = suite.prevalence
        precision = estimate_precision(fpr[first], tpr[first], prevalence)
        alerts = 10_000 * (prevalence * tpr[first].value + (1 - prevalence) * fpr[first].value)
    origin: Literal["deployed", "half"] = "half" if detector.threshold is None else "deployed"
    rates = flagged, tpr, fpr, over_target, precision, alerts
    return OperatingPoint(origin if has_threshold else "test", target, *rates)


def build_unranked_entries(matrix: ScoreMatrix) -> list[UnrankedEntry]:
    """The partial detectors, or all detectors if the test set has one class."""
    is_fake, entries = matrix.resampler.is_fake, []
    has_both_classes = is_fake.any() and not is_fake.all()
    source = matrix.partial if has_both_classes else {**matrix.cells, **matrix.partial}
    for name in dict.fromkeys(detector for detector, _ in source):
        outputs = {condition: cell for (key, condition), cell in source.items() if key == name}
        is_scored = np.isfinite(np.stack([cell.scores for cell in outputs.values()])).all(axis=0)
        scored, aucs = Slice(name, is_scored & ~is_fake, is_scored & is_fake), {}
        for condition in outputs if scored.real_mask.any() and scored.fake_mask.any() else ():
            cell = EvaluationSet(outputs[condition], scored.real_mask, scored.fake_mask)
            aucs[condition] = estimate_auc(cell, cell.build_roc(), matrix.resampler)
        entries.append(UnrankedEntry(name, scored, aucs))
    return entries


def _compute_binomial_tail(rate: float, trial_count: int, probability: float) -> float:
    """The exact p-value of `rate` or more. Wilson's bound is too liberal at one or two events."""
    from scipy.special import betainc

    events = rate * trial_count
    return float(betainc(events, trial_count - events + 1, probability)) if events else 1.0
