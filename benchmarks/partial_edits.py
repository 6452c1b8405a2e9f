"""Compares `detect --tiles` with the central window, on photos with a quarter replaced.

python benchmarks/partial_edits.py MODEL PAIRS PHOTOS [--target-fpr 0.05] [--window 200]

PAIRS is the output of `data synth --partial`. PHOTOS are other real images of that size, which set
the thresholds. MODEL must have seen neither.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import norm

import aigc_bench
from aigc_bench.sdk import ImageRef, crop_centre, list_image_files
from aigc_bench.stats.roc import Roc
from calibration_fpr import format_rate

parser = argparse.ArgumentParser(description=__doc__)
for name in ("model", "pairs", "photos"):
    parser.add_argument(name, type=Path)
parser.add_argument("--target-fpr", type=float, default=0.05)
parser.add_argument("--window", type=int, default=200, help="the side of MODEL's window")
arguments = parser.parse_args()

# Both copies of a photo have one file name, so sorting aligns them.
real, edited = (sorted(list_image_files(arguments.pairs / label)) for label in ("real", "fake"))
files, is_edited = real + edited, np.repeat([False, True], len(real))
centres = [crop_centre(ImageRef(str(file)).decode(), (arguments.window,) * 2) for file in files]

rocs = {}
with tempfile.TemporaryDirectory() as directory:
    options = {"data": arguments.photos, "out": directory, "target_fpr": arguments.target_fpr}
    aigc_bench.calibrate(arguments.model, tiles=True, **options)
    for name, images in {"central window": centres, "tiles": files}.items():
        with aigc_bench.load_model(directory, tiles=name == "tiles") as predictor:
            detections = predictor.predict(images)
        # A flat image has no score, and ranks lowest.
        margins = np.array(
            [-np.inf if d.score is None else d.score - d.threshold for d in detections]
        )
        rocs[name] = Roc.from_scores(margins, is_edited)
        print(f"{name}: AUC {rocs[name].compute_auc():.3f}")
    print(f"tiles flagged, edited: {format_rate(margins[is_edited] > 0)}")
    print(f"tiles flagged, untouched: {format_rate(margins[~is_edited] > 0)}")

# DeLong's paired test. A photo and its edited copy are one unit.
central, tiled = rocs.values()
gain = tiled.compute_auc() - central.compute_auc()
influence = (tiled.compute_influence() - central.compute_influence()).reshape(2, -1).sum(axis=0)
error = np.linalg.norm(influence)
print(f"AUC gain {gain:+.3f} ± {1.96 * error:.3f}, p = {2 * norm.sf(abs(gain) / error):.2g}")
