"""Measures what the host spends to feed a device, alternating with another installation.

Usage: python benchmarks/host_overhead.py [WORKLOAD...] [--baseline PYTHON] [--runs N]
The detector is RIGID with no network. Time inside torch's operators counts as the device's.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from inputs import write_photos, write_suite

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import tiny_models


class Workload(NamedTuple):
    image_count: int
    size: tuple[int, int]
    extension: str
    batch_size: int
    conditions: str = ""


WORKLOADS = {
    "jpeg": Workload(64, (500, 375), "jpg", 32),
    "png": Workload(16, (1024, 1024), "png", 8),
    "one-condition": Workload(384, (500, 375), "jpg", 64, "conditions: [clean]"),
    "12-megapixel": Workload(32, (4000, 3000), "jpg", 16, "conditions: [clean]"),
}


def measure_workloads(python, directory, names):
    """One process runs all workloads, each with an empty cache."""
    arguments = [json.dumps([str(directory / n), WORKLOADS[n].batch_size]) for n in names]
    command = [python, Path(__file__).with_name("host_probe.py"), *arguments]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return dict(zip(names, map(json.loads, output.splitlines()), strict=True))


def print_ratios(name, ours, theirs):
    print(f"{name}: batches of {ours[0]['batch_size']:g} against {theirs[0]['batch_size']:g}")
    for metric in ("main_ms", "workers_ms", "peak_gb"):
        ratios = [a[metric] / b[metric] for a, b in zip(ours, theirs, strict=True)]
        values = [median(run[metric] for run in runs) for runs in (ours, theirs)]
        print(
            f"  {metric}: {values[0]:.2f} against {values[1]:.2f}, "
            f"ratio {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        )
    difference = np.abs(np.subtract(ours[0]["scores"], theirs[0]["scores"])).max()
    print(f"  largest score difference: {difference:.1e}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--baseline", default=sys.executable, help="another installation's python")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_path:
        root = Path(temporary_path)
        backbone = tiny_models.tiny_backbone.__wrapped__(root)()
        for name in options.workloads:
            write_photos(root / name / "data", *WORKLOADS[name][:3])
            detectors = f"detectors: [{{use: probed-rigid, backbone: {backbone}}}]"
            write_suite(root / name, f"prepare: []\n{WORKLOADS[name].conditions}\n{detectors}")
        rounds = [
            [
                measure_workloads(p, root, options.workloads)
                for p in (sys.executable, options.baseline)
            ]
            for _ in range(options.runs)
        ]
    for name in options.workloads:
        print_ratios(name, *([results[side][name] for results in rounds] for side in (0, 1)))
