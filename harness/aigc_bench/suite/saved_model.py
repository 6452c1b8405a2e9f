"""Reads the model directory that `train` writes."""

import os
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from aigc_bench.io.errors import InputError
from aigc_bench.runs.records.model import ModelRecord

RECORD_FILE, SEEN_IMAGES_FILE = "model.json", "seen.parquet"


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    record: ModelRecord

    def read_seen_images(self) -> pa.Table:
        """`sha256, split, label, lineage` of the training images, and in newer models `phash`."""
        return pq.ParquetFile(self.folder / SEEN_IMAGES_FILE).read()


def read_model(directory: str | Path) -> SavedModel:
    directory = Path(os.path.expanduser(directory)).absolute()
    if not all(os.path.isfile(directory / name) for name in (RECORD_FILE, SEEN_IMAGES_FILE)):
        raise InputError(
            f"{directory} is not a model directory: it needs {RECORD_FILE} and {SEEN_IMAGES_FILE}. "
            "Create one with `aigc-bench train`."
        )
    return SavedModel(directory, ModelRecord.read(directory / RECORD_FILE))
