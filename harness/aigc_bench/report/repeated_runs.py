"""The tables of a run per seed, or of a run per held-out lineage."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.repeated_runs import MetricSpread, average_folds
from aigc_bench.report import labels
from aigc_bench.report.document import (
    INTERVAL_NOTE,
    Table,
    format_metric,
    format_with_interval,
    join_sentences,
)
from aigc_bench.report.exports import Row
from aigc_bench.report.paper_export import BOLD_NOTE, PaperTable, mark_best

_HEADERS = {
    "clean_auc": "clean\nAUC",
    "mean_auc": "degraded\nAUC",
    "worst_auc": "worst\nAUC",
    "clean_deployed_tpr": "clean\nTPR",
    "clean_deployed_fpr": "clean\nFPR",
}


def describe_seeds(seeds: Sequence[int], has_new_splits: bool) -> str:
    return (
        f"Values are the mean ± standard deviation over the seeds {', '.join(map(str, seeds))}, "
        "which vary the training and the noise"
        f"{', the split and the sample' if has_new_splits else ' on one split and sample'}. A "
        "detector that failed with any seed has no mean, and no effect on the others' metrics."
    )


def build_seed_ranking(
    runs: Sequence[AnalyzedRun], spreads: Sequence[MetricSpread], note: str
) -> PaperTable:
    headers = {key: text for key, text in _HEADERS.items() if any(s.figure == key for s in spreads)}
    caption = f"Detectors ranked by AUC. TPR and FPR are at the fixed threshold. {note}"
    aucs = {s.detector: s.mean for m in ("clean_auc", "mean_auc") for s in spreads if s.figure == m}
    names = sorted(aucs, key=lambda name: (runs[0].record.row(name).is_control, -aucs[name]))
    table = _build_spread_table(spreads, names, headers)
    minimized = [index for index, text in enumerate(table.headers) if text.endswith("FPR")]
    return _finish_table(runs, table, caption, list(map(asdict, spreads)), minimized)


def build_seed_conditions(
    runs: Sequence[AnalyzedRun], spreads: Sequence[MetricSpread], note: str
) -> PaperTable:
    """The `figure` of each spread is a condition."""
    names = list(dict.fromkeys(spread.detector for spread in spreads))
    table = _build_spread_table(spreads, names, {c: c for c in runs[0].condition_names})
    csv_rows = [
        {"detector": s.detector, "condition": s.figure, "auc": s.mean, "auc_sd": s.sd}
        | {"seeds": s.seeds}
        for s in spreads
    ]
    return _finish_table(runs, table, f"AUC under each condition. {note}", csv_rows)


def build_fold_ranking(folds: Mapping[str, AnalyzedRun]) -> PaperTable:
    runs, rows, csv_rows = list(folds.values()), [], list[Row]()
    means, counts = average_folds(runs), [int(run.matrix.resampler.is_fake.sum()) for run in runs]
    records = sorted(runs[0].record.rows, key=lambda d: (d.is_control, -means.get(d.name, 0)))
    for name in (record.name for record in records):
        aucs = [next((e.ranking_auc for e in r.ranking if e.detector == name), None) for r in runs]
        rows.append([name, *map(format_with_interval, aucs), format_metric(means.get(name))])
        csv_rows += (
            {"detector": name, "held_out": lineage, "n_fake": count, "auc": auc.value}
            | dict(zip(("auc_low", "auc_high"), auc.interval, strict=True))
            for lineage, count, auc in zip(folds, counts, aucs, strict=True)
            if auc
        )
        if name in means:
            csv_rows.append({"detector": name, "held_out": "mean", "auc": means[name]})
    headers = (f"{lineage}\n({count:,})" for lineage, count in zip(folds, counts, strict=True))
    caption = join_sentences(
        "AUC on each held-out lineage, which is headed with its number of generated images.",
        "Each value is the mean over the degraded conditions (clean, if there are none).",
        INTERVAL_NOTE,
    )
    return _finish_table(runs, Table(["detector", *headers, "mean"], rows), caption, csv_rows)


def _build_spread_table(
    spreads: Sequence[MetricSpread], names: Sequence[str], headers: Mapping[str, str]
) -> Table:
    cells = {(s.detector, s.figure): f"{s.mean:.3f}\n± {s.sd:.3f}" for s in spreads}
    rows = [[name, *(cells.get((name, key), "-") for key in headers)] for name in names]
    return Table(["detector", *headers.values()], rows)


def _finish_table(
    runs: Sequence[AnalyzedRun],
    table: Table,
    caption: str,
    csv_rows: Sequence[Row],
    minimized_columns: Sequence[int] = (),
) -> PaperTable:
    """Adds each detector's marks from any run, and the bold values, which are never a control's."""
    names = [row[0] for row in table.rows]
    marks = {name: labels.list_series_marks(runs, name) for name in names}
    rows = [[labels.append_marks(name, marks[name]), *cells] for name, *cells in table.rows]
    table = mark_best(
        Table(table.headers, rows),
        minimized_columns,
        lambda index, _: not runs[0].record.row(names[index]).is_control,
    )
    caption = join_sentences(
        caption,
        BOLD_NOTE * (len(names) > 1),
        labels.describe_inputs(runs[0]),
        labels.explain_mark_list(mark for name in names for mark in marks[name]),
    )
    return PaperTable([(table, caption)], csv_rows)
