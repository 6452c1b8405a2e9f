"""Listing, hashing and reading headers, with an empty cache."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import aigc_bench
from aigc_bench.data.decode import decode
from inputs import encode_image, make_photo, write_files


def write_dataset(kind, count):
    if kind == "npz":
        for seed, label in enumerate(("real", "fake")):
            Path("data", label).mkdir(parents=True)
            pixels = np.random.default_rng(seed).integers(0, 256, (count // 2, 32, 32, 3), np.uint8)
            np.savez(f"data/{label}/images.npz", pixels)
        return "data"
    lines = list(
        write_files(
            Path("data"), count, encode_image((64, 64), "JPEG"), encode_image((64, 64), "PNG")
        )
    )
    rows = [dict(zip(("path", "label"), line.split(","), strict=False)) for line in lines]
    manifest = Path(f"data/list.{kind}")
    if kind == "csv":
        manifest.write_text("path,label,generator\n" + "".join(lines))
    elif kind == "jsonl":
        manifest.write_text("\n".join(map(json.dumps, rows)))
    elif kind == "parquet":
        rows = [{"image": Path("data", r["path"]).read_bytes(), "label": r["label"]} for r in rows]
        pq.write_table(pa.Table.from_pylist(rows), manifest, row_group_size=100)
    else:
        return "data" if kind == "directory" else shutil.make_archive("archive", kind, "data")
    return manifest


@pytest.mark.parametrize("count", [1000, 10_000])
@pytest.mark.parametrize(
    "kind", ["directory", "csv", "jsonl", "parquet", "zip", "tar", "gztar", "npz"]
)
def test_reader(benchmark, kind, count):
    benchmark.group = f"readers, {count:,} images"
    data = write_dataset(kind, count)
    images = benchmark(lambda: aigc_bench.load_images(data, cache=tempfile.mkdtemp(dir=".")))
    assert len(images) == count


@pytest.mark.parametrize("side", [200, 1024])
@pytest.mark.parametrize("extension", ["jpg", "png", "webp", "avif", "tiff"])
def test_decoding(benchmark, extension, side):
    benchmark.group = f"decoding, {side} px"
    make_photo(0, (side, side)).save(f"photo.{extension}")
    assert benchmark(decode, Path(f"photo.{extension}").read_bytes()).size == (side, side)
