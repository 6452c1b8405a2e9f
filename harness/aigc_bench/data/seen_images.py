"""The images that a model's training saw, and how to recognise them in other data."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from aigc_bench.data.columns import is_equal, set_column
from aigc_bench.data.metadata import scan_image_metadata
from aigc_bench.data.names import EXTRA, REAL
from aigc_bench.data.near_duplicates import HASH_COLUMNS, compute_perceptual_hashes, match_images

SOURCE_FILE = EXTRA + "source_file"
"""The column in which a source names the real image that it cut an image from."""


def find_seen_images(images: pa.Table, seen: pa.Table) -> NDArray[np.bool_]:
    """Which of `images` are in `seen`, or are near duplicates of them in any orientation."""
    is_seen = np.asarray(pc.is_in(images["sha256"], seen["sha256"].combine_chunks()))
    if HASH_COLUMNS[0] in seen.column_names and HASH_COLUMNS[0] in images.column_names:
        return is_seen | (match_images(images, np.asarray(seen["phash"].drop_null())) >= 0)
    return is_seen


def add_source_files(
    seen: pa.Table, images: pa.Table, index: Path, workers: int | None
) -> pa.Table:
    """Adds the files that seen images were cut from, since no hash of a crop matches its file."""
    if SOURCE_FILE not in images.column_names:
        return seen
    is_seen = pc.is_in(images["sha256"], seen["sha256"].combine_chunks())
    files = pa.table({"file": images[SOURCE_FILE].filter(is_seen).unique()})
    constants = {"member": "", "split": "train", "label": REAL, "lineage": ""}
    for name, value in (constants | {"order": np.arange(len(files))}).items():
        files = set_column(files, name, value)
    files = scan_image_metadata(files, index.with_suffix(".sources.parquet"), workers)
    files = files.filter(is_equal(files, "error", ""))
    hashes = compute_perceptual_hashes(files, index.with_suffix(".sources-phash.parquet"), workers)
    files = set_column(files, "phash", hashes["phash"])
    return pa.concat_tables([seen, files.select(seen.column_names).cast(seen.schema)])
