"""Times the intervals against a scikit-learn loop, and `report` on a large simulated run.

Usage: python benchmarks/report_speed.py
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from aigc_bench.stats.decisions import Outputs
from aigc_bench.stats.metrics import EvaluationSet, estimate_metrics
from aigc_bench.stats.resampling import REPLICATES, Resampler
from inputs import GENERATORS
from measuring import measure

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from simulated_runs import build_images, write_simulated_run

IMAGE_COUNT, DETECTOR_COUNT, CONDITION_COUNT = 50_000, 5, 17


def time_intervals(size, timed_rounds=100):
    from sklearn.metrics import roc_auc_score

    rng, is_fake = np.random.default_rng(0), np.arange(size) >= size // 2
    scores = rng.normal(size=(CONDITION_COUNT, size)) + is_fake
    cells = [EvaluationSet(Outputs(row), ~is_fake, is_fake) for row in scores]
    started = time.perf_counter()
    estimate_metrics(cells, Resampler.from_images(is_fake))
    seconds, started = (time.perf_counter() - started) / len(scores), time.perf_counter()
    for _ in range(timed_rounds):
        indices = rng.integers(size // 2, size=size) + is_fake * (size // 2)
        roc_auc_score(is_fake, scores[0, indices])
    loop = (time.perf_counter() - started) * REPLICATES / timed_rounds
    print(f"{size:,} images: {seconds:.3f} s a cell, a loop {loop:.1f} s, {loop / seconds:.0f}x")


def write_large_run(directory):
    class_size, rng = IMAGE_COUNT // 2, np.random.default_rng(0)
    images = build_images(class_size, dict.fromkeys(GENERATORS, class_size // len(GENERATORS)))
    is_fake = np.arange(len(images)) >= class_size
    chains = {f"blur-{n}": [{"use": "blur", "sigma": n}] for n in range(1, CONDITION_COUNT)}
    chains = {"clean": [], **chains}
    scores = {
        f"detector-{index}": {
            name: rng.normal(size=len(images)) + is_fake * rng.uniform(1, 3) for name in chains
        }
        for index in range(DETECTOR_COUNT)
    }
    detectors = {"detector-0": {"has_probabilities": True}}
    write_simulated_run(directory, scores, images, chains, detectors=detectors)


def main():
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "run")
        measure(__file__, directory)
        seconds, memory = measure("-m", "aigc_bench", "report", directory)
        megabytes = (directory / "report.html").stat().st_size / 1e6
    shape = f"{DETECTOR_COUNT} x {CONDITION_COUNT} x {IMAGE_COUNT:,}"
    print(f"{shape}: {seconds:.1f} s, {memory:.2f} GB, page {megabytes:.1f} MB")
    for size in (1000, IMAGE_COUNT):
        time_intervals(size)


if __name__ == "__main__":
    if sys.argv[1:]:
        write_large_run(Path(sys.argv[1]))
    else:
        main()
