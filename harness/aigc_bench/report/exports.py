"""Converts typed results to the documented CSV columns and JSON keys."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.leaderboard import LeaderboardEntry
from aigc_bench.analysis.ranking import RankingEntry
from aigc_bench.io.redaction import redact_document
from aigc_bench.report.document import escape_strings
from aigc_bench.report.labels import list_marks
from aigc_bench.stats.estimate import Estimate, Metric

Row = dict[str, Any]


def _with_bounds(*names: str) -> list[str]:
    return [name + suffix for name in names for suffix in ("", "_low", "_high")]


COLUMNS = (
    *("detector", "condition", "split", "slice", "n_real", "n_fake"),
    *_with_bounds("auc", "ap", "tpr_at_1_fpr", "tpr_at_0_1_fpr", "tpr_at_5_fpr", "auc_change"),
    *("impact", "ap_real_balanced", "tpr_resolution", "threshold"),
    *_with_bounds("deployed_fpr", "deployed_tpr"),
    *("precision", "false_flags_per_10000"),
    *_with_bounds("balanced_accuracy", "ece", "brier", "review_rate", "decided_error_rate"),
    *("unseen_severity", "reason", "ap_balanced", "precision_low", "precision_high", "ranked"),
    *_with_bounds("eer"),
)


def build_leaderboard_row(entry: LeaderboardEntry) -> Row:
    return dict.fromkeys(COLUMNS) | {
        "detector": entry.detector,
        "condition": entry.condition,
        "split": "test",
        "slice": entry.slice,
        "n_real": entry.real_count,
        "n_fake": entry.fake_count,
        "impact": entry.impact,
        "tpr_resolution": entry.tpr_resolution,
        "threshold": entry.threshold if entry.metrics else None,
        "unseen_severity": entry.is_unseen_severity,
        "reason": "; ".join(_list_reasons(entry)),
        "ranked": entry.is_ranked,
        **_flatten_metrics(entry.metrics),
    }


def build_ranking_row(run: AnalyzedRun, entry: RankingEntry) -> Row:
    return {
        "rank": entry.rank,
        "tied": entry.tied,
        "detector": entry.detector,
        **_flatten_metrics(entry.metrics),
        "lowest_lineage_auc": min(entry.by_lineage.values(), default=None),
        "highest_lineage_auc": max(entry.by_lineage.values(), default=None),
        "generator_mean_auc": entry.generator_mean,
        "ranked_on": run.board.subset.slice.name,
        "seen_share": run.board.subset.seen_fractions.get(entry.detector, 0.0),
        "marks": list_marks(run, entry.detector),
    }


def iter_unranked_rows(run: AnalyzedRun) -> Iterator[Row]:
    for entry in run.unranked:
        point = run.operating_points.get(entry.detector)
        for condition in run.condition_names:
            auc = entry.aucs.get(condition, (None, None, None))
            yield {
                "detector": entry.detector,
                "condition": condition,
                **dict(zip(("n_real", "n_fake"), entry.scored.counts, strict=True)),
                **dict(zip(_with_bounds("auc"), auc, strict=True)),
                "tpr": point.tpr[condition].value if point and point.tpr else None,
                "fpr": point.fpr[condition].value if point and point.fpr else None,
                "threshold_from": point.origin if point else None,
            }


def to_json(value: Any) -> str:
    return redact_document(json.dumps(escape_strings(value), indent=1)) + "\n"


def _flatten_metrics(metrics: Mapping[str, Metric | Estimate]) -> dict[str, float]:
    return {
        column: value
        for name, metric in metrics.items()
        for column, value in zip(_with_bounds(name), (metric.value, *metric.interval), strict=True)
        if not math.isnan(value)
    }


def _list_reasons(entry: LeaderboardEntry) -> list[str]:
    """Why metrics are undefined. These are stored values of the `reason` column."""
    metrics, has_auc, lacks_threshold = (
        entry.metrics,
        "auc" in entry.metrics,
        entry.threshold is None,
    )
    applies = {
        "AUC needs both real and fake images": not has_auc,
        "no threshold and no probabilities": not metrics,
        "flags above probability 0.5": metrics and not has_auc and lacks_threshold,
        "no val reals to set a threshold on": has_auc and lacks_threshold,
        "gives no probabilities": has_auc and "brier" not in metrics,
        "gives no verdicts": has_auc and "review_rate" not in metrics,
        "every image went to review": "review_rate" in metrics
        and metrics["review_rate"].value == 1,
    }
    return [reason for reason in applies if applies[reason]]
