"""Text and tables in no particular format. Each renderer escapes them in its own way."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from rich.cells import cell_len

from aigc_bench.io.log import escape_control_characters
from aigc_bench.io.redaction import redact_document
from aigc_bench.stats.estimate import Estimate

Tone = Literal["good", "bad"]
"""Passed or better, and failed or worse. It supplements the text."""
COLUMN_GAP = 2
INTERVAL_NOTE = "In brackets is the 95% confidence interval."
_SIGNATURE = "aigc-bench export "


@dataclass(frozen=True)
class Heading:
    text: str
    tone: Tone | None = None


@dataclass(frozen=True)
class Statement:
    """A paragraph whose first words are bold."""

    lead: str
    text: str = ""


class BoldText(str):
    """A table cell with parts of its first line in bold. A renderer may treat it as plain text."""

    segments: Sequence[tuple[str, bool]]

    @classmethod
    def from_segments(cls, segments: Sequence[tuple[str, bool]]) -> "BoldText":
        cell = cls("".join(text for text, _ in segments))
        cell.segments = segments
        return cell


def get_segments(cell: str) -> Sequence[tuple[str, bool]]:
    """The parts of a cell, and whether each is bold."""
    return cell.segments if isinstance(cell, BoldText) else [(cell, False)]


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    """How many columns on the left hold text. The rest hold numbers."""
    aligned_left: bool = False
    tones: Mapping[tuple[int, int], Tone] = field(default_factory=dict)
    """By row and column."""

    def split_columns(self, width: int, label_width: int) -> Iterator[list[int]]:
        """Divides the columns to fit `width` characters. Each group repeats the labels.

        Labels that are wider than `label_width` are expected to wrap.
        """
        widths = [
            max(cell_len(line) for cell in column for line in cell.split("\n")) + COLUMN_GAP
            for column in zip(self.headers, *self.rows, strict=True)
        ]
        labels = list(range(self.labels))
        available = width + COLUMN_GAP - min(sum(widths[: self.labels]), label_width)
        group: list[int] = []
        for column in range(self.labels, len(widths)):
            if group and sum(widths[index] for index in [*group, column]) > available:
                yield labels + group
                group = []
            group.append(column)
        yield labels + group


Block = Heading | Statement | Table | str
Document = Sequence[Block]


def sanitize_text(text: str) -> str:
    """For text that a renderer wraps, which could split a secret across lines."""
    return escape_control_characters(redact_document(text))


def escape_strings(value: Any) -> Any:
    """Escapes the control characters in all strings of a JSON value."""
    if isinstance(value, dict):
        return {key: escape_strings(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(escape_strings, value))
    return escape_control_characters(value) if isinstance(value, str) else value


def format_metric(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def format_percent(fraction: float) -> str:
    """With enough decimals that only none reads as 0%, and only all as 100%."""
    gap = min(fraction, 1 - fraction)
    decimals = 0 if gap == 0 or gap >= 0.095 else 1 if gap >= 0.001 else 4
    return f"{round(100 * fraction, decimals):g}%"


def join_sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def format_with_interval(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    return format_with_bounds(estimate.value, *estimate.interval, 0.5 if estimate.span else 0.85)


def format_with_bounds(value: float, low: float, high: float, max_width: float = 0.85) -> str:
    """An interval wider than `max_width` is replaced by its cause."""
    bounds = "too few images" if high - low > max_width else f"{low:.3f}-{high:.3f}"
    return f"{value:.3f}\n({bounds})"


def append_checksum(text: str, comment: str) -> str:
    """Redacts an export, and ends it with a comment that reveals any later edit."""
    text = redact_document(text)
    return text + comment.format(_compute_signature(text)) + "\n"


def has_valid_checksum(text: str) -> bool:
    body, _, last_line = text.removesuffix("\n").rpartition("\n")
    return _compute_signature(body + "\n") in last_line


def _compute_signature(text: str) -> str:
    return _SIGNATURE + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
