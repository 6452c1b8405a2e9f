"""Compares each detector with reference scores from a separate implementation.

Usage: python benchmarks/reference_scores.py SHARED [--fp32] [DETECTOR...]
SHARED holds corpus/ and reference/. With --fp32, the default precision is also compared with fp32.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import aigc_bench

SUITE = """
detectors:
  - {use: rigid, backbone: [dinov2-small, clip-b32, resnet50, dinov2-large]}
  - {use: aeroblade, as: aeroblade-64, crop: 64}
"""


def compute_scores(data, detectors, precision):
    with tempfile.TemporaryDirectory() as directory:
        suite = Path(directory, "reference.yaml")
        suite.write_text(SUITE)
        out = Path(directory, "run")
        run = aigc_bench.run(suite, data=data, detectors=detectors, precision=precision, out=out)
    assert not run.failed, run.failed
    scores = {}
    for row in run.scores.to_pylist():
        scores.setdefault(row["detector"], {})[row["path"]] = row["score"]
    return scores


def measure_agreement(is_fake, actual, expected):
    auc, expected_auc = roc_auc_score(is_fake, actual), roc_auc_score(is_fake, expected)
    return {
        "auc": auc,
        "other auc": expected_auc,
        "auc gap": abs(auc - expected_auc),
        "rank correlation": spearmanr(actual, expected).statistic,
        "median relative difference": np.median(np.abs(np.divide(actual, expected) - 1)),
    }


def is_within_tolerance(name, metrics):
    if name.startswith("aeroblade"):
        return metrics["median relative difference"] < 0.02 and metrics["rank correlation"] >= 0.99
    floor = 0.95 if name == "rigid-dinov2-small" else 0.88
    return metrics["auc gap"] <= 0.02 and metrics["rank correlation"] >= floor


def print_result(title, metrics, passed):
    text = ", ".join(f"{key} {value:.4f}" for key, value in metrics.items())
    print(f"{'ok  ' if passed else 'MISS'} {title}: {text}")
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("detectors", nargs="*")
    parser.add_argument("--fp32", action="store_true")
    options = parser.parse_intermixed_args()
    default = compute_scores(options.shared / "corpus", options.detectors, "auto")
    fp32_scores = (
        compute_scores(options.shared / "corpus", options.detectors, "fp32") if options.fp32 else {}
    )
    results = []
    for name, scores in default.items():
        text = (options.shared / "reference" / f"{name}.csv").read_text()
        rows = list(csv.DictReader(text.splitlines()))
        is_fake = [row["label"] == "fake" for row in rows]
        actual = [scores[row["path"]] for row in rows]
        expected = [
            1 - float(r["cosine"]) if "cosine" in r else -float(r["distance"]) for r in rows
        ]
        metrics = measure_agreement(is_fake, actual, expected)
        results.append(
            print_result(
                f"{name} against the reference", metrics, is_within_tolerance(name, metrics)
            )
        )
        if fp32_scores:
            metrics = measure_agreement(
                is_fake, actual, [fp32_scores[name][row["path"]] for row in rows]
            )
            passed = metrics["auc gap"] <= 0.005 and metrics["rank correlation"] >= 0.99
            results.append(print_result(f"{name} against fp32", metrics, passed))
    raise SystemExit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
