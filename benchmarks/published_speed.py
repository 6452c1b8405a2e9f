"""Times each published detector with seeded weights, and UnivFD with and without RINE.

python benchmarks/published_speed.py [--precision bf16] [--only shared DETECTOR...]
Results are CPU seconds per image, including preprocessing.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import torch

from aigc_bench import Batch
from aigc_bench.sdk import Runtime
from aigc_bench_detectors.published.detectors import PUBLISHED

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import seeded_checkpoints as seeded

CASES = seeded.load_recorded()["cases"]


def write_seeded_settings(name, directory):
    return seeded.write_files(CASES[name], directory, CASES[name].get("blocks", 1))


def measure_cpu_seconds(detectors, side):
    images = seeded.load_images([(side, side)] * 2)
    started, batch = time.process_time(), Batch.of(images)
    for detector in detectors:
        detector.score(batch)
    return (time.process_time() - started) / len(images)


def time_detector(name, directory, runtime):
    detector = PUBLISHED[name.partition("/")[0]](**write_seeded_settings(name, directory))
    detector.setup(runtime)
    measure_cpu_seconds([detector], 32)
    small, large = (measure_cpu_seconds([detector], side) for side in (256, 1024))
    print(f"{name:26} {small:6.2f} s at 256 px, {large:6.2f} s at 1024 px")


def time_shared_pass(directory, runtime):
    rine = PUBLISHED["rine"](**write_seeded_settings("rine/4class", directory))
    torch.save(torch.nn.Linear(768, 1).state_dict(), Path(directory, "fc.pth"))
    univfd = PUBLISHED["univfd"](checkpoint=Path(directory, "fc.pth"), backbone=rine.backbone)
    for detector in (rine, univfd):
        detector.setup(runtime)
    timings = [
        (measure_cpu_seconds([univfd], 256), measure_cpu_seconds([univfd, rine], 256))
        for _ in range(4)
    ]
    alone, together = map(min, zip(*timings, strict=True))
    print(f"univfd {alone:.2f} s, with rine {together:.2f} s: {together / alone:.3f} times")


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--only", nargs="+", choices=["shared", *CASES], default=["shared", *CASES])
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as directory:
            runtime = Runtime("cpu", options.precision)
            if name == "shared":
                time_shared_pass(directory, runtime)
            else:
                time_detector(name, directory, runtime)


if __name__ == "__main__":
    main()
