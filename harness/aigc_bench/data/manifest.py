"""Joins the listings of all sources into one table of labelled images."""

import os
import posixpath
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aigc_bench.data.columns import (
    build_text_table,
    concat_tables,
    is_equal,
    is_in,
    map_unique,
    set_column,
)
from aigc_bench.data.csv_file import LINE
from aigc_bench.data.exclusions import record_exclusions
from aigc_bench.data.names import EXTRA, FAKE, PAIRED_SEPARATOR, REAL, parse_split, resolve_label
from aigc_bench.io.errors import (
    BenchError,
    InputError,
    PluginError,
    format_exception,
    format_truncated_list,
)
from aigc_bench.io.log import escape_control_characters
from aigc_bench.plugins.source import Listing, Source
from aigc_bench.runs.records.data import ExclusionRecord

COLUMNS = ("path", "label", "generator", "lineage", "split", "group", "paired", "file", "member")
MAX_DESCRIBED_GROUPS = 60
_to_nfc = partial(unicodedata.normalize, "NFC")


@dataclass(frozen=True)
class Manifest:
    images: pa.Table
    """`COLUMNS` as strings (`file` is absolute), the user's, `order` and `is_split_declared`."""
    left_out: tuple[ExclusionRecord, ...]
    notes: tuple[str, ...]


def read_manifest(sources: Sequence[Source], cache: Path) -> Manifest:
    listings = [_list_source(source, cache) for source in sources]
    tables = _unify_names(list(map(_normalise_table, listings, sources)))
    for index, source in enumerate(sources):
        table = _pair_real_images(tables[index])
        if len(sources) > 1:
            # Paths are relative to their source, so its name disambiguates them.
            paths = pc.binary_join_element_wise(Path(source.path).name, table["path"], "/")
            table = set_column(table, "path", paths)
        tables[index] = table
    table = concat_tables(tables)
    table = pa.table({name: table[name].fill_null("") for name in table.column_names})
    is_labelled = is_in(table["label"], (REAL, FAKE))
    reason = "neither real nor fake; --labels NAME=fake would count it"
    excluded = record_exclusions(table.filter(~is_labelled), "another class", reason)
    is_declared = np.repeat([bool(source.split) for source in sources], list(map(len, tables)))
    table = set_column(table, "is_split_declared", is_declared)
    images = set_column(table, "order", np.arange(len(table))).filter(is_labelled)
    notes = dict.fromkeys(note for listing in listings for note in listing.notes)
    return Manifest(images, excluded, tuple(map(escape_control_characters, notes)))


def describe_inferred_labels(images: pa.Table) -> str:
    """Returns a line for each kind of image, with the directories that contain it."""
    keys = ["label", "generator", "lineage", "split", "paired"]
    groups = images.group_by(keys).aggregate([("path", "min"), ("path", "max"), ([], "count_all")])
    lines = ["Read the data as:"]
    for group in groups.sort_by("path_min")[:MAX_DESCRIBED_GROUPS].to_pylist():
        ends = (posixpath.dirname(group[end]) or "." for end in ("path_min", "path_max"))
        values = {
            f"{group['count_all']:,}": group["label"],
            "by" if group["label"] == FAKE else "from": group["generator"],
            "lineage": group["lineage"],
            "paired with": format_truncated_list(group["paired"].split(PAIRED_SEPARATOR), 3),
            "split": group["split"],
        }
        description = ", ".join(f"{title} {value}" for title, value in values.items() if value)
        lines.append(f"  {' to '.join(dict.fromkeys(ends))}: {description}")
    if len(groups) > MAX_DESCRIBED_GROUPS:
        lines.append(f"  and {len(groups) - MAX_DESCRIBED_GROUPS:,} more; `data index` lists all")
    return "\n".join(lines)


def _list_source(source: Source, cache: Path) -> Listing:
    try:
        records = source.records(cache)
        listing = records if isinstance(records, Listing) else Listing(build_text_table(records))
    except (BenchError, OSError):
        raise
    except Exception as error:
        raise PluginError(f"{source.path}: reading failed: {format_exception(error)}") from error
    if not len(listing.table):
        raise InputError(f"{source.path}: found no images. Put them in real/ and fake/GENERATOR/.")
    return listing


