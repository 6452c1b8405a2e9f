"""Trains `from-photos` on a directory of photos, and gives its AUC on a labelled dataset.

python benchmarks/from_photos.py PHOTOS DATASET MODEL [--limit 160] [--set data.size=208]

MODEL is trained only if it does not exist. PHOTOS must share no image with DATASET.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean

import aigc_bench

parser = argparse.ArgumentParser(description=__doc__)
for name in ("photos", "dataset", "model"):
    parser.add_argument(name, type=Path)
parser.add_argument("--limit", type=int, help="images of DATASET to score under the degradations")
parser.add_argument("--set", action="append", default=[], help="passed to `train`")
arguments = parser.parse_args()

if not arguments.model.exists():
    command = ["train", "from-photos", "--data", arguments.photos, "--out", arguments.model]
    overrides = [f"--set={setting}" for setting in arguments.set]
    subprocess.run([sys.executable, "-m", "aigc_bench", *command, *overrides], check=False)

with tempfile.TemporaryDirectory() as directory:
    suite = Path(directory, "suite.yaml")
    suite.write_text(
        "extends: robustness\nsplits: {train: 0, val: 0, test: 1}\n"
        f"detectors: [{{model: '{arguments.model.absolute()}', as: from-photos}}]"
    )
    for options in ({"conditions": ["clean"]}, {"limit": arguments.limit}):
        run = aigc_bench.run(suite, data=arguments.dataset, **options)
        cells = {cell["condition"]: cell for cell in run.leaderboard if cell["slice"] == "all"}
        clean = cells.pop("clean")
        print(f"{clean['n_real']} real and {clean['n_fake']} generated images")
        print(f"test images seen in training: {run.record.row('from-photos').seen_test_images}")
        print(f"clean AUC {clean['auc']:.3f} ({clean['auc_low']:.3f}-{clean['auc_high']:.3f})")
        print(f"TPR {clean['deployed_tpr']:.1%} at FPR {clean['deployed_fpr']:.1%}")
print(f"mean AUC over {len(cells)} degradations {fmean(c['auc'] for c in cells.values()):.3f}")
