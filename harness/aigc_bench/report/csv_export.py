"""Writes rows as CSV that a spreadsheet cannot mistake for formulas."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from aigc_bench.data.columns import map_unique
from aigc_bench.io.log import escape_control_characters
from aigc_bench.io.redaction import redact_document


def to_csv(rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_escape_cell, columns))
    writer.writerows([_escape_cell(row.get(column)) for column in columns] for row in rows)
    return redact_document(text.getvalue())


def escape_formula_column(column: Any) -> Any:
    """Escapes an Arrow column of text as `to_csv` escapes a cell."""
    return map_unique(column, _escape_cell)


def _escape_cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return escape_control_characters(f"'{value}" if value.startswith(tuple("=+-@")) else value)
