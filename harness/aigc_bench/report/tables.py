"""The leaderboard's tables, each with the sentences that explain it."""

from collections.abc import Mapping, Sequence

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.operating_point import UnrankedEntry
from aigc_bench.analysis.ranking import RankingEntry
from aigc_bench.analysis.slices import EXCLUDED_SLICE, is_training_unknown
from aigc_bench.data.names import FAKE, REAL
from aigc_bench.report import labels
from aigc_bench.report.data_record import count_images
from aigc_bench.report.document import (
    INTERVAL_NOTE,
    Block,
    Heading,
    Table,
    format_metric,
    format_percent,
    format_with_bounds,
    format_with_interval,
    join_sentences,
)
from aigc_bench.report.labels import format_label
from aigc_bench.suite.model import CLEAN

AP_NOTE = "AP is average precision, with {} as the positive class and equal class weights."
IMPACT_MARKS = {
    "gain": "+",
    "moderate loss": "!",
    "severe loss": "!!",
    "too few images to tell": "?",
}
_TPR_CAVEATS = {
    "unresolved": "With under 100 independent real images, that allows no false positive at all.",
    "rough": "With under 1,000 independent real images, fewer than ten of them set the threshold.",
}


def build_ranking_section(run: AnalyzedRun) -> list[Block]:
    if not run.ranking:
        return []
    names, aucs = [entry.detector for entry in run.ranking], build_ranking_table(run)
    condition, rows = run.condition_names[0], []
    for row, name in zip(aucs.rows, names, strict=True):
        ap = run.board.get_ranked_entry(name, condition).metrics["ap_balanced"]
        rows.append([*row, format_metric(ap.value), *_format_rates(run, name)])
    return [
        Heading("Ranking"),
        join_sentences(labels.describe_subset(run), labels.describe_inputs(run)),
        Table([*aucs.headers, "AP", "TPR", "FPR"], rows, labels=2),
        f"{explain_ranking(run, run.ranking)} {explain_lineage_range(run)} Intervals hold for the "
        "generators tested; that range indicates how new ones may differ.",
        join_sentences(
            f"AP, TPR and FPR are under the condition {condition}.",
            AP_NOTE.format("generated"),
            labels.explain_thresholds(run, names),
        ),
        *_build_excluded_section(run),
    ]


def build_ranking_table(run: AnalyzedRun) -> Table:
    table, rows = _build_aggregate_table(run, "auc", "AUC"), []
    for entry, row in zip(run.ranking, table.rows, strict=True):
        aucs = entry.by_lineage.values()
        auc_range = f"{min(aucs):.2f}-{max(aucs):.2f}" if len(aucs) > 1 else "-"
        rows.append([_format_rank(entry), *row, auc_range])
    return Table(["#", *table.headers, "range over\nlineages"], rows, labels=2)


def build_short_ranking(run: AnalyzedRun, max_detectors: int) -> list[Block]:
    """One line for each of the best detectors and each control."""
    if not run.ranking:
        return []
    entries = [*run.ranked_detectors[:max_detectors], *(e for e in run.ranking if e.is_control)]
    names, has_mean = [entry.detector for entry in entries], "mean_auc" in entries[0].metrics
    rows = [
        [
            _format_rank(entry),
            format_label(run, entry.detector, " "),
            "{:.3f} ({:.2f}-{:.2f})".format(entry.ranking_auc.value, *entry.ranking_auc.interval),
            *([format_metric(entry.metrics["worst_auc"].value)] if has_mean else []),
            *_format_rates(run, entry.detector),
        ]
        for entry in entries
    ]
    aucs = ["mean AUC", "worst AUC"] if has_mean else ["clean AUC"]
    origins = {labels.describe_threshold(run, name) for name in run.ranked_names}
    caption = join_sentences(
        labels.describe_subset(run),
        labels.describe_inputs(run),
        explain_ranking(run, entries),
        f"TPR and FPR are under {run.condition_names[0]}." if has_mean else "",
        # The summary has already described one threshold.
        labels.explain_thresholds(run, names) if len(origins) > 1 else "",
    )
    return [Table(["#", "detector", *aucs, "TPR", "FPR"], rows, labels=2), caption]


def explain_ranking(run: AnalyzedRun, entries: Sequence[RankingEntry]) -> str:
    return join_sentences(
        "AUC is how often a generated image outscores a real one (0.5 is chance), with its 95% "
        "confidence interval in brackets.",
        "Mean is over degraded conditions, worst over all." * ("mean_auc" in entries[0].metrics),
        "= marks a tie." if any(entry.tied for entry in entries) else "",
        labels.explain_marks(run, (entry.detector for entry in entries)),
    )


