"""Measures the FPR of `detect --tiles` on large photos, and on 0.3-megapixel crops of them.

python benchmarks/tile_fpr.py MODEL PHOTOS [--target-fpr 0.05]

A random half of PHOTOS sets the thresholds, once at each size. The other half is scored at both.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import aigc_bench
from aigc_bench.sdk import ImageRef, crop_centre, list_image_files
from calibration_fpr import format_rate

SMALL_SIZE = 640, 480

parser = argparse.ArgumentParser(description=__doc__)
for name in ("model", "photos"):
    parser.add_argument(name, type=Path)
parser.add_argument("--target-fpr", type=float, default=0.05)
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as directory:
    root, sizes = Path(directory), ("whole", "cropped")
    photos = np.random.default_rng(0).permutation(sorted(list_image_files(arguments.photos)))
    for index, file in enumerate(photos):
        whole, cropped = (root / size / ("real", "test")[index % 2] for size in sizes)
        for path in (whole, cropped):
            path.mkdir(parents=True, exist_ok=True)
        (whole / f"{index}{file.suffix}").symlink_to(file.absolute())
        crop_centre(ImageRef(str(file)).decode(), SMALL_SIZE).save(cropped / f"{index}.png")
    options = {"out": root / "model", "target_fpr": arguments.target_fpr, "tiles": True}
    calibrations = {
        size: aigc_bench.calibrate(
            arguments.model, data=root / size / "real", **options
        ).record.tiles
        for size in sizes
    }
    for size in sizes:
        with aigc_bench.load_model(root / "model", tiles=True) as predictor:
            detections = predictor.predict(list_image_files(root / size / "test"))
        for source, tiles in calibrations.items():
            flags = [
                bool(d.tiles) and d.score > tiles.get_threshold(len(d.tiles)) for d in detections
            ]
            print(f"calibrated on {source}, tested on {size}: {format_rate(flags)}")
