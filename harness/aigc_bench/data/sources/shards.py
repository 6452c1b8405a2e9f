"""Reads Parquet and WebDataset shards, which store a record beside each image."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from aigc_bench.data.columns import build_text_table, map_class_indices
from aigc_bench.data.names import map_label
from aigc_bench.data.sources.label_files import parse_json_object, standardize_columns
from aigc_bench.data.sources.tree import Directory
from aigc_bench.data.walk import Parts
from aigc_bench.io.errors import InputError
from aigc_bench.plugins.source import Source

STORED_PATH = "#stored path"
"""The column for the `path` field of a Parquet file's image structs."""
_NUMBERED_NAME = re.compile(r"(?!\d+-of-)(.+?)[-_.](\d+-of-\d+(?:-[0-9a-f]+)?|\d{3,})")
_SHARD_INDEX = re.compile(r".*-of-.*|0+|0\d{4,}")
_SPLIT_WORD = re.compile(
    r"(?i)(?:^|[-_.])(train(?:ing)?|val(?:id|idation)?|test(?:ing)?)(?:[-_.]|$)"
)
_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())


def separate_split_words(parts: Parts) -> Parts:
    """Turns the name `sdxl-train` into the names `sdxl` and `train`."""
    return tuple(word for name in parts for word in _SPLIT_WORD.split(name) if word)


def strip_shard_numbers(paths: Sequence[Parts], labels: Mapping[str, str]) -> list[Parts]:
    """Merges series such as `mine-000`, `mine-001`. One that lacks index 0 may be versions."""
    names = {name for parts in paths for name in parts if not map_label(name, labels)}
    matches = list(filter(None, map(_NUMBERED_NAME.fullmatch, names)))
    series = {match[1] for match in matches if _SHARD_INDEX.fullmatch(match[2])}
    stems = {m[0]: separate_split_words((m[1],)) for m in matches if m[1] in series}
    return [tuple(word for name in parts for word in stems.get(name, (name,))) for parts in paths]


@contextmanager
def _open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            yield file
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(f"{path} is damaged or incomplete ({error}). Download it again.") from None


def read_image_columns(path: Path) -> tuple[list[str], frozenset[str]]:
    """Returns a Parquet file's columns of image bytes, most likely first, and all its columns."""
    with _open_parquet(path) as file:
        schema = file.schema_arrow
        names = [
            field.name
            for field in schema
            if field.type in _BINARY_TYPES
            or (pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
        ]
    return sorted(names, key=lambda n: not n.lower().startswith("image")), frozenset(schema.names)


def read_parquet(path: Path, image_column: str = "", shown: str = "") -> pa.Table:
    """Reads the scalar columns as strings. With `image_column`, adds each image's location."""
    with _open_parquet(path) as file:
        schema = file.schema_arrow
        names = [f.name for f in schema if not (f.type in _BINARY_TYPES or f.type.num_fields)]
        scalars, columns = file.read(names), {}
        for name in names:
            columns[name.lower()] = values = scalars[name].cast(pa.string()).fill_null("")
            # The `datasets` library records the class names of an integer column.
            with suppress(TypeError, KeyError, ValueError):
                feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][name]
                columns[name.lower()] = map_class_indices(values, feature["names"])
        if image_column:
            columns |= _locate_images(file, path, image_column, shown)
        table = pa.table(columns)
        table.validate(full=True)
        return table


def _locate_images(
    file: pq.ParquetFile, path: Path, column: str, shown: str
) -> dict[str, pa.Array]:
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    members = [
        f"parquet:{i}:{row}:{column}" for i, g in enumerate(groups) for row in range(g.num_rows)
    ]
    files, stored = [str(path)] * len(members), [""] * len(members)
    leaves = [leaf.path for leaf in file.schema]
    if f"{column}.path" in leaves:
        stored = [(v or {}).get("path") or "" for v in file.read([f"{column}.path"])[0].to_pylist()]
        statistics = (g.column(leaves.index(f"{column}.bytes")).statistics for g in groups)
        # A struct with null bytes refers to an image file. Statistics spare reading all the bytes.
        if any(stored) and any(s is None or s.null_count != 0 for s in statistics):
            batches = file.iter_batches(64, columns=[f"{column}.bytes"])
            is_null = np.concatenate([pc.struct_field(b[0], "bytes").is_null() for b in batches])
            for row in filter(stored.__getitem__, np.flatnonzero(is_null)):
                files[row], members[row] = os.path.normpath(path.parent / stored[row]), ""
    paths = [f"{shown}/{row}" for row in range(len(members))]
    columns = {"path": paths, "file": files, "member": members, STORED_PATH: stored}
    return {name: pa.array(values, pa.string()) for name, values in columns.items()}


def read_sidecars(directory: Directory, source: Source) -> pa.Table | None:
    """Reads WebDataset records: `a.cls` or `a.json` labels `a.jpg`, and also `a.image.jpg`."""
    if len(directory.names) == len(directory.image_names):
        return None
    files, keys = set(directory.names), {}
    suffix = source.columns.get("path", "")
    for name in directory.image_names:
        for key in (name.rpartition(".")[0], name.partition(".")[0]):
            if files & {f"{key}.cls", f"{key}.json"} and name.endswith(suffix):
                keys[name] = key
                break
    # img2dataset also writes JSON records, with no label. Those are not worth a read per image.
    first, label = next(iter(keys.values()), ""), source.columns.get("label", "label")
    if not keys or not (
        f"{first}.cls" in files or f'"{label}"'.encode() in directory.read_bytes(f"{first}.json")
    ):
        return None
    records = []
    images: dict[str, str] = {}
    for name in (name for name in directory.image_names if name.endswith(suffix)):
        key, record = keys.get(name, name), {label: ""}
        if images.setdefault(key, name) != name:
            raise InputError(
                f"{directory.shown}{key}: the sample's image may be {images[key]} or {name}. "
                f"Choose one with --columns path={name.partition('.')[2]}."
            )
        if f"{key}.json" in files:
            record |= parse_json_object(
                directory.text(f"{key}.json"), f"{directory.shown}{key}.json"
            )
        if f"{key}.cls" in files:
            record["label"] = directory.text(f"{key}.cls")
        ref = directory.ref(name)
        records.append(
            record | {"path": directory.shown + name, "file": ref.file, "member": ref.member}
        )
    return standardize_columns(build_text_table(records), directory.shown, source)
