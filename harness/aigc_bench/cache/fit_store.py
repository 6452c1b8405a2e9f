"""Cached fits: a directory in `fits/` with what `save` wrote, and hidden metadata."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from aigc_bench.io.cache_directory import hash_path, mark_used
from aigc_bench.io.files import write_directory_atomically, write_file_atomically
from aigc_bench.runs.records.base import Record
from aigc_bench.runs.records.detector import ValidationCheck
from aigc_bench.runs.records.model import ReferenceScores

METADATA_FILE = ".fit.json"
"""Hidden, and so not part of the directory's digest."""


class FitMetadata(Record):
    digest: str
    """Of the files that `save` wrote."""
    threshold: float | None
    threshold_real_count: int
    val_check: ValidationCheck | None = None
    reference: ReferenceScores | None = None

    def save(self, directory: Path) -> None:
        with write_file_atomically(directory / METADATA_FILE) as temporary_path:
            temporary_path.write_text(self.model_dump_json())


def read_fit(directory: Path, cache: Path) -> FitMetadata | None:
    """None if the fit is missing, incomplete or damaged."""
    with suppress(OSError, ValueError):
        metadata = FitMetadata.model_validate_json((directory / METADATA_FILE).read_bytes())
        if metadata.digest == hash_path(directory, cache):
            mark_used(directory)
            return metadata
    return None


def write_fit_files(directory: Path, cache: Path, save: Callable[[Path], None]) -> str:
    """Returns their digest. The fit is incomplete until its metadata is saved too."""
    shutil.rmtree(directory, ignore_errors=True)
    with write_directory_atomically(directory) as temporary_directory:
        save(temporary_directory)
    return hash_path(directory, cache)
