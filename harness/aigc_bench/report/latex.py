"""Renders tables for LaTeX, with the booktabs package."""

import textwrap
from collections.abc import Iterator, Sequence

from aigc_bench.report.document import BoldText, Table, append_checksum, get_segments, sanitize_text

# What fits on a page of the article class, in its footnote type. A larger table is divided.
PAGE_CHARACTERS, PAGE_LINES, LABEL_CHARACTERS, HEADER_CHARACTERS = 84, 52, 20, 12
CAPTION_CHARACTERS_PER_LINE, MIN_BODY_LINES = 54, 10
"""A caption, in its larger type, takes the height of one table line for that many characters."""
FLOATS_BETWEEN_BREAKS = 12
"""LaTeX stops with an error when too many tables wait for their page."""
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # Bare, a bracket or a star at the start of a row would be an option of the line break.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "†": r"$^\dagger$",
        "‡": r"$^\ddagger$",
        "\n": " ",
    }
)


def to_latex(tables: Sequence[tuple[Table, str]]) -> str:
    """Takes each table with its caption."""
    lines = []
    parts = [
        (part, f"(Continued.) {caption.partition('. ')[0]}." if number else caption)
        for table, caption in tables
        for number, part in enumerate(_split_table(table, caption))
    ]
    for number, (table, caption) in enumerate(parts, start=1):
        columns = "l" * table.labels + "r" * (len(table.headers) - table.labels)
        header, *rows = (_render_row(cells, columns) for cells in (table.headers, *table.rows))
        lines += [
            r"\begin{table}\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{_escape(sanitize_text(caption))}}}\medskip",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
        ]
        if number % FLOATS_BETWEEN_BREAKS == 0:
            lines.append(r"\clearpage")
    return append_checksum("\n".join(lines) + "\n", "% {}")


def _split_table(table: Table, caption: str) -> Iterator[Table]:
    headers = [_wrap_cell(cell, HEADER_CHARACTERS) for cell in table.headers]
    rows = [[_wrap_cell(cell, LABEL_CHARACTERS) for cell in row] for row in table.rows]
    pages: list[list[list[str]]] = [[]]
    used_lines = _count_lines(headers) + len(caption) // CAPTION_CHARACTERS_PER_LINE
    max_lines = max(PAGE_LINES - used_lines, MIN_BODY_LINES)
    for row in rows:
        if pages[-1] and sum(map(_count_lines, [*pages[-1], row])) > max_lines:
            pages.append([])
        pages[-1].append(row)
    wrapped = Table(headers, rows, table.labels)
    for columns in wrapped.split_columns(PAGE_CHARACTERS, PAGE_CHARACTERS):
        for page in pages:
            header, *body = ([row[column] for column in columns] for row in (headers, *page))
            yield Table(header, body, table.labels)


def _wrap_cell(cell: str, width: int) -> str:
    if isinstance(cell, BoldText):
        return cell
    return "\n".join(textwrap.fill(line, width) for line in sanitize_text(cell).split("\n"))


def _count_lines(row: Sequence[str]) -> int:
    return 1 + max(cell.count("\n") for cell in row)


def _render_row(cells: Sequence[str], columns: str) -> str:
    return " & ".join(map(_render_cell, cells, columns)) + r" \\"


def _render_cell(text: str, side: str) -> str:
    lines = ""
    for segment, is_bold in get_segments(text):
        escaped = r"\\".join(map(_escape, segment.split("\n")))
        lines += rf"\textbf{{{escaped}}}" if is_bold else escaped
    if "\n" not in text:
        return lines
    return rf"\begin{{tabular}}[t]{{@{{}}{side}@{{}}}}{lines}\end{{tabular}}"


def _escape(text: str) -> str:
    return text.translate(_ESCAPES)
