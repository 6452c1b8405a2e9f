"""Reads label files in CSV, JSON and plain text, and maps their columns to the manifest's."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from aigc_bench.data.columns import build_text_table, is_in, map_unique, set_column
from aigc_bench.data.csv_file import LINE, MAX_TITLE_LINES, SEPARATORS, parse_csv
from aigc_bench.data.decode import SUFFIXES
from aigc_bench.data.names import (
    EMPTY_CELLS,
    FAKE,
    PATH_COLUMN_NAMES,
    REAL,
    map_label,
    normalise_name,
)
from aigc_bench.data.walk import is_image_name
from aigc_bench.io.errors import InputError, format_truncated_list, format_unknown_choice
from aigc_bench.plugins.source import Source

MANIFEST_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
TABLE_SUFFIXES = (*MANIFEST_SUFFIXES, ".json", ".txt", ".lst", ".list")
_FLAG_COLUMNS = ("isfake", "isai", "isgenerated", "issynthetic", "isreal")
_COLUMN_ALIASES = {
    "path": PATH_COLUMN_NAMES,
    "label": ("labels", "class", "classname", "target", "groundtruth", "labelstr", *_FLAG_COLUMNS),
    "generator": ("model", "modelname", "generatorname"),
}
_BOOLEANS = {"true": True, "yes": True, "1": True, "1.0": True}
_BOOLEANS |= {"false": False, "no": False, "0": False, "0.0": False}
_SUFFIX_PATTERN = "|".join(re.escape(suffix) for suffix in sorted(SUFFIXES))
_LIST_LINE = (
    rf"""(?i)^\s*"?(?P<path>[^",;\t|]*?(?:{_SUFFIX_PATTERN}))"?"""
    r"""(?:[\s,;|]+"?(?P<label>[^\s,;|"]+)"?)?[\s,;|]*$"""
)


def read_label_text(
    text: str, origin: str, source: Source, required: Sequence[str] = ("path", "label")
) -> pa.Table:
    """Parses any label file but Parquet. `origin` names it in errors, and gives its format."""

    def is_header(names: list[str]) -> bool:
        columns = (name for name in required if not (name == "label" and source.label))
        return all(_find_columns(name, names, source) for name in columns)

    if origin.lower().endswith((".json", ".jsonl", ".ndjson")):
        rows = build_text_table(_parse_json(text, origin))
    elif (rows := parse_csv(text, origin, is_header)) is None:
        rows = _parse_list(text, origin, is_header)
    return standardize_columns(rows, origin, source, required)


def _parse_list(text: str, origin: str, is_header: Callable[[list[str]], bool]) -> pa.Table:
    """Parses lines of a path and an optional label, or a space-separated table."""
    if not text.strip():
        raise InputError(f"{origin}: the file is empty. List an image and its label on each line.")
    lines = pa.array(re.split(r"\r\n?|\n", text), pa.string())
    top = lines[:MAX_TITLE_LINES].to_pylist()
    has_image = [bool(re.search(rf"(?i)({_SUFFIX_PATTERN})\b", line)) for line in top]
    first = has_image.index(True) if any(has_image) else 0
    cells = pc.extract_regex(lines, _LIST_LINE)
    header = next((line for line in reversed(top[:first]) if line.strip(SEPARATORS + " ")), "")
    is_table = any(top[first].strip(s).count(s) == header.strip(s).count(s) > 0 for s in SEPARATORS)
    if header and not is_table and (rows := parse_csv(text, origin, is_header, " ")) is not None:
        return rows
    if is_table or not any(has_image) or not cells[first].is_valid:
        header = header or next(filter(str.strip, top), "")
        raise InputError(
            f"{origin}: found no header with a path and a label column in '{header[:200]}'. Name "
            "them with --columns path=NAME,label=NAME, or add a first line such as: path,label"
        )
    rows = pa.table({name: pc.struct_field(cells, name) for name in ("path", "label")})
    rows = set_column(rows, LINE, pa.array(range(1, len(lines) + 1)).cast(pa.string()))[first:]
    rows = rows.filter(pc.invert(pc.match_substring_regex(lines[first:], r"^[\s,;|]*(#|$)")))
    if len(invalid := rows.filter(pc.is_null(rows["path"]))):
        raise InputError(
            f"{origin}, line {invalid[LINE][0]}: expected an image's path and one label. "
            "Correct it, or add a first line that names the columns, such as: path,label"
        )
    return rows


