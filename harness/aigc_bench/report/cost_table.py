"""The paper table of each detector's size, FLOPs and time, beside its AUC."""

import numpy as np

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.ranking import RankingEntry
from aigc_bench.report import labels
from aigc_bench.report.document import INTERVAL_NOTE, Table, format_with_interval, join_sentences
from aigc_bench.report.exports import Row
from aigc_bench.report.paper_export import BOLD_NOTE, PaperTable, mark_best
from aigc_bench.report.tables import describe_ranking_auc

_HEADERS = ["detector", "parameters\n(millions)", "GFLOPs", "ms per\nimage", "AUC"]
_TIME_COLUMN = 3
_ALONE, _IN_RUN = "alone", "in the run"


def build_cost_table(run: AnalyzedRun, condition: str) -> PaperTable:
    csv_rows, rows = [_build_cost_row(run, entry) for entry in run.ranked_detectors], []
    for entry, row in zip(run.ranked_detectors, csv_rows, strict=True):
        rows.append(
            [
                labels.format_label(run, entry.detector),
                _format_quantity(row["parameters"] and row["parameters"] / 1e6),
                _format_quantity(row["gflops"]),
                _format_quantity(row["ms_per_image"]) + "‡" * (row["timed"] == _IN_RUN),
                format_with_interval(entry.ranking_auc),
            ]
        )
    devices = list(dict.fromkeys(row["device"] for row in csv_rows))

    def is_comparable(index: int, column: int) -> bool:
        return column != _TIME_COLUMN or (len(devices) == 1 and csv_rows[index]["timed"] == _ALONE)

    hardware = f"The device was {devices[0]}."
    if len(devices) > 1:
        pairs = ", ".join(f"{row['detector']} on {row['device']}" for row in csv_rows)
        hardware = f"The times are from different devices: {pairs}."
    caption = join_sentences(
        f"Cost for each image, beside the {describe_ranking_auc(run)}.",
        INTERVAL_NOTE,
        "FLOPs are those of matrix products, convolutions and attention, by torch's "
        "FlopCounterMode: a multiply-add counts as two. FLOPs and time are for one image of median "
        "size, scored alone, with the detector's preprocessing and without decoding.",
        hardware,
        "‡ was not measured alone: this is its mean over the run's batches, without any forward "
        "pass that an earlier detector shared." * any(r["timed"] == _IN_RUN for r in csv_rows),
        BOLD_NOTE * (len(rows) > 1),
        labels.describe_subset(run),
        labels.describe_inputs(run),
        labels.explain_marks(run, run.ranked_names),
    )
    table = mark_best(Table(_HEADERS, rows), range(1, _TIME_COLUMN + 1), is_comparable)
    return PaperTable([(table, caption)], csv_rows)


def _build_cost_row(run: AnalyzedRun, entry: RankingEntry) -> Row:
    record, auc = run.record.row(entry.detector), entry.ranking_auc
    cost = record.cost
    seconds = cost.seconds if cost else record.seconds_per_view
    return {
        "detector": entry.detector,
        "parameters": cost and cost.parameter_count,
        "gflops": cost and cost.flops and cost.flops / 1e9,
        "ms_per_image": seconds and 1000 * seconds,
        "timed": _ALONE if cost else _IN_RUN,
        "device": cost.device if cost else ", ".join(record.devices) or run.record.device,
        "image_size": cost and "{}x{}".format(*cost.image_size),
        **dict(zip(("auc", "auc_low", "auc_high"), (auc.value, *auc.interval), strict=True)),
    }


def _format_quantity(value: float | None) -> str:
    """At least three significant digits, with no exponent."""
    if value is None:
        return "-"
    if value >= 100:
        return f"{value:,.0f}"
    return np.format_float_positional(value, precision=3, unique=False, fractional=False).rstrip(
        "."
    )
