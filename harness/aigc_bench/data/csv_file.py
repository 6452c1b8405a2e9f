"""Reads a CSV file as people and spreadsheets save it."""

import csv
import io
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from aigc_bench.data.names import normalise_name
from aigc_bench.io.errors import InputError
from aigc_bench.io.files import read_text

LINE = "#line"
SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50
MAX_HEADER_CHARACTERS = 100_000
ROWS_PER_BLOCK = 20_000
RequiredColumns = Sequence[str | Collection[str]]
"""For each required column, its name or its accepted names."""


def read_table(path: Path, required: RequiredColumns) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields the line number and the cells, by lower-case column name, of each row of a CSV."""
    for row in read_csv(read_text(path), str(path), required).to_pylist():
        yield row.pop(LINE), row


def read_csv(text: str, path: str, required: RequiredColumns) -> pa.Table:
    """Returns trimmed string columns, with each row's line number in `LINE`.

    The header is the first line that has the required columns, compared by `normalise_name`.
    """
    choices = [[names] if isinstance(names, str) else list(names) for names in required]

    def is_header(cells: list[str]) -> bool:
        present = set(map(normalise_name, cells))
        return all(present.intersection(map(normalise_name, names)) for names in choices)

    if (table := parse_csv(text, path, is_header)) is None:
        example = [names[0] for names in choices]
        raise InputError(
            f"{path}: found no header with the columns {' and '.join(example)}. "
            f"Add a first line such as: {','.join(example)}"
        )
    return table


def parse_csv(
    text: str, path: str, is_header: Callable[[list[str]], bool], separators: str = SEPARATORS
) -> pa.Table | None:
    """As `read_csv`, below the first line whose lower-case cells pass `is_header`, if any does."""
    stream = io.StringIO(text, newline=None)
    if not (match := _find_header(path, stream, is_header, separators)):
        return None
    header_line, separator, header = match
    remedy = f"Put quotes around any value that contains {separator!r}."
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=True)
    blocks, rows, lines = [], [], []
    line, indexed_count, width = header_line + 1, 0, len(header)
    try:
        for cells in reader:
            # R writes each row's number first, and omits that column from the header.
            if len(cells) == width + 1 and cells[-1].strip() and cells[0] == str(indexed_count + 1):
                indexed_count, cells = indexed_count + 1, cells[1:]
            elif len(cells) != width:
                if "".join(cells[width:]).strip():
                    raise InputError(f"{path}, line {line}: more cells than columns. {remedy}")
                cells = cells[:width] + [""] * (width - len(cells))
            rows.append(cells)
            lines.append(line)
            line = header_line + reader.line_num + 1
            if len(rows) == ROWS_PER_BLOCK:
                blocks.append(_build_block(header, rows, lines))
                rows, lines = [], []
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Check the quotation marks.") from None
    table = pa.concat_tables([*blocks, _build_block(header, rows, lines)])
    if 0 < indexed_count < len(table):
        raise InputError(
            f"{path}: {indexed_count:,} of {len(table):,} rows have more cells than columns. "
            f"{remedy}"
        )
    return table


def _find_header(
    path: str, stream: io.StringIO, is_header: Callable[[list[str]], bool], separators: str
) -> tuple[int, str, list[str]] | None:
    for number, line in enumerate(itertools.islice(stream, MAX_TITLE_LINES), start=1):
        for separator in separators:
            lines = [line[:MAX_HEADER_CHARACTERS]]
            cells = next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])
            header = [cell.strip() for cell in cells]
            names = [name.lower() for name in header if name]
            if not is_header(names):
                continue
            if duplicate := next((name for name in names if names.count(name) > 1), None):
                raise InputError(
                    f"{path}, line {number}: two columns are called {duplicate!r}. Rename one."
                )
            return number, separator, header
    return None


def _build_block(header: list[str], rows: list[list[str]], lines: list[int]) -> pa.Table:
    """Drops empty rows and rows that repeat the header."""
    columns = {}
    is_empty = is_header = pa.repeat(True, len(rows))
    for index, name in enumerate(header):
        cells = pc.utf8_trim_whitespace(pa.array([row[index] for row in rows], pa.string()))
        is_empty = pc.and_(is_empty, pc.equal(cells, ""))
        is_header = pc.and_(is_header, pc.equal(cells, name))
        # `data index` escapes with an apostrophe what a spreadsheet would evaluate as a formula.
        if pc.any(pc.starts_with(cells, "'")).as_py():
            cells = pc.replace_substring_regex(cells, r"^'([=+\-@])", r"\1")
        if name:
            columns[name.lower()] = cells
    table = pa.table({**columns, LINE: pa.array(lines, pa.int64()).cast(pa.string())})
    return table.filter(pc.invert(pc.or_(is_empty, is_header)))
