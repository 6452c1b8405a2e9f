"""Checks thresholds and confidence intervals on simulated scores whose true metrics are known.

Usage: python benchmarks/simulate_statistics.py [DATASETS]
Real images score N(0, 1), and generated images N(shift, 1).
"""

import sys
from collections import Counter

import numpy as np
from scipy.stats import norm, sem

from aigc_bench.stats.decisions import Outputs
from aigc_bench.stats.metrics import EvaluationSet, estimate_auc, estimate_metrics
from aigc_bench.stats.resampling import Resampler
from aigc_bench.stats.roc import compute_threshold


def print_threshold_fpr(real_count, simulation_count=4000):
    datasets = np.random.default_rng(real_count).normal(size=(simulation_count, real_count))
    fprs = norm.sf([compute_threshold(scores, 0.01) for scores in datasets])
    print(f"Mean FPR for 1%, {real_count:,} real images: {fprs.mean():.3%} (SE {sem(fprs):.3%})")


def print_coverage(dataset_count, size, auc):
    rng, is_fake, covered = np.random.default_rng(size), np.arange(2 * size) >= size, Counter()
    shift = np.sqrt(2) * norm.ppf(auc)
    tpr = norm.sf(norm.ppf(0.99) - shift)
    for seed in range(dataset_count):
        cell = EvaluationSet(
            Outputs(rng.normal(size=2 * size) + shift * is_fake), ~is_fake, is_fake
        )
        resampler = Resampler.from_images(is_fake, seed)
        (metrics,) = estimate_metrics([cell], resampler)
        for name, expected, estimate in (
            ("AUC", auc, metrics["auc"]),
            ("AUC of a slice", auc, estimate_auc(cell, cell.build_roc(), resampler)),
            ("TPR@1%FPR", tpr, metrics["tpr_at_1_fpr"]),
        ):
            low, high = estimate.interval
            covered[name] += low <= expected <= high
    rates = ", ".join(f"{name} {count / dataset_count:.1%}" for name, count in covered.items())
    print(f"Coverage, {size:,} images a class, AUC {auc}: {rates}")


if __name__ == "__main__":
    for real_count in (99, 100, 200, 1000):
        print_threshold_fpr(real_count)
    for size, auc in ((1000, 0.9), (500, 0.9), (100, 0.75)):
        print_coverage(int(sys.argv[1]) if sys.argv[1:] else 1000, size, auc)
