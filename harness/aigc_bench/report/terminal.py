"""Renders a document for the terminal."""

from typing import Literal

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from aigc_bench.report.document import Document, Heading, Statement, Table, sanitize_text

_COLOURS = {"good": "blue", "bad": "red", None: ""}


def print_document(document: Document, console: Console | None = None) -> None:
    console = console or Console(highlight=False)
    for previous, block in zip([None, *document], document, strict=False):
        if isinstance(block, Heading):
            gap = "\n" if isinstance(previous, str | Statement) else ""
            console.print(Text(gap + sanitize_text(block.text), f"bold {_COLOURS[block.tone]}"))
        elif isinstance(block, Table):
            for columns in block.split_columns(console.width, console.width * 2 // 5):
                console.print(_build_rich_table(block, columns), "")
        elif isinstance(block, Statement):
            lead, text = sanitize_text(block.lead), sanitize_text(f" {block.text}".rstrip())
            console.print(Text.assemble((lead, "bold"), text))
        else:
            console.print(Text(sanitize_text(block)))


def count_printed_lines(document: Document) -> int:
    """How many lines a document takes in this terminal."""
    console = Console(highlight=False, force_jupyter=False)
    with console.capture() as captured:
        print_document(document, console)
    return captured.get().count("\n")


def _build_rich_table(table: Table, columns: list[int]) -> RichTable:
    rich = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for column in columns:
        header = Text(sanitize_text(table.headers[column]))
        if column < table.labels:
            rich.add_column(header, overflow="fold")
        else:
            side: Literal["left", "right"] = "left" if table.aligned_left else "right"
            rich.add_column(header, justify=side, no_wrap=len(header) < 40, overflow="fold")
    for index, row in enumerate(table.rows):
        styles = {column: _COLOURS[table.tones.get((index, column))] for column in columns}
        rich.add_row(*(Text(sanitize_text(row[column]), styles[column]) for column in columns))
    return rich
