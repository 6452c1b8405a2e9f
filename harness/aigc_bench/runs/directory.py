"""Reads and writes the files of a run directory from which all others are derived."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from aigc_bench.io.files import (
    require_replaceable,
    write_directory_atomically,
    write_file_atomically,
)
from aigc_bench.runs.records.run import RunRecord

RECORD_FILE, SCORES_FILE, IMAGES_FILE = "run.json", "scores.parquet", "images.parquet"
IMAGE_COLUMNS = ["path", "sha256", "label", "lineage", "split"]
ROWS_PER_BATCH = 200_000


@dataclass(frozen=True, repr=False)
class StoredRun:
    folder: Path
    record: RunRecord
    """The contents of `run.json`."""
    _parquet: pa.Buffer
    """Held in memory, since a later run may replace the directory."""

    @classmethod
    def from_table(cls, directory: Path, record: RunRecord, scores: pa.Table) -> Self:
        sink = pa.BufferOutputStream()
        pq.write_table(scores, sink, compression="zstd")
        return cls(directory, record, sink.getvalue())

    @classmethod
    def read(cls, directory: Path) -> Self:
        record = RunRecord.read(directory / RECORD_FILE)
        return cls(directory, record, pa.py_buffer((directory / SCORES_FILE).read_bytes()))

    def write(self, obsolete_files: Collection[str] = ()) -> None:
        require_run_directory(self.folder)
        obsolete_files = [*obsolete_files, IMAGES_FILE]
        with write_directory_atomically(self.folder, obsolete_files) as temporary_directory:
            (temporary_directory / SCORES_FILE).write_bytes(self._parquet)
            (temporary_directory / RECORD_FILE).write_text(self.record.to_json(), encoding="utf-8")

    def write_image_list(self, images: pa.Table) -> None:
        """Lists the images of every split, so that `reproduce` can name one that has changed."""
        with write_file_atomically(self.folder / IMAGES_FILE) as temporary_path:
            pq.write_table(images.select(IMAGE_COLUMNS), temporary_path, compression="zstd")

    def read_image_list(self) -> pa.Table | None:
        """None for a merged run, and for a run of an older release."""
        path = self.folder / IMAGES_FILE
        return pq.ParquetFile(path).read(IMAGE_COLUMNS) if path.is_file() else None

    @property
    def scores(self) -> pa.Table:
        """The contents of `scores.parquet`."""
        return self._open_scores().read()

    @property
    def score_columns(self) -> list[str]:
        return self._open_scores().schema_arrow.names

    def iter_score_batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Streams `scores.parquet`, for a run that is too large to decompress at once."""
        yield from self._open_scores().iter_batches(ROWS_PER_BATCH, None, columns)

    @property
    def failed(self) -> dict[str, str]:
        """The cause for each detector that failed, or that could not score some images."""
        return {r.name: r.reason for r in self.record.rows if r.status in ("failed", "partial")}

    def _open_scores(self) -> pq.ParquetFile:
        return pq.ParquetFile(pa.BufferReader(self._parquet))


def require_run_directory(directory: Path) -> None:
    require_replaceable(directory, RECORD_FILE, "run directory")
