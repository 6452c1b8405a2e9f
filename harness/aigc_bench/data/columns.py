"""Whole-column operations on Arrow tables, so that a million rows need no Python loop."""

import hashlib
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def set_column(table: pa.Table, name: str, values: Any) -> pa.Table:
    """Adds or replaces a column. One string fills every row."""
    if isinstance(values, str):
        values = pa.repeat(values, len(table))
    elif isinstance(values, np.ndarray | list):
        values = pa.array(values)
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, values)
    return table.append_column(name, values)


def concat_tables(tables: Sequence[pa.Table]) -> pa.Table:
    """Stacks tables whose columns may differ."""
    return pa.concat_tables(tables, promote_options="default") if tables else pa.table({})


def build_text_table(records: Iterable[Mapping[str, Any]]) -> pa.Table:
    """Builds trimmed string columns with lower-case names. A missing value is empty."""
    columns: dict[str, list[bytes]] = {}
    for index, record in enumerate(records):
        for key, value in record.items():
            column = columns.setdefault(str(key).strip().lower(), [])
            column += [b""] * (index - len(column))
            # JSON can hold lone surrogates, as in a truncated caption. Arrow cannot.
            column[index:] = [b"" if value is None else str(value).strip().encode(errors="replace")]
    row_count = max(map(len, columns.values()), default=0)
    padded = (values + [b""] * (row_count - len(values)) for values in columns.values())
    names = [name.encode(errors="replace").decode() for name in columns]
    return pa.table({n: pa.array(v, pa.string()) for n, v in zip(names, padded, strict=True)})


def is_equal(table: pa.Table, name: str, value: str) -> NDArray[np.bool_]:
    return np.asarray(pc.equal(table[name], value), dtype=bool)


def factorize(column: Any) -> tuple[NDArray[np.int64], list[Any]]:
    """Returns each row's index into the distinct values, and those values."""
    distinct = pc.unique(column)
    return np.asarray(pc.index_in(column, distinct), dtype=np.int64), distinct.to_pylist()


def map_unique(column: Any, function: Callable[[Any], str | None]) -> pa.Array:
    """Applies a function once per distinct value."""
    codes, values = factorize(column)
    return pa.array([function(value) for value in values], pa.string()).take(codes)


def map_class_indices(column: Any, names: Sequence[str]) -> pa.Array:
    """Replaces the strings 0, 1 and so on by `names`, and keeps other values."""
    by_index = {str(index): name for index, name in enumerate(names)}
    return map_unique(column, lambda value: by_index.get(value, value))


def find_paths(paths: Any, candidates: Any) -> pa.Array:
    """Returns each path's index in `candidates`, or null. Falls back to comparing NFC forms."""
    indices = pc.index_in(paths, candidates)
    if not indices.null_count or pc.all(pc.string_is_ascii(paths)).as_py():
        return indices
    forms = (map_unique(c, partial(unicodedata.normalize, "NFC")) for c in (paths, candidates))
    return pc.coalesce(indices, pc.index_in(*forms))


def count_values(table: pa.Table, *names: str) -> dict[tuple[Any, ...], int]:
    """Counts the rows with each combination of values."""
    grouped = table.group_by(list(names)).aggregate([([], "count_all")])
    keys = zip(*(grouped[name].to_pylist() for name in names), strict=True)
    return dict(sorted(zip(keys, grouped["count_all"].to_pylist(), strict=True)))


def hash_to_uniform(hashes: Any, seed: int) -> NDArray[np.float64]:
    """Maps each hex digest to a number in [0, 1) that depends only on it and `seed`."""
    prefixes = "".join(pc.utf8_slice_codeunits(hashes, 0, 16).to_pylist())
    bits = np.frombuffer(bytes.fromhex(prefixes), ">u8") ^ np.uint64(seed)
    # SplitMix64's finaliser, so that seeds give unrelated orders.
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (bits >> np.uint64(11)) / 2.0**53


def is_in(column: Any, values: Iterable[str]) -> NDArray[np.bool_]:
    return np.asarray(pc.is_in(column, pa.array(list(values), pa.string())), dtype=bool)


def hash_text_table(table: pa.Table) -> str:
    """Returns the SHA-256 of the rows as lines of text."""
    sha256 = hashlib.sha256()
    for batch in table.to_batches(100_000):
        lines = pc.binary_join_element_wise(*batch.columns, "\n", " ").to_pylist()
        sha256.update("".join(lines).encode())
    return sha256.hexdigest()
