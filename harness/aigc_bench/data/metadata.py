"""Hashes each file and reads its header, caching the results until the file changes."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from aigc_bench.data.columns import factorize
from aigc_bench.data.decode import UnreadableImageError, open_header
from aigc_bench.data.image_ref import ImageRef, split_into_read_batches
from aigc_bench.io.cache_directory import get_file_stamp
from aigc_bench.io.files import write_file_atomically
from aigc_bench.runtime.workers import map_files

METADATA_SCHEMA = pa.schema(
    {
        "sha256": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "bytes": pa.int64(),
        "format": pa.string(),
        "jpeg_quality": pa.int8(),
        "has_exif": pa.bool_(),
        "has_colour_profile": pa.bool_(),
        "error": pa.string(),
    }
)
# The luminance table of the JPEG standard (annex K), which libjpeg scales by quality.
_STANDARD_LUMA = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
).ravel()
ROWS_PER_BLOCK = 100_000
EXIF_IFD_TAG = 0x8769


def scan_image_metadata(table: pa.Table, index: Path, workers: int | None = None) -> pa.Table:
    """Adds the `METADATA_SCHEMA` columns. `error` is "" for a file whose header could be read."""
    codes, files = factorize(table["file"])
    stamps = pa.array(map(get_file_stamp, files), pa.string(), size=len(files)).take(codes)
    del files
    keys = pc.binary_join_element_wise(table["file"], table["member"], stamps, " ")
    results = map_with_index(
        _read_metadata, METADATA_SCHEMA, table, keys, index, "Reading files", workers
    )
    for name in METADATA_SCHEMA.names:
        table = table.append_column(name, results[name])
    return table


def map_with_index(
    examine: Callable[[ImageRef], dict[str, Any]],
    schema: pa.Schema,
    images: pa.Table,
    keys: Any,
    index: Path,
    title: str,
    workers: int | None,
) -> pa.Table:
    """Applies `examine` to each image whose key is null or absent from the cache `index`."""
    cached = _read_index(index, schema.append(pa.field("key", pa.string())))
    indices = np.asarray(pc.index_in(keys, cached["key"], skip_nulls=True).fill_null(-1)).copy()
    # In listing order, so that each part of an archive or table is read once.
    missing = np.flatnonzero(indices < 0)
    missing = missing[np.argsort(np.asarray(images["order"])[missing])]
    indices[missing] = len(cached) + np.arange(len(missing))
    parts = [cached.drop_columns("key")]
    for start in range(0, len(missing), ROWS_PER_BLOCK):
        block = images.select(["file", "member"]).take(missing[start : start + ROWS_PER_BLOCK])
        refs = list(map(ImageRef, *(column.to_pylist() for column in block.columns)))
        description = f"{title} ({start + len(refs):,} of {len(missing):,})"
        rows = map_files(examine, split_into_read_batches(refs), description, workers)
        parts.append(pa.Table.from_pylist(list(rows), schema))
    results = pa.concat_tables(parts).take(indices)
    if len(missing):
        with write_file_atomically(index) as temporary_path:
            readable = results.append_column("key", keys).filter(pc.equal(results["error"], ""))
            pq.write_table(
                readable, temporary_path, write_page_checksum=True, use_dictionary=["format"]
            )
    return results


def _read_index(index: Path, schema: pa.Schema) -> pa.Table:
    with suppress(OSError, pa.ArrowException):
        cached = pq.ParquetFile(index, page_checksum_verification=True).read()
        if cached.schema == schema:
            return cached
    return schema.empty_table()


def _read_metadata(image: ImageRef) -> dict[str, Any]:
    try:
        data = image.read()
        header = open_header(data)
    except UnreadableImageError as error:
        return {"error": str(error)}
    luma = getattr(header, "quantization", {}).get(0)
    return {
        "sha256": hashlib.sha256(data).hexdigest(),
        "width": header.width,
        "height": header.height,
        "bytes": len(data),
        "format": "JPEG" if header.format == "MPO" else header.format,
        "jpeg_quality": _estimate_jpeg_quality(tuple(luma)) if luma else 0,
        # `getexif` would decode a PNG. TIFF keeps EXIF among its own tags.
        "has_exif": "exif" in header.info or EXIF_IFD_TAG in getattr(header, "tag_v2", ()),
        "has_colour_profile": bool(header.info.get("icc_profile")),
        "error": "",
    }


@lru_cache(maxsize=1024)
def _estimate_jpeg_quality(luma: tuple[int, ...]) -> int:
    scale = 100 * float(np.median(np.divide(luma, _STANDARD_LUMA)))
    return max(1, round(5000 / scale if scale > 100 else (200 - scale) / 2))
