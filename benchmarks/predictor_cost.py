"""Compares `predict` on one image with the bare model, and tracks memory over many calls.

python benchmarks/predictor_cost.py MODEL IMAGE... [--set variant=s] [--calls 10000]
MODEL is a model directory or a published detector. Times are medians of this process's CPU time.
"""

import argparse
import io
import statistics
import time
from pathlib import Path

import psutil
import torch
from PIL import Image

import aigc_bench
from aigc_bench.api.loaded_model import load_serving_suite
from aigc_bench.cli.options import parse_settings
from aigc_bench.engine.windows import apply_condition, prepare_windows
from aigc_bench.plugins.batch import Batch, Sample
from aigc_bench.sdk import choose_runtime


def load_bare_model(model, settings, device):
    """Decodes with Pillow, preprocesses and calls the detector, with none of the checks."""
    config = load_serving_suite(model, settings, ()).detectors[-1]
    detector = config.detector
    detector.setup(choose_runtime(device))
    if config.model and hasattr(detector, "load"):
        detector.load(config.model.folder)

    def score(data):
        image = Image.open(io.BytesIO(data)).convert("RGB")
        windows = apply_condition(prepare_windows(image, config, 0, ""), ())
        samples = [Sample(0, None, {p: p(w) for p in detector.preprocessors()}) for w in windows]
        with torch.no_grad():
            return detector.assess(Batch.of(windows) if detector.reads_images else Batch(samples))

    return score


def measure_seconds(function, data):
    start_time = time.process_time()
    function(data)
    return time.process_time() - start_time


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--set", action="append")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--calls", type=int, default=10_000)
    options = parser.parse_args()
    settings = parse_settings(options.set)
    predictor = aigc_bench.load_model(options.model, settings=settings, device=options.device)
    functions = predictor.predict, load_bare_model(options.model, settings, options.device)
    files = [path.read_bytes() for path in options.images]
    for path, data in zip(options.images, files, strict=True):
        seconds = [[measure_seconds(f, data) for f in functions] for _ in range(options.repeats)]
        full, bare = map(statistics.median, zip(*seconds, strict=True))
        print(f"{path}: predict {full * 1e3:.1f} ms, bare {bare * 1e3:.1f} ms, {full / bare:.3f}x")
    for call in range(1, options.calls + 1):
        # Trailing bytes give each call another hash, so that no cache could hide a leak.
        (detection,) = predictor.predict(files[call % len(files)] + b"%d" % call)
        assert detection.verdict, detection.error
        if call % max(1, options.calls // 10) == 0:
            print(f"{call:,} calls: {psutil.Process().memory_info().rss / 1e6:.1f} MB resident")


if __name__ == "__main__":
    main()