def _parse_json(text: str, origin: str) -> Iterable[dict[str, Any]]:
    """Accepts JSON Lines, an array of objects or pairs (maybe under one key), or a path mapping."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith("[") or text.lstrip().partition("\n")[0].strip() == "{":
            raise InputError(f"{origin}: this is not valid JSON ({error}). Repair it.") from None
        for number, line in enumerate(text.split("\n"), start=1):
            if line.strip():
                yield parse_json_object(line, f"{origin}, line {number}") | {LINE: number}
        return
    if isinstance(document, dict):
        keys = [k for k, v in document.items() if v and isinstance(v, list) and type(v[0]) is dict]
        if document and all(map(is_image_name, document)):
            document = list(map(list, document.items()))
        elif len(keys) > 1:
            raise InputError(f"{origin}: found the arrays {format_truncated_list(keys)}. Keep one.")
        elif keys and origin.lower().endswith(".json"):
            document = document[keys[0]]
    for number, item in enumerate(document if isinstance(document, list) else [document], start=1):
        match item:
            case dict():
                yield item
            case [path, value]:
                yield {"path": path} | (value if isinstance(value, dict) else {"label": value})
            case _:
                raise InputError(f'{origin}, item {number}: write {{"path": ..., "label": ...}}.')


def parse_json_object(text: str, origin: str) -> dict[str, Any]:
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError, RecursionError):
        raise InputError(f"{origin}: expected one JSON object. Repair it.") from None


def _find_columns(column: str, names: Sequence[str], source: Source) -> list[str]:
    """Lists the candidates for a manifest column: the user's choice, its own name, or aliases."""
    selected = {str(key): normalise_name(name) for key, name in source.columns.items()}
    if column in selected:
        return [name for name in names if normalise_name(name) == selected[column] != ""]
    names = [name for name in names if normalise_name(name) not in selected.values()]
    aliases = _COLUMN_ALIASES.get(column, ())
    return [column] if column in names else [n for n in names if normalise_name(n) in aliases]


def standardize_columns(
    rows: pa.Table, origin: str, source: Source, required: Sequence[str] = ("path", "label")
) -> pa.Table:
    """Adds each manifest column that the file has under another name, and empties each NA."""
    names, table = [name for name in rows.column_names if name != LINE], rows
    selected = {str(key): name for key, name in source.columns.items()}
    for column in _COLUMN_ALIASES | selected:
        if column == "path" and {"path", "file", "member"} <= set(names):
            continue
        matches = _find_columns(column, names, source)
        if column == "path" and len(matches) > 1:
            with_images = [n for n in matches if any(map(is_image_name, rows[n][:1].to_pylist()))]
            matches = with_images or matches
        is_overridden = column != "path" and getattr(source, column, None)
        if len(matches) > 1 and not is_overridden:
            raise InputError(
                f"{origin}: the {column} may be the column {matches[0]} or the column "
                f"{matches[1]}. Choose one with --columns {column}=NAME."
            )
        if matches:
            table = set_column(table, column, rows[matches[0]])
            if column == "label" and normalise_name(matches[0]) in _FLAG_COLUMNS:
                table = set_column(table, column, _convert_flags(table[column], matches[0], source))
        elif selected.get(column):
            problem = format_unknown_choice("column", selected[column], names)
            raise InputError(f"{origin}: in --columns, {problem}")
        elif column in required and len(rows) and not is_overridden:
            raise InputError(
                f"{origin}: there is no column '{column}' among "
                f"{format_truncated_list(names, 12)}. Name it with --columns {column}=NAME."
            )
        elif column in names:
            table = table.drop_columns(column)
    # `file` is a container only together with `member`, as `data index` writes them.
    if len(unpaired := {"file", "member"} & set(names)) == 1:
        table = table.rename_columns({name: f"{name}_column" for name in unpaired})
    for name in table.column_names:
        missing = [
            c for c in EMPTY_CELLS if c and not (name == "label" and map_label(c, source.labels))
        ]
        if name != LINE and (is_missing := is_in(table[name], missing)).any():
            table = set_column(table, name, pc.if_else(is_missing, "", table[name]))
    return table


def _convert_flags(values: pa.Array, column: str, source: Source) -> pa.Array:
    """Converts the yes and no of a column such as `is_fake` to labels."""

    def convert(value: str) -> str:
        if map_label(value, source.labels) or value.lower() not in _BOOLEANS:
            return value
        return REAL if _BOOLEANS[value.lower()] == (normalise_name(column) == "isreal") else FAKE

    return map_unique(values, convert)
