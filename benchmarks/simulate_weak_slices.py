"""Counts how often `errors` reports a weak slice in simulated runs, with and without a true one.

Usage: python benchmarks/simulate_weak_slices.py [RUNS]
Images have one of 12 generators or sources, 3 formats, 5 sizes and 30 values of a suite's column.
"""

import sys

import numpy as np
import pyarrow as pa
from scipy.special import ndtri

from aigc_bench.analysis.error_analysis import ErrorAnalysis
from aigc_bench.analysis.score_matrix import ScoreMatrix
from aigc_bench.stats.decisions import Outputs

TPR, FPR = 0.88, 0.05


def measure_report_rate(runs, class_size=1000, condition_count=1, group_size=1, png_tpr=None):
    """With `png_tpr`, only that slice counts. Images of a group share their metadata and score."""
    rng, is_fake = np.random.default_rng(0), np.arange(2 * class_size) >= class_size
    groups, report_count = np.arange(2 * class_size) // group_size, 0

    def draw_column(values):
        return rng.choice(values, 2 * class_size)[groups]

    for _ in range(runs):
        formats = draw_column(["PNG", "JPEG", "WEBP"])
        images = {
            "sha256": np.arange(2 * class_size).astype(str),
            "label": np.where(is_fake, "fake", "real"),
            "group": groups.astype(str),
            "generator": draw_column(np.arange(12).astype(str)),
            "format": formats,
            "short_side": draw_column([200, 400, 800, 1600, 3200]),
            "column:topic": draw_column(np.arange(30).astype(str)),
        }
        tpr = np.where(formats == "PNG", png_tpr or TPR, TPR)
        means = ndtri(np.where(is_fake, tpr, FPR))
        outputs = {
            ("detector", str(cell)): Outputs(
                rng.normal(size=2 * class_size)[groups] + means, threshold=0
            )
            for cell in range(condition_count)
        }
        slices = ErrorAnalysis(ScoreMatrix(pa.table(images), outputs, 0), list(outputs)).weak_slices
        report_count += any(png_tpr is None or weak.value == "PNG" for weak in slices)
    return report_count / runs


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 2000
    for title, runs, settings in (
        ("no weak slice", count, {}),
        ("no weak slice, 17 conditions", count // 2, {"condition_count": 17}),
        ("no weak slice, groups of 5", count // 2, {"group_size": 5}),
        ("no weak slice, 10,000 images per class", count // 2, {"class_size": 10_000}),
        (
            "TPR 0.23 on PNG, 100 images per class",
            count // 10,
            {"class_size": 100, "png_tpr": 0.23},
        ),
        ("TPR 0.75 on PNG", count // 10, {"png_tpr": 0.75}),
    ):
        print(
            f"{title} ({runs:,} runs): found in {measure_report_rate(runs, **settings):.1%}",
            flush=True,
        )
