"""Times whole runs, each with an empty cache, interleaved with baselines.

Usage: python benchmarks/scoring_speed.py [WORKLOAD...] [--images N] [--runs N] [--against A,B]
Baselines: the `careful` and `reference` loops, the Python `api`, and the command beside a `busy`
process. The gpu- workloads run only when they are named.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import median
from typing import NamedTuple

from scipy.stats import spearmanr

import aigc_bench
from inputs import write_photos, write_suite
from measuring import measure

JPEG, PNG = ((500, 375), "jpg"), ((1024, 1024), "png")
LOOPS = ("reference", "careful")
FIVE_CONDITIONS = "conditions: [clean, {use: jpeg, quality: [90, 50]}, {use: blur, sigma: [1, 2]}]"
WHOLE = "prepare: []"
DEFAULT_DETECTORS = """
  - {use: rigid, backbone: [dinov2-small, clip-b32, resnet50]}
  - {use: aeroblade, crop: 64}
  - {model: dual-tower-frozen}"""


class Workload(NamedTuple):
    images: int
    files: tuple
    detectors: str
    extra_yaml: str = ""


WORKLOADS = {
    "rigid": Workload(96, JPEG, "[{use: rigid, backbone: dinov2-small}]", WHOLE),
    "aeroblade": Workload(48, JPEG, "[{use: aeroblade, crop: 64}]"),
    "published": Workload(32, JPEG, "[univfd, {use: rine, variant: 2class}]", FIVE_CONDITIONS),
    "default": Workload(16, PNG, DEFAULT_DETECTORS),
    "gpu-rigid-jpeg": Workload(8192, JPEG, "[rigid]", WHOLE),
    "gpu-rigid-window": Workload(4096, PNG, "[rigid]"),
    "gpu-rigid-png": Workload(2048, PNG, "[rigid]", WHOLE),
    "gpu-aeroblade": Workload(1024, PNG, "[{use: aeroblade, crop: 512}]", WHOLE),
}


def prepare_workload(directory, workload, images):
    write_photos(directory / "data", images, *workload.files)
    if workload.detectors == DEFAULT_DETECTORS:
        name = "dual-tower-frozen"
        aigc_bench.train("robustness", detector=name, out=directory / name, cache=directory / "fit")
    return write_suite(directory, f"{workload.extra_yaml}\ndetectors: {workload.detectors}")


@contextmanager
def run_busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def time_variant(variant, suite, directory):
    options = ("--out", directory / variant, "--cache", tempfile.mkdtemp(dir=directory))
    if variant in LOOPS:
        return measure(Path(__file__).with_name("loops.py"), variant, suite, directory / variant)
    if variant == "api":
        call = "import aigc_bench, sys; s, o, c = sys.argv[1:]; aigc_bench.run(s, out=o, cache=c)"
        return measure("-c", call, suite, *options[1::2])
    with run_busy_process() if variant == "busy" else nullcontext():
        return measure("-m", "aigc_bench", "run", suite, *options)


def compare_speed(name, images, others, runs):
    with tempfile.TemporaryDirectory() as temporary_path:
        directory, variants = Path(temporary_path), ["command", *others]
        suite = prepare_workload(directory, WORKLOADS[name], images)
        rounds = [{c: time_variant(c, suite, directory) for c in variants} for _ in range(runs)]
        scores = aigc_bench.open_run(directory / "command").scores.to_pylist()
        loops = {c: json.loads((directory / c).read_text()) for c in variants if c in LOOPS}
    sample_count = len(scores) // len({row["detector"] for row in scores})
    print(f"{name}: {images:,} images, {sample_count:,} samples")
    for variant in variants:
        seconds, peak = map(median, zip(*(timings[variant] for timings in rounds), strict=True))
        ratios = [timings[variant][0] / timings["command"][0] for timings in rounds]
        print(
            f"  {variant}: {seconds:.1f} s, {sample_count / seconds:.1f} samples/s, "
            f"{peak:.1f} GB; takes "
            f"{median(ratios):.2f}x as long as the command ({min(ratios):.2f} to {max(ratios):.2f})"
        )
    for loop, loop_scores in loops.items():
        for detector in dict.fromkeys(row["detector"] for row in scores):
            rows = [row for row in scores if row["detector"] == detector]
            other = [loop_scores["{detector} {condition} {sha256}".format(**row)] for row in rows]
            agreement = spearmanr([row["score"] for row in rows], other).statistic
            print(
                f"  {detector}: rank correlation with the {loop} loop {agreement:.4f}", flush=True
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--images", type=int)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--against", default="careful", help="a subset of careful,reference,api,busy"
    )
    options = parser.parse_args()
    for name in options.workloads or [name for name in WORKLOADS if not name.startswith("gpu")]:
        compare_speed(
            name, options.images or WORKLOADS[name].images, options.against.split(","), options.runs
        )