def _normalise_table(listing: Listing, source: Source) -> pa.Table:
    table = listing.table
    origin = (table.schema.metadata or {}).get(b"origin", source.path.encode()).decode()
    overrides = source.model_dump(include={"label", "generator", "lineage", "split"})
    for name in COLUMNS:
        listed = table[name].fill_null("") if name in table.column_names else ""
        table = set_column(table, name, overrides.get(name) or listed)

    def build_error(column: str, value: str, remedy: str) -> InputError:
        row = pc.index(table[column], value).as_py()
        line = LINE in table.column_names and table[LINE][row]
        location = f"line {line}" if line else table["path"][row].as_py() or f"row {row + 1}"
        description = repr(value) if value else "empty"
        return InputError(f"{origin}, {location}: the {column} is {description}. {remedy}")

    def parse_column(column: str, parse: Callable[[str], str | None], remedy: str) -> pa.Table:
        parsed = map_unique(table[column], parse)
        if parsed.null_count:
            raise build_error(column, table[column].filter(parsed.is_null())[0].as_py(), remedy)
        return set_column(table, column, parsed)

    if is_equal(table, "path", "").any():
        raise build_error("path", "", "Fill it in, or remove the row.")
    values = format_truncated_list(map(repr, sorted(table["label"].unique().to_pylist())))
    table = parse_column(
        "label",
        partial(resolve_label, labels=source.labels),
        f"Write real or fake, or map each of {values}: datasets differ. Use "
        "--labels NAME=real,OTHER=fake, or `labels` in the suite.",
    )
    table = parse_column("split", lambda s: s and parse_split(s), "Write train, val or test.")
    table = _resolve_files(table, origin)
    return pa.table(
        {n if n in COLUMNS else EXTRA + n: table[n] for n in table.column_names if n != LINE}
    )


def _resolve_files(table: pa.Table, origin: str) -> pa.Table:
    """Makes `file` absolute. A row without one has its `path`, as the user typed it."""
    root = os.path.abspath(origin if os.path.isdir(origin) else os.path.dirname(origin))
    is_typed = is_equal(table, "file", "")
    path = pc.if_else(is_typed, pc.replace_substring(table["path"], "\\", "/"), table["path"])
    file = pc.if_else(is_typed, path, table["file"])
    is_absolute = pc.match_substring_regex(file, r"^(/|[A-Za-z]:[/\\])")
    file = pc.if_else(is_absolute, file, pc.binary_join_element_wise(root, file, "/"))

    @cache
    def list_names(directory: str) -> dict[str, str]:
        with suppress(OSError, ValueError):
            return {_to_nfc(name): name for name in os.listdir(directory)}
        return {}

    def match_unicode_form(file: str) -> str:
        if os.path.lexists(file):
            return file
        match, *names = file.split("/")
        for name in names:
            match += "/" + list_names(match + "/").get(_to_nfc(name), name)
        return match

    if (mask := is_typed & ~np.asarray(pc.string_is_ascii(path))).any():
        file = pc.replace_with_mask(file, mask, map_unique(file.filter(mask), match_unicode_form))
    return set_column(set_column(table, "path", path), "file", file)


def _unify_names(tables: list[pa.Table]) -> list[pa.Table]:
    """Gives each generator one spelling, whatever its letter case or Unicode form."""
    spellings: dict[str, str] = {}

    def unify(cell: str) -> str:
        names = escape_control_characters(_to_nfc(cell)).split(PAIRED_SEPARATOR)
        return PAIRED_SEPARATOR.join(spellings.setdefault(n.casefold(), n) for n in names)

    # Sorted, so that the spelling does not depend on the order of rows.
    for cell in sorted({cell for t in tables for cell in t["generator"].unique().to_pylist()}):
        unify(cell)
    for column in ("generator", "paired"):
        tables = [set_column(t, column, map_unique(t[column], unify)) for t in tables]
    for column, clean in (("lineage", escape_control_characters), ("group", _to_nfc)):
        for index, table in enumerate(tables):
            if not pc.all(pc.ascii_is_printable(table[column])).as_py():
                tables[index] = set_column(table, column, map_unique(table[column], clean))
    return tables


def _pair_real_images(table: pa.Table) -> pa.Table:
    """A real image whose source is a generator's name is paired with that generator."""
    generators = table["generator"]
    names = filter(None, generators.filter(is_equal(table, "label", FAKE)).unique().to_pylist())
    is_paired = is_equal(table, "label", REAL) & is_in(generators, names)
    table = set_column(table, "paired", pc.if_else(is_paired, generators, table["paired"]))
    return set_column(table, "generator", pc.if_else(is_paired, "", generators))
