"""Turns a detector's assessment into a saved model's verdict and probability."""

from dataclasses import replace

import pyarrow as pa

from aigc_bench.engine.results import DetectorResult, Threshold
from aigc_bench.plugins.detector import Assessment
from aigc_bench.runs.records.model import DecisionRule
from aigc_bench.suite.model import DetectorConfig


def get_decision_rule(config: DetectorConfig) -> DecisionRule | None:
    return config.model.record.decision if config.model else None


def apply_threshold(
    assessment: Assessment, threshold: Threshold, rule: DecisionRule | None
) -> Assessment:
    """Returns the assessment with a verdict."""
    score, probability, eqi, verdict = assessment
    if rule is None:
        return assessment._replace(verdict=threshold.decide_verdict(score, verdict))
    if rule.logistic:
        from scipy.special import expit

        slope, intercept = rule.logistic
        probability = float(expit(slope * score + intercept))
    if score > threshold.value:
        return Assessment(score, probability, eqi, "flag")
    is_clear = verdict in (None, "clear")
    if rule.review_above is not None:
        is_clear = score <= rule.review_above
    return Assessment(score, probability, eqi, "clear" if is_clear else "review")


def apply_decision_rule(result: DetectorResult) -> DetectorResult:
    """Gives a run the verdicts of `detect`. The cache keeps the detector's own."""
    threshold, rule = result.resolved.threshold, get_decision_rule(result.resolved.config)
    if threshold is None or rule is None:
        return result
    return replace(result, scores=[_apply_rule_to_table(t, threshold, rule) for t in result.scores])


def read_assessments(scores: pa.Table) -> list[Assessment]:
    return list(map(Assessment, *(scores[name].to_pylist() for name in Assessment._fields)))


def _apply_rule_to_table(table: pa.Table, threshold: Threshold, rule: DecisionRule) -> pa.Table:
    rows = read_assessments(table)
    decided = [row if row.score is None else apply_threshold(row, threshold, rule) for row in rows]
    for name in ("probability", "verdict"):
        column = pa.array([getattr(row, name) for row in decided], table[name].type)
        table = table.set_column(table.column_names.index(name), name, column)
    return table
