"""Parses a CSV file of scores, as scripts and spreadsheets save it."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from aigc_bench import sdk
from aigc_bench.sdk import PluginError

NAME_COLUMNS = ("name", "imageid", *sdk.PATH_COLUMN_NAMES)
PROBABILITY_COLUMNS = ("probability", "prob")
_MISSING = re.compile(r"-|n/?a|null|none|[+-]?(nan|inf|infinity)|#[A-Z/0]+[!?]", re.IGNORECASE)
_NUMBERS = {
    mark: re.compile(
        rf"([+-]?(?:[1-9]\d{{0,2}}(?:[{separator}'\u2019\s]\d{{3}})+|\d*))(?:[{mark}](\d*))?"
        r"([eE][+-]?\d+)?\s?(%?)"
    )
    for mark, separator in (".,", ",.")
}
"""For each decimal mark: the integer part with any thousands separators, fraction, exponent, %."""


class ScoreEntry(NamedTuple):
    line: str
    name: str
    score: float
    probability: float | None


def read_score_file(path: Path) -> list[ScoreEntry]:
    """Omits the entries that have no score."""
    rows = dict(sdk.read_table(path, [NAME_COLUMNS, ("score", *PROBABILITY_COLUMNS)]))

    def get_cells(candidates: Collection[str]) -> dict[str, str]:
        columns = [c for c in next(iter(rows.values()), ()) if sdk.normalise_name(c) in candidates]
        if len(columns) > 1:
            raise PluginError(f"{path} has both {columns[0]!r} and {columns[1]!r}. Rename one.")
        return {line: row[column] for column in columns for line, row in rows.items()}

    names = get_cells(["name"]) or get_cells(NAME_COLUMNS)
    probabilities = _parse_numbers(path, get_cells(PROBABILITY_COLUMNS), is_probability=True)
    scores = _parse_numbers(path, get_cells(["score"])) or probabilities
    return [ScoreEntry(n, names[n], score, probabilities.get(n)) for n, score in scores.items()]


def _parse_numbers(
    path: Path, cells: Mapping[str, str], is_probability: bool = False
) -> dict[str, float]:
    """Infers the decimal mark from the column's unambiguous cells."""
    readings = {
        line: _list_readings(cell, is_probability)
        for line, cell in cells.items()
        if cell not in sdk.EMPTY_CELLS and not _MISSING.fullmatch(cell)
    }
    marks = {mark for values in readings.values() if len(values) == 1 for mark in values}
    # A script's `%.3f`: the other reading would scale every score alike, and change no metric.
    if not marks and all("." in cells[line] for line in readings):
        marks = {"."}
    numbers = {}
    for line, values in readings.items():
        where = f"{path}, line {line}: {cells[line][:50]!r}"
        if not values:
            kind = "a probability from 0 to 1" if is_probability else "a number"
            raise PluginError(f"{where} is not {kind}. Correct it, or leave it empty.")
        if len(set(values.values())) > 1 and len(marks) != 1:
            raise PluginError(
                f"{where} can be {values['.']:g} or {values[',']:g}. Save the scores without "
                "thousands separators, and with 4 or more decimals."
            )
        numbers[line] = values[min(marks & values.keys() or values)]
    return numbers


def _list_readings(cell: str, is_probability: bool) -> dict[str, float]:
    """Returns the value under each decimal mark that gives a valid one."""
    readings = {}
    for mark, pattern in _NUMBERS.items():
        match = pattern.fullmatch(cell.replace("\N{MINUS SIGN}", "-"))
        if match and re.search(r"\d", match[1] + (match[2] or "")):
            integer = re.sub(r"[^\d-]", "", match[1])
            value = float(f"{integer}.{match[2] or 0}{match[3] or ''}") / (100 if match[4] else 1)
            if 0 <= value <= 1 if is_probability else math.isfinite(value):
                readings[mark] = value
    return readings


def match_entries(
    path: Path,
    entries: Iterable[ScoreEntry],
    samples: Collection[str],
    image_paths: Collection[str],
) -> list[ScoreEntry | None]:
    """Returns each sample's entry, matched by its exported name or by its image's path."""
    exported = set(samples)
    by_path: dict[tuple[str, ...], set[str]] = {}
    by_suffix: dict[tuple[str, ...], set[str]] = {}
    for image in set(filter(None, image_paths)):
        for parts in {_split_path(image), _split_path(re.sub(r"\.\w+$", "", image))}:
            by_path.setdefault(parts, set()).add(image)
            for start in range(len(parts)):
                by_suffix.setdefault(parts[start:], set()).add(image)
    matched: dict[str, ScoreEntry] = {}
    for entry in entries:
        parts, where = _split_path(entry.name), f"{path}, line {entry.line}: {entry.name!r}"
        # The name may have more leading directories than the dataset's path, or fewer.
        longer = (by_path.get(parts[start:]) for start in range(len(parts)))
        sample = {parts[-1].partition(".")[0]} & exported
        keys = sorted(sample or by_suffix.get(parts) or next(filter(None, longer), ()))
        if len(keys) > 1:
            raise PluginError(f"{where} can be {keys[0]} or {keys[1]}. Write the whole path.")
        if keys and (first := matched.setdefault(keys[0], entry))[2:] != entry[2:]:
            raise PluginError(f"{where} has another score on line {first.line}. Keep one.")
    return [matched.get(s) or matched.get(p) for s, p in zip(samples, image_paths, strict=True)]


def _split_path(path: str) -> tuple[str, ...]:
    return tuple(sdk.normalise_path(path).casefold().split("/"))
