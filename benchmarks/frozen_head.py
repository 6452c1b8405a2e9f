"""Compares `dual-tower-frozen` with scikit-learn's logistic regression on the same features.

Usage: python benchmarks/frozen_head.py DATA [--seeds 0,1,2,3,4] [--views N]
"""

import argparse
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import aigc_bench
from aigc_bench.suite.load import load_suite
from aigc_bench_detectors.trainable.dual_tower import linear_heads
from aigc_bench_detectors.trainable.dual_tower.linear_heads import fit_linear_heads
from aigc_bench_detectors.trainable.dual_tower.towers import load_frozen_tower

DETECTOR = "dual-tower-frozen"
FROZEN = load_suite("robustness", detectors=[DETECTOR]).detectors[0].detector
MODELS = []


def fit_both(bank, data, penalty):
    """scikit-learn gets all training views too, and the validation AUC selects its penalty."""
    views = bank.shape[1]
    labels = np.repeat([example.is_fake for example in (*data.train, *data.val)], views)
    rows, split = bank.flatten(0, 1).cpu().numpy(), len(data.train) * views
    models = [
        make_pipeline(StandardScaler(), LogisticRegression(alpha=alpha, class_weight="balanced"))
        for alpha in (300, 100, 30, 10)
    ]
    aucs = [
        roc_auc_score(
            labels[split:], m.fit(rows[:split], labels[:split]).decision_function(rows[split:])
        )
        for m in models
    ]
    MODELS.append(models[np.argmax(aucs)])
    return fit_linear_heads(bank, data, penalty)


class Regression(aigc_bench.Detector):
    def setup(self, runtime):
        self._towers = [load_frozen_tower(name, FROZEN, runtime) for name in FROZEN.towers]

    def preprocessors(self):
        return [FROZEN.tower_input]

    def score(self, batch):
        features = torch.cat([batch.features(tower) for tower in self._towers], dim=1)
        return MODELS[-1].decision_function(features.cpu().numpy())


def measure_clean_aucs(data, seed, views):
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.object(linear_heads, "fit_linear_heads", fit_both),
    ):
        run = aigc_bench.run(
            "robustness",
            data=data,
            detectors=[DETECTOR, Regression()],
            conditions=["clean"],
            settings={f"{DETECTOR}.views": views},
            seed=seed,
            out=Path(directory, "run"),
            cache=Path(directory, "cache"),
        )
        return {row["detector"]: round(row["clean_auc"], 3) for row in run.standings}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", default="0,1,2,3,4")
    parser.add_argument("--views", type=int, default=FROZEN.views)
    options = parser.parse_args()
    for seed in map(int, options.seeds.split(",")):
        print(f"seed {seed}: {measure_clean_aucs(options.data, seed, options.views)}", flush=True)
