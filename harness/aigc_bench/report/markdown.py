"""Renders a document as Markdown."""

import re
from collections.abc import Iterable

from aigc_bench.io.log import escape_control_characters
from aigc_bench.report.document import (
    Block,
    Document,
    Heading,
    Statement,
    Table,
    append_checksum,
    get_segments,
)


def to_markdown(document: Document) -> str:
    return append_checksum("\n\n".join(map(_render_block, document)) + "\n\n", "<!-- {} -->")


def _render_block(block: Block) -> str:
    if isinstance(block, Heading):
        return f"## {_escape(block.text)}"
    if isinstance(block, Statement):
        return f"**{_escape(block.lead)}** {_escape(block.text)}".rstrip()
    if isinstance(block, Table):
        rule = [
            ":--" if block.aligned_left or n < block.labels else "--:"
            for n in range(len(block.headers))
        ]
        rows = [_render_row(map(_render_cell, row)) for row in (block.headers, *block.rows)]
        return "\n".join([rows[0], _render_row(rule), *rows[1:]])
    return re.sub(r"^([#+=-])", r"\\\1", _escape(block))


def _render_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _render_cell(cell: str) -> str:
    segments = get_segments(cell)
    return "".join(f"**{_escape(x)}**" if is_bold else _escape(x) for x, is_bold in segments)


def _escape(text: str) -> str:
    text = escape_control_characters(text).replace("\n", " ")
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", text)