def describe_ranking_auc(run: AnalyzedRun) -> str:
    is_mean = "mean_auc" in run.ranking[0].metrics
    return "mean AUC over the degraded conditions" if is_mean else "AUC on clean images"


def explain_lineage_range(run: AnalyzedRun) -> str:
    metric = describe_ranking_auc(run)
    return f"The range over lineages is from the lowest to the highest lineage's {metric}."


def build_unranked_section(
    run: AnalyzedRun, conditions: Sequence[str], max_detectors: int | None = None
) -> list[Block]:
    if not (entries := run.unranked[:max_detectors]):
        return []
    rows = [
        [
            format_label(run, entry.detector),
            condition,
            *_format_scored_counts(run, entry),
            format_with_bounds(*entry.aucs[condition]) if entry.aucs else "-",
            *_format_rates(run, entry.detector, condition),
        ]
        for entry in entries
        for condition in conditions
    ]
    headers = ["detector", "condition", "real\nscored", "generated\nscored", "AUC", "TPR", "FPR"]
    names = [entry.detector for entry in entries]
    return [
        Heading("Not ranked: metrics on the images that each detector scored"),
        Table(headers, rows, labels=2),
        join_sentences(
            INTERVAL_NOTE,
            "" if all(e.aucs for e in entries) else "AUC needs both real and generated images.",
            labels.explain_marks(run, names),
            labels.explain_thresholds(run, names),
        ),
    ]


def describe_partial_entry(run: AnalyzedRun, entry: UnrankedEntry) -> str:
    first, (real, fake) = run.condition_names[0], _format_scored_counts(run, entry)
    auc = f", with a {first} AUC of {entry.aucs[first].value:.3f}" if entry.aucs else ""
    label = format_label(run, entry.detector, " ")
    return f"{label} scored {real} real and {fake} generated images{auc}."


def build_threshold_sections(run: AnalyzedRun) -> list[Block]:
    if not run.ranking:
        return []
    entry = run.board.get_ranked_entry(run.ranking[0].detector, run.condition_names[0])
    return [
        *_build_fixed_threshold_section(run),
        Heading("TPR@1%FPR"),
        join_sentences(
            "This is the TPR if a new threshold for each condition flags at most 1% of the real "
            "test images.",
            _TPR_CAVEATS.get(entry.tpr_resolution or "", ""),
        ),
        _build_aggregate_table(run, "tpr_at_1_fpr", "TPR"),
        INTERVAL_NOTE,
        *_build_calibration_section(run),
    ]


def build_condition_section(run: AnalyzedRun, metric: str) -> list[Block]:
    """`auc` or `tpr_at_1_fpr` under each condition, with its change from clean."""

    def format_cell(detector: str, condition: str) -> str:
        entry = run.board.get_ranked_entry(detector, condition)
        text = format_metric(value := entry.metrics[metric].value)
        if condition != CLEAN and (clean := run.board.ranked[detector].get(CLEAN)):
            text += f" ({value - clean[metric].value:+z.3f})"
        impact = IMPACT_MARKS.get(entry.impact or "", "") if metric == "auc" else ""
        return f"{text} {impact}{'*' if entry.is_unseen_severity else ''}".strip()

    names, conditions = run.ranked_names, run.condition_names
    if len(conditions) < 2 or not names:
        return []
    rows = [
        [condition, *(format_cell(name, condition) for name in names)] for condition in conditions
    ]
    legend = ["In brackets is the change from clean."] if CLEAN in conditions else []
    if legend and metric == "auc":
        marks = ", ".join(f"{mark} {impact}" for impact, mark in IMPACT_MARKS.items())
        legend.append(f"Marks: {marks}. With none of these, the AUC is stable.")
    if any(run.record.row(name).unseen_severities for name in names):
        legend.append("* is a severity that the detector never saw in training.")
    return [
        Heading(f"{'AUC' if metric == 'auc' else 'TPR@1%FPR'} by condition"),
        Table(["condition", *(format_label(run, n) for n in names)], rows, aligned_left=True),
        join_sentences(*legend) or "There is no clean condition to compare with.",
    ]


def build_model_card_section(run: AnalyzedRun) -> list[Block]:
    rows = [
        [
            format_label(run, detector.name),
            card.paper,
            card.terms,
            "not known" if card.trained_on is None else ", ".join(card.trained_on) or "nothing",
            "not checked" if card.verified == "unverified" else card.verified,
        ]
        for detector in run.record.rows
        if (card := detector.card)
    ]
    headers = ["detector", "paper", "licence", "trained on", "equals the authors'\ncode with"]
    return [Heading("Published detectors"), Table(headers, rows, labels=5)] if rows else []


def _format_rank(entry: RankingEntry) -> str:
    return f"{entry.rank or '-'}{'=' if entry.tied else ''}"


