"""Measures the FPR that `calibrate` achieves: in simulations, and on held-out real images.

python benchmarks/calibration_fpr.py
python benchmarks/calibration_fpr.py --model MODEL --photos DIR [--limit 2000] [--set variant=s]
The second form calibrates on a random half of DIR, and runs `detect` on the other half.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import binomtest, norm

import aigc_bench
from aigc_bench.cli.options import parse_settings
from aigc_bench.sdk import list_image_files
from aigc_bench.stats.calibration import compute_calibrated_threshold, count_required_images

TARGET_FPR, CONFIDENCES = 0.01, (None, 0.95)


def simulate(simulation_count):
    """Scores are normal, so each threshold's true FPR is known."""
    rng = np.random.default_rng(0)
    for image_count in (299, 1000, 5000):
        scores = rng.normal(size=(simulation_count, 1, image_count))
        for confidence in CONFIDENCES:
            fprs = norm.sf(
                [compute_calibrated_threshold(s, TARGET_FPR, confidence) for s in scores]
            )
            mean, exceeded = (
                f"{values.mean():.3%} +- {values.std() / simulation_count**0.5:.3%}"
                for values in (fprs, fprs > TARGET_FPR)
            )
            print(f"n={image_count} confidence={confidence}: mean FPR {mean}; over it {exceeded}")


def format_rate(is_flagged):
    test = binomtest(int(np.sum(is_flagged)), len(is_flagged))
    low, high = test.proportion_ci()
    return f"{test.k}/{test.n} = {test.statistic:.2%} (95% CI {low:.2%} to {high:.2%})"


def measure_held_out_fpr(model, photos, limit, settings, directory):
    files = np.random.default_rng(0).permutation(sorted(list_image_files(photos)))[:limit].tolist()
    (calibration_directory := directory / "real").mkdir()
    for index, file in enumerate(files[::2]):
        shutil.copyfile(file, calibration_directory / f"{index}{file.suffix}")
    options = {"data": calibration_directory, "target_fpr": TARGET_FPR, "settings": settings}
    confidences = [c for c in CONFIDENCES if count_required_images(TARGET_FPR, c) <= len(files) / 2]
    records = [
        aigc_bench.calibrate(model, out=directory / "model", confidence=value, **options).record
        for value in confidences
    ]
    detections = aigc_bench.detect(files[1::2], model=directory / "model")
    scores = np.array([detection.score for detection in detections if not detection.error])
    if (previous := records[0].calibration.previous_threshold) is not None:
        print(f"before calibration: {format_rate(scores > previous)}")
    for confidence, record in zip(confidences, records, strict=True):
        fpr = format_rate(scores > record.threshold)
        print(f"confidence={confidence}, on {record.threshold_reals} images: {fpr}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=2000)
    parser.add_argument("--model", help="A model directory, or a published detector's name.")
    parser.add_argument("--photos", type=Path, help="Real images that the model never saw.")
    parser.add_argument("--limit", type=int, help="The number of images in both halves together.")
    parser.add_argument("--set", action="append")
    options = parser.parse_args()
    if not options.model:
        simulate(options.simulations)
        return
    with tempfile.TemporaryDirectory() as directory:
        settings = parse_settings(options.set)
        measure_held_out_fpr(
            options.model, options.photos, options.limit, settings, Path(directory)
        )


if __name__ == "__main__":
    main()
