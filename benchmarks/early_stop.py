"""Measures `run --margin` against the full run, and how often its intervals cover the true AUC.

Usage: python benchmarks/early_stop.py [coverage|speed]...
"""

import sys
import tempfile
from pathlib import Path
from statistics import NormalDist, median

import numpy as np

import aigc_bench
from aigc_bench.api.early_stop import compute_first_size, compute_next_size
from aigc_bench.stats.decisions import Outputs
from aigc_bench.stats.metrics import EvaluationSet, estimate_metrics
from aigc_bench.stats.resampling import Resampler
from inputs import encode_image, write_files, write_suite
from measuring import measure

IMAGES, AUC, MARGIN, RUNS = 100_000, 0.8, 0.01, 3


def compute_final_interval(seed, margin=MARGIN):
    """The leaderboard's interval where the stopping rule ends, on simulated scores."""
    is_fake = np.arange(IMAGES) % 2 == 1
    scores = np.random.default_rng(seed).normal(is_fake * 2**0.5 * NormalDist().inv_cdf(AUC))
    size = compute_first_size(IMAGES // 2, IMAGES)
    while True:
        cell = EvaluationSet(
            Outputs(scores[:size], None, None, None), ~is_fake[:size], is_fake[:size]
        )
        (metrics,) = estimate_metrics([cell], Resampler(is_fake[:size], np.arange(size), seed))
        low, high = metrics["auc"].interval
        if high - low <= 2 * margin or size == IMAGES:
            return low, high, size
        size = compute_next_size(size, high - low, margin, IMAGES)


def measure_coverage():
    lows, highs, sizes = np.array([compute_final_interval(seed) for seed in range(1000)]).T
    coverage = np.mean((lows <= AUC) & (highs >= AUC))
    print(f"coverage {coverage:.1%} in 1,000 runs; {sizes.min():.0f} to {sizes.max():.0f} images")


def measure_speed():
    with tempfile.TemporaryDirectory() as temporary_path:
        directory, plugin = Path(temporary_path), Path(__file__).with_name("trivial_plugin.py")
        list(
            write_files(
                directory / "data",
                IMAGES,
                encode_image((32, 32), "JPEG"),
                encode_image((34, 34), "PNG"),
            )
        )
        suite = write_suite(directory, "prepare: []\nconditions: [clean]\ndetectors: [costly]")

        def time_run(*arguments):
            options = (
                "--plugin",
                plugin,
                "--out",
                directory / "run",
                "--cache",
                tempfile.mkdtemp(dir=directory),
            )
            seconds, _ = measure("-m", "aigc_bench", "run", suite, *options, *arguments)
            run = aigc_bench.open_run(directory / "run")
            count, auc = len(run.scores), run.standings[0]["clean_auc"]
            print(
                f"{arguments or 'full'}: {seconds:.1f} s, {count:,} samples, AUC {auc:.3f}",
                flush=True,
            )
            return seconds

        ratios = [time_run() / time_run("--margin", MARGIN) for _ in range(RUNS)]
    print(f"--margin is {median(ratios):.1f}x as fast ({min(ratios):.1f} to {max(ratios):.1f})")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("coverage", "speed"):
        {"coverage": measure_coverage, "speed": measure_speed}[name]()
