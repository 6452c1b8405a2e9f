"""A paper's table with its best values in bold, and its export as LaTeX, Markdown or CSV."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.io.errors import InputError, format_unknown_choice
from aigc_bench.report.csv_export import to_csv
from aigc_bench.report.data_record import describe_missing_generators
from aigc_bench.report.document import BoldText, Table, join_sentences
from aigc_bench.report.exports import Row
from aigc_bench.report.labels import list_series_marks
from aigc_bench.report.latex import to_latex
from aigc_bench.report.markdown import to_markdown

FORMATS = ("tex", "md", "csv")
BOLD_NOTE = "The best value of each column is in bold, whether or not its lead is significant."
_NUMBER = re.compile(r"\d[\d,]*(?:\.\d+)?")


@dataclass(frozen=True)
class PaperTable:
    captioned: Sequence[tuple[Table, str]]
    csv_rows: Sequence[Row]
    """The same metrics, unrounded."""


def render_paper_table(paper: PaperTable, format: str, runs: Sequence[AnalyzedRun]) -> str:
    if format not in FORMATS:
        raise InputError(f"--table: {format_unknown_choice('format', format, FORMATS)}")
    if format == "csv":
        names = {row["detector"] for row in paper.csv_rows}
        marks = {name: ", ".join(list_series_marks(runs, name)) for name in names}
        rows = [row | {"marks": marks[row["detector"]]} for row in paper.csv_rows]
        return to_csv(rows, list(dict.fromkeys(column for row in rows for column in row)))
    warning = join_sentences(
        *dict.fromkeys(describe_missing_generators(run.record.data) for run in runs),
        "A demonstration on sample images." if runs[0].record.data.demonstration else "",
    )
    captioned = [(table, join_sentences(caption, warning)) for table, caption in paper.captioned]
    if format == "tex":
        return to_latex(captioned)
    return to_markdown([block for table, caption in captioned for block in (caption, table)])


def format_percentage(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def mark_best(
    table: Table,
    minimized_columns: Collection[int] = (),
    is_eligible: Callable[[int, int], bool] = lambda row, column: True,
) -> Table:
    """Sets the best printed value of each numeric column in bold, and all that equal it.

    The first line of a cell may hold several values, joined by "/", which are compared separately.
    """
    rows = [list(row) for row in table.rows]
    for column in range(table.labels, len(table.headers)):
        segments = {index: re.split("([/\n])", row[column]) for index, row in enumerate(rows)}
        values: dict[int, dict[int, float]] = defaultdict(dict)
        for index in (index for index in segments if is_eligible(index, column)):
            first_line = rows[index][column].partition("\n")[0]
            for position, text in enumerate(re.split("(/)", first_line)):
                if match := _NUMBER.match(text):
                    values[position][index] = float(match[0].replace(",", ""))
        select = min if column in minimized_columns else max
        best = {position: select(v.values()) for position, v in values.items() if len(v) > 1}
        for index, texts in segments.items():
            bold = [position for position in best if values[position].get(index) == best[position]]
            if bold:
                flagged = [(text, position in bold) for position, text in enumerate(texts)]
                rows[index][column] = BoldText.from_segments(flagged)
    return replace(table, rows=rows)
