"""Cached scores: immutable Parquet parts, in `scores/DETECTOR KEY/SCORE SET/`.

A score set is what one pass computed for one detector. No pass adds to another's set, so the scores
from before and after a change of an unkeyed input stay separate.
"""

import json
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import Field

from aigc_bench.io.cache_directory import mark_used
from aigc_bench.io.files import write_file_atomically
from aigc_bench.runs.records.base import Record
from aigc_bench.runs.records.cost import InferenceCost
from aigc_bench.runs.records.model import ReferenceScores

FLUSH_INTERVAL_SECONDS = 5
MIN_BLOCK_ROWS = 100_000
SCHEMA = pa.schema(
    {
        "condition": pa.string(),
        "sha256": pa.string(),
        "score": pa.float64(),
        "probability": pa.float64(),
        "eqi": pa.float64(),
        "verdict": pa.string(),
        "seconds": pa.float32(),
        "short_side": pa.int32(),
    }
)
_KEY_COLUMNS = ["condition", "sha256"]
Mask = NDArray[np.bool_]
"""A selection of samples, of shape (conditions, images)."""


class ScoreSet(Record):
    detector_key: str
    name: str = Field(default_factory=lambda: f"{time.time_ns()}-{uuid.uuid4().hex[:8]}")
    """Names sort by age."""
    run_id: str
    job_key: str
    """Only a run with the same key may resume or gather it."""
    status: Literal["running", "shard", "finished"]
    """A set stays `running` if its run is interrupted, and `shard` until a run has gathered it."""
    is_from_shard: bool
    """Then a run on any kind of device may use it."""
    device_kind: str
    device_name: str
    batch_size: int
    reference: ReferenceScores | None = None
    cost: InferenceCost | None = None
    warning: str = ""
    """Why its scores are not reproducible. No other run uses such a set."""

    def get_directory(self, cache: Path) -> Path:
        return cache / "scores" / self.detector_key / self.name

    def save(self, cache: Path) -> None:
        with write_file_atomically(self.get_directory(cache) / "about.json") as temporary_path:
            temporary_path.write_text(self.model_dump_json())


def list_score_sets(cache: Path, detector_key: str) -> list[ScoreSet]:
    """The newest first."""
    mark_used(cache / "scores" / detector_key)
    score_sets = []
    for file in sorted((cache / "scores" / detector_key).glob("*/about.json"), reverse=True):
        with suppress(OSError, ValueError):
            score_sets.append(ScoreSet.model_validate_json(file.read_bytes()))
    return score_sets


class ScoreWriter:
    """Buffers records, and writes a part for each directory every few seconds."""

    def __init__(self) -> None:
        self._buffers: dict[Path, list[dict[str, Any]]] = defaultdict(list)
        self._flush_time = time.monotonic()
        self._journal_name = f"{uuid.uuid4().hex}.jsonl"

    def add(self, directory: Path, records: list[dict[str, Any]], is_durable: bool) -> None:
        """With `is_durable`, a journal holds the records until their part is written."""
        if records:
            self._buffers[directory] += records
        if records and is_durable:
            directory.mkdir(parents=True, exist_ok=True)
            with (directory / self._journal_name).open("a") as journal:
                journal.writelines(json.dumps(record) + "\n" for record in records)
        if time.monotonic() - self._flush_time >= FLUSH_INTERVAL_SECONDS:
            self.flush()

    def flush(self) -> None:
        for directory in list(self._buffers):
            table = pa.Table.from_pylist(self._buffers[directory], SCHEMA)
            with write_file_atomically(directory / f"{uuid.uuid4().hex}.parquet") as temporary_path:
                pq.write_table(table, temporary_path, write_page_checksum=True)
            del self._buffers[directory]
            (directory / self._journal_name).unlink(missing_ok=True)
        self._flush_time = time.monotonic()


class StoredScores(NamedTuple):
    indices: NDArray[np.intp]
    """For each record, the flat index of its sample in a `Mask`."""
    records: pa.Table

    def select(self, mask: Mask) -> "StoredScores":
        is_selected = mask.ravel()[self.indices]
        return StoredScores(self.indices[is_selected], self.records.filter(is_selected))


def read_scores(directory: Path, condition_keys: Sequence[str], hashes: Any) -> StoredScores:
    """Matches records to conditions by their key, and to distinct images by their SHA-256."""
    indices, tables = [], []
    # The key columns are most of a part's size, so they are dropped a block at a time.
    for block in _iter_blocks(directory, max(len(hashes), MIN_BLOCK_ROWS)):
        conditions = _find_indices(block["condition"], pa.array(condition_keys, pa.string()))
        images = _find_indices(block["sha256"], hashes)
        # Two conditions may have one definition, and so one key.
        for condition, key in enumerate(condition_keys):
            rows = np.flatnonzero((conditions == condition_keys.index(key)) & (images >= 0))
            indices.append(condition * len(hashes) + images[rows])
            tables.append(block.drop_columns(_KEY_COLUMNS).take(rows))
    unique_indices, rows = np.unique(np.concatenate(indices), return_index=True)
    return StoredScores(unique_indices, pa.concat_tables(tables).take(rows))


def align_scores(parts: Sequence[StoredScores], shape: tuple[int, ...]) -> list[pa.Table]:
    """For each condition, a record for each image. Those that no part has are null."""
    empty = SCHEMA.empty_table().drop_columns(_KEY_COLUMNS)
    records = pa.concat_tables([empty, *(part.records for part in parts)]).combine_chunks()
    rows, start = np.full(shape, -1), 0
    for part in parts:
        rows.flat[part.indices] = np.arange(start, start := start + len(part.indices))
    return [records.take(pa.array(indices, mask=indices < 0)) for indices in rows]


def _iter_blocks(directory: Path, min_rows: int) -> Iterator[pa.Table]:
    yield from map(_read_journal, directory.rglob("*.jsonl"))
    parts, row_count = [SCHEMA.empty_table()], 0
    for path in sorted(directory.rglob("*.parquet")):
        # A damaged part counts as missing, so its scores are computed again.
        with suppress(OSError, ValueError, pa.ArrowException):
            part = pq.ParquetFile(path, page_checksum_verification=True).read()
            if part.schema == SCHEMA:
                parts.append(part)
                row_count += len(part)
        if row_count >= min_rows:
            yield pa.concat_tables(parts).combine_chunks()
            parts, row_count = parts[:1], 0
    yield pa.concat_tables(parts).combine_chunks()


def _read_journal(path: Path) -> pa.Table:
    """The records that a killed run had not flushed. The last line may be truncated."""
    records = []
    with suppress(OSError, ValueError), path.open() as lines:
        for line in lines:
            records.append(json.loads(line))
    return pa.Table.from_pylist(records, SCHEMA)


def _find_indices(values: Any, value_set: Any) -> NDArray[np.intp]:
    return np.asarray(pc.index_in(values, value_set).fill_null(-1), np.intp)
