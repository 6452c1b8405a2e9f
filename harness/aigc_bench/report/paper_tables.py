"""`report --table`: the tables of one run that papers print."""

from collections.abc import Callable

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.curves import FPR_TARGETS, iter_threshold_metrics
from aigc_bench.io.errors import InputError, format_unknown_choice
from aigc_bench.report import labels, tables
from aigc_bench.report.cost_table import build_cost_table
from aigc_bench.report.document import Table, format_metric, format_percent, join_sentences
from aigc_bench.report.exports import build_leaderboard_row, build_ranking_row
from aigc_bench.report.generator_tables import build_generator_tables, build_method_table
from aigc_bench.report.labels import format_label
from aigc_bench.report.paper_export import PaperTable, render_paper_table

CROSS_GENERATOR = "cross-generator"


def export_table(run: AnalyzedRun, name: str, format: str, condition: str) -> str:
    if name == CROSS_GENERATOR:
        raise InputError(
            f"--table {name} needs the directory of `run --train-on-each`, but {run.folder} is "
            "a single run."
        )
    if name not in TABLES:
        raise InputError(f"--table: {format_unknown_choice('table', name, TABLES)}")
    if not (run.ranking if name == "ranking" else run.ranked_names):
        raise InputError(
            f"--table {name}: this run ranks no detector, which requires scores for every image "
            "and both classes in test. `report --details` shows what it has."
        )
    return render_paper_table(TABLES[name](run, condition), format, [run])


def _build_ranking_table(run: AnalyzedRun, condition: str) -> PaperTable:
    caption = join_sentences(
        "Detectors ranked by AUC.",
        labels.describe_subset(run),
        labels.describe_inputs(run),
        tables.explain_ranking(run, run.ranking),
        tables.explain_lineage_range(run),
    )
    csv_rows = [build_ranking_row(run, entry) for entry in run.ranking]
    return PaperTable([(tables.build_ranking_table(run), caption)], csv_rows)


def _build_condition_table(run: AnalyzedRun, condition: str) -> PaperTable:
    names, entries = run.ranked_names, run.ranked_detectors
    rows = [
        [key, *(format_metric(run.board.ranked[name][key]["auc"].value) for name in names)]
        for key in run.condition_names
    ]
    if "mean_auc" in entries[0].metrics:
        rows.append(["mean of degraded", *(format_metric(e.ranking_auc.value) for e in entries)])
    columns = ["detector", "condition", "slice", "n_real", "n_fake", "auc", "auc_low", "auc_high"]
    columns += ["ap_balanced", "tpr_at_1_fpr", "deployed_tpr", "deployed_fpr"]
    ranked = (e for e in run.board.entries.values() if e.is_ranked and e.detector in names)
    csv_rows = [{key: row[key] for key in columns} for row in map(build_leaderboard_row, ranked)]
    caption = join_sentences(
        "AUC under each condition.",
        labels.describe_subset(run),
        labels.describe_inputs(run),
        labels.explain_marks(run, names),
    )
    headers = ["condition", *(format_label(run, name) for name in names)]
    return PaperTable([(Table(headers, rows), caption)], csv_rows)


def _build_threshold_table(run: AnalyzedRun, condition: str) -> PaperTable:
    part, rows, csv_rows = run.board.subset.slice, [], []
    for name in run.ranked_names:
        for index, result in enumerate(iter_threshold_metrics(run, name, condition)):
            target, threshold, *rates = result
            keys = {"detector": name, "condition": condition, "slice": part.name}
            csv_rows.append(keys | result._asdict() | {"target": target or "deployed"})
            label = name if index else format_label(run, name)
            cells = [format_percent(target) if target else "fixed", f"{threshold:#.4g}"]
            rows.append([label, *cells, *(f"{100 * rate:.1f}" for rate in rates)])
    if not rows:
        raise InputError(f"--table thresholds needs 10 real test images, got {part.counts[0]}.")
    omitted = [format_percent(t) for t in FPR_TARGETS if all(r["target"] != t for r in csv_rows)]
    caption = join_sentences(
        f"TPR against FPR, in percent, under the condition {condition}.",
        "Each target's threshold is set on these real test images, which is optimistic; the fixed "
        "one was set beforehand. Worst is over all conditions, at the same threshold.",
        f"There are too few real images for a target of {omitted[-1]} or less." if omitted else "",
        labels.describe_subset(run),
        labels.explain_marks(run, run.ranked_names),
    )
    headers = ["detector", "target", "threshold", "FPR", "TPR", "worst\nFPR", "worst\nTPR"]
    return PaperTable([(Table(headers, rows, labels=2), caption)], csv_rows)


TABLES: dict[str, Callable[[AnalyzedRun, str], PaperTable]] = {
    "ranking": _build_ranking_table,
    "methods": lambda run, condition: build_method_table([run], condition),
    "generators": build_generator_tables,
    "conditions": _build_condition_table,
    "thresholds": _build_threshold_table,
    "cost": build_cost_table,
}
