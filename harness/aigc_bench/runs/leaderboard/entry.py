"""Reads and writes an entry. It is untrusted input: each size is checked before it is parsed."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from aigc_bench.io.errors import InputError
from aigc_bench.io.files import read_text, write_file_atomically
from aigc_bench.io.hashing import compute_digest
from aigc_bench.runs.leaderboard.protocol import Protocol
from aigc_bench.runs.records.leaderboard import EntryRecord, VerificationRecord
from aigc_bench.stats.roc import FloatArray

RECORD_FILE, SCORES_FILE = "entry.json", "scores.parquet"
MAX_RECORD_BYTES = 256_000
_HASH_BYTES, _SCORE_BYTES = 64, 8


@dataclass(frozen=True)
class Entry:
    directory: Path
    protocol: Protocol
    record: EntryRecord
    digest: str
    """Of the JSON values, so that git may convert the line endings."""

    @property
    def verification_path(self) -> Path:
        return self.protocol.get_directory("verifications") / f"{self.record.id}.json"

    def read_verification(self) -> VerificationRecord | None:
        """None if there is no record for exactly this entry."""
        if not self.verification_path.exists():
            return None
        record = VerificationRecord.read(self.verification_path)
        return record if record.entry == self.digest else None

    def write_verification(self, record: VerificationRecord) -> None:
        with write_file_atomically(self.verification_path) as temporary_path:
            temporary_path.write_text(record.to_json(), encoding="utf-8")

    def read_scores(self) -> FloatArray:
        """Of shape (conditions, images), in the protocol's order."""
        schema, images = _build_schema(self.protocol), self.protocol.images
        try:
            file = pq.ParquetFile(self.directory / SCORES_FILE)
            _require_layout(file, schema, len(images))
            table = file.read()
        except (OSError, ValueError, pa.ArrowException):
            raise InputError(f"{SCORES_FILE} is not a valid Parquet file.") from None
        if not table["sha256"].equals(images["sha256"].cast(schema[0].type)):
            raise InputError(f"{SCORES_FILE} does not list the protocol's images in their order.")
        scores = np.array([np.asarray(column) for column in table.columns[1:]])
        if not np.isfinite(scores).all():
            raise InputError(f"{SCORES_FILE} has scores that are missing or not finite.")
        return scores


def list_entry_directories(protocol: Protocol) -> list[Path]:
    return sorted(protocol.get_directory("entries").glob("[!.]*"))


def require_size(name: str, byte_count: int, protocol: Protocol) -> None:
    bytes_per_image = _HASH_BYTES + _SCORE_BYTES * len(protocol.condition_names)
    max_score_bytes = 2 * bytes_per_image * len(protocol.images) + 1_000_000
    if byte_count > (limit := MAX_RECORD_BYTES if name == RECORD_FILE else max_score_bytes):
        raise InputError(f"{name} may have at most {limit:,} bytes, got {byte_count:,}.")


def read_entry(directory: Path, protocol: Protocol) -> Entry:
    """Raises InputError, with no path in its message, for an invalid entry."""
    for path in (directory / RECORD_FILE, directory / SCORES_FILE):
        if directory.is_symlink() or path.is_symlink() or not path.is_file():
            raise InputError(f"{path.name} is missing, or is not a regular file.")
        require_size(path.name, path.stat().st_size, protocol)
    record = EntryRecord.read(directory / RECORD_FILE)
    if record.protocol != protocol.record.digest:
        raise InputError(f"it was not submitted to protocol {protocol.version}.")
    if record.id != directory.name:
        raise InputError(f"its name, release and submitter belong in the directory {record.id}.")
    digest = compute_digest(json.loads(read_text(directory / RECORD_FILE)))
    return Entry(directory, protocol, record, digest)


def write_scores(path: Path, protocol: Protocol, scores: Sequence[FloatArray]) -> None:
    table = pa.table([protocol.images["sha256"], *scores], schema=_build_schema(protocol))
    pq.write_table(table, path, compression="none", use_dictionary=False)


def _build_schema(protocol: Protocol) -> pa.Schema:
    scores = [(f"score:{name}", pa.float64()) for name in protocol.condition_names]
    return pa.schema([("sha256", pa.binary(_HASH_BYTES)), *scores])


def _require_layout(file: pq.ParquetFile, schema: pa.Schema, row_count: int) -> None:
    """With fixed widths and no compression, a file cannot expand beyond the protocol's size."""
    if not file.schema_arrow.equals(schema):
        raise InputError(f"{SCORES_FILE} must have sha256 and one column for each condition.")
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    for index in range(len(schema)):
        chunks = [group.column(index) for group in groups]
        counts = [chunk.num_values for chunk in chunks]
        if counts != [group.num_rows for group in groups] or sum(map(abs, counts)) != row_count:
            raise InputError(f"{SCORES_FILE} must have {row_count:,} rows, one for each image.")
        if any(chunk.compression != "UNCOMPRESSED" for chunk in chunks):
            raise InputError(f"{SCORES_FILE} must be uncompressed, as `submit` writes it.")