def _format_scored_counts(run: AnalyzedRun, entry: UnrankedEntry) -> list[str]:
    totals = (count_images(run.record.data, "test", label) for label in (REAL, FAKE))
    pairs = zip(entry.scored.counts, totals, strict=True)
    return [f"{count:,} of {total:,}" if total else "-" for count, total in pairs]


def _format_rates(run: AnalyzedRun, detector: str, condition: str | None = None) -> list[str]:
    """TPR and FPR: with intervals under `condition`, or else without under the first one."""
    point, key = run.operating_points.get(detector), condition or run.condition_names[0]
    template = "{}\n({}-{})" if condition else "{}"
    rates = (point.tpr.get(key), point.fpr.get(key)) if point else (None, None)
    return [template.format(*map(format_percent, rate)) if rate else "-" for rate in rates]


def _build_excluded_section(run: AnalyzedRun) -> list[Block]:
    subset, condition = run.board.subset, run.condition_names[0]
    if not subset.excluded:
        return []
    rows = [
        [
            format_label(run, name),
            "not known"
            if is_training_unknown(run.record.row(name))
            else format_percent(subset.seen_fractions.get(name, 0)),
            format_with_bounds(*run.board.entries[name, condition, EXCLUDED_SLICE].metrics["auc"]),
        ]
        for name in (entry.detector for entry in run.ranking)
    ]
    return [
        Heading(f"The {subset.excluded.counts[1]:,} generated images excluded from the ranking"),
        Table(["detector", "seen, of all\ngenerated images", f"{condition} AUC"], rows),
        f"The AUC is of these images against all real ones. {INTERVAL_NOTE}",
    ]


def _build_aggregate_table(run: AnalyzedRun, metric: str, title: str) -> Table:
    kinds = ("clean", "mean", "worst")
    return _build_metric_table(run, {f"{kind} {title}": f"{kind}_{metric}" for kind in kinds})


def _build_metric_table(run: AnalyzedRun, columns: Mapping[str, str]) -> Table:
    """`columns` maps headers to metrics. Empty rows and columns are omitted."""
    columns = {
        h: name for h, name in columns.items() if any(name in e.metrics for e in run.ranking)
    }
    rows = [
        [format_label(run, entry.detector), *map(format_with_interval, estimates)]
        for entry in run.ranking
        if any(estimates := [entry.metrics.get(name) for name in columns.values()])
    ]
    return Table(["detector", *columns], rows)


def _build_fixed_threshold_section(run: AnalyzedRun) -> list[Block]:
    names = [e.detector for e in run.ranking if run.record.row(e.detector).threshold is not None]
    if not names:
        return []
    columns = {
        f"{kind} {rate.upper()}": f"{kind}_deployed_{rate}"
        for rate in ("fpr", "tpr")
        for kind in ("clean", "worst")
    }
    rows = []
    for name in names:
        entries = (run.board.get_ranked_entry(name, c) for c in run.condition_names)
        worst = max(entries, key=lambda entry: entry.metrics["deployed_fpr"].value)
        precision = worst.metrics.get("precision")
        text = format_with_bounds(*precision, max_width=0.999) if precision else "no alerts"
        false_alerts = f"{worst.metrics['false_flags_per_10000'].value:,.0f}"
        rows.append([format_label(run, name), worst.condition, text, false_alerts])
    headers = ["detector", "highest FPR\nunder", "precision", "false alerts\nper 10,000"]
    return [
        Heading("At a fixed threshold for all conditions"),
        join_sentences(
            "A score over the threshold is flagged.", labels.explain_thresholds(run, names)
        ),
        _build_metric_table(run, columns),
        f"If {format_percent(run.record.suite.prevalence)} of images are generated:",
        Table(headers, rows, labels=2),
        f"Worst is over all conditions. {INTERVAL_NOTE}",
    ]


def _build_calibration_section(run: AnalyzedRun) -> list[Block]:
    calibration = {
        f"{kind} {title}": f"{kind}_{title.lower()}"
        for title in ("ECE", "Brier")
        for kind in ("clean", "drift")
    }
    verdicts = {
        f"{kind}\n{metric.replace('_', ' ')}": f"{kind}_{metric}"
        for kind in ("clean", "mean")
        for metric in ("review_rate", "decided_error_rate")
    }
    blocks: list[Block] = []
    if (table := _build_metric_table(run, calibration)).rows:
        blocks += [
            "ECE is the mean gap between predicted probability and observed frequency, and Brier "
            "the mean squared error. Lower is better. Drift is the range over conditions.",
            table,
        ]
    if (table := _build_metric_table(run, verdicts)).rows:
        blocks += ["The review rate is the fraction sent to a person. The rest are decided.", table]
    return [Heading("Calibration and verdicts"), *blocks, INTERVAL_NOTE] if blocks else []
