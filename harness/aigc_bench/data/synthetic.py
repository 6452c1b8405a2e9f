"""Deterministic images whose scores show whether a saved model's detector has changed."""

import hashlib
from pathlib import Path

import numpy as np
import pyarrow as pa

from aigc_bench.io.files import write_file_atomically

SIDE, COUNT = 256, 6


def encode_synthetic_image(index: int) -> bytes:
    """Model directories store these files' hashes, so their bytes must never change."""
    return b"P6 %d %d 255\n" % (SIDE, SIDE) + _generate_pixels(index).tobytes()


def write_synthetic_images(cache: Path) -> pa.Table:
    records = []
    for index in range(COUNT):
        data = encode_synthetic_image(index)
        sha256, path = hashlib.sha256(data).hexdigest(), f"synthetic image {index + 1}"
        with write_file_atomically(file := cache / "files" / f"{sha256}.ppm") as temporary_path:
            temporary_path.write_bytes(data)
        records.append({"path": path, "file": str(file), "member": "", "sha256": sha256})
    return pa.Table.from_pylist(records)


def _generate_pixels(index: int) -> np.typing.NDArray[np.uint8]:
    """Multi-scale noise from a hash and integer arithmetic, independent of library versions."""
    total, weights = np.zeros((SIDE, SIDE, 3), np.int64), {64: 12, 16: 6, 4: index, 1: index}
    for block, weight in weights.items():
        side = SIDE // block
        noise = hashlib.shake_256(f"{index} {block}".encode()).digest(side * side * 3)
        layer = np.frombuffer(noise, np.uint8).reshape(side, side, 3).astype(np.int64)
        total += weight * layer.repeat(block, 0).repeat(block, 1)
    return (total * (10 - index) // (10 * sum(weights.values()))).astype(np.uint8)
