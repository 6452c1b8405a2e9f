"""Measures how often the default gate trips on simulated pairs of releases.

Usage: python benchmarks/simulate_gate.py [PAIRS]
Each release sets its threshold on its own validation set. Pairs go through the code of `compare`.
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy.special import ndtri

from aigc_bench.analysis.comparison.changes import RunPair
from aigc_bench.analysis.comparison.gate import GateConfig, mark_regressions
from aigc_bench.analysis.score_matrix import ScoreMatrix
from aigc_bench.runs.records.detector import DetectorRecord
from aigc_bench.runs.records.run import ConditionRecord, RunRecord, SuiteRecord
from aigc_bench.sdk import compute_threshold
from aigc_bench.stats.decisions import Outputs

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from simulated_runs import build_images

TARGET_FPR = 0.01
METRICS = GateConfig().metrics


@dataclass(frozen=True)
class Scenario:
    validation_sizes: tuple[int, int]
    class_size: int = 1000
    condition_count: int = 1
    auc: float = 0.9
    correlation: float = 0.9
    """Between the two releases' scores. Conditions are independent, which is the hardest case."""
    generated_std: float = 1
    has_heavy_tails: bool = False
    auc_drop: float = 0
    """Of the new release, in its last condition."""
    new_fpr: float | None = None
    """The true FPR of a miscalibrated new threshold."""

    def measure_trip_rate(self, pair_count):
        rng, images = np.random.default_rng(0), build_images(self.class_size)
        trip_count, comparability, resampler = 0, None, ScoreMatrix(images, {}, 0).resampler
        for _ in range(pair_count):
            first, other = rng.normal(size=(2, self.condition_count, len(images)))
            second = self.correlation * first + np.sqrt(1 - self.correlation**2) * other
            thresholds = [
                compute_threshold(self._shape_noise(rng.normal(size=size)), TARGET_FPR)
                for size in self.validation_sizes
            ]
            if self.new_fpr is not None:
                thresholds[1] = -ndtri(self.new_fpr)
            scores = self._build_scores(first, 0), self._build_scores(second, self.auc_drop)
            old, new = map(build_run, [images] * 2, scores, thresholds, self.validation_sizes)
            runs = RunPair(old, new, {})
            # Every pair has the same images, so they are matched and grouped once.
            vars(old.matrix)["resampler"] = vars(new.matrix)["resampler"] = resampler
            comparability = comparability or runs.comparability
            vars(runs).update(comparability=comparability, matrices=(old.matrix, new.matrix))
            changes = list(runs.compute_changes(runs.detectors[0], METRICS))
            (marked,) = mark_regressions([changes], METRICS, 0, len(changes))
            trip_count += any(change.regressed for change in marked)
        return trip_count / pair_count

    def _shape_noise(self, noise):
        return np.sinh(noise) if self.has_heavy_tails else noise

    def _build_scores(self, noise, auc_drop):
        aucs = np.full((self.condition_count, 1), self.auc)
        aucs[-1] -= auc_drop
        real, generated = np.split(self._shape_noise(noise), 2, axis=1)
        separation = ndtri(aucs) * np.hypot(1, self.generated_std)
        return np.hstack([real, generated * self.generated_std + separation])


def build_run(images, scores, threshold, validation_size):
    """An in-memory run of one detector, with only the fields that the gate reads."""
    names = [f"condition-{index}" for index in range(len(scores))]
    detector = DetectorRecord.model_construct(
        name="detector",
        status="ok",
        is_control=False,
        seen_lineages=[],
        threshold=threshold,
        target_fpr=TARGET_FPR,
        threshold_reals=validation_size,
    )
    conditions = [
        ConditionRecord.model_construct(name=name, chain=[{"use": name}]) for name in names
    ]
    suite = SuiteRecord.model_construct(
        conditions=conditions, threshold_conditions=names[:1], detectors=[]
    )
    cells = {("detector", n): Outputs(s, threshold) for n, s in zip(names, scores, strict=True)}
    record = RunRecord.model_construct(rows=[detector], suite=suite)
    return SimpleNamespace(folder=Path(), record=record, matrix=ScoreMatrix(images, cells, 0))


def main(pair_count):
    print("The fraction of pairs that trips, with 100 and with 1,000 real validation images")
    many = {"condition_count": 17}
    for title, divisor, options in (
        ("equal", 1, {}),
        ("equal, 5 conditions", 8, {"condition_count": 5}),
        ("equal, 17 conditions", 20, many),
        ("equal, 150 test images per class", 4, {"class_size": 150}),
        ("equal, uncorrelated scores", 4, {"correlation": 0}),
        ("equal, AUC 0.99, narrow generated scores", 4, {"auc": 0.99, "generated_std": 0.4}),
        ("equal, heavy tails", 4, {"auc": 0.99, "has_heavy_tails": True}),
        ("equal, AUC 0.6, 150 test images per class", 4, {"auc": 0.6, "class_size": 150}),
        ("AUC falls by 0.02 in one of 17 conditions", 80, many | {"auc_drop": 0.02}),
        ("the threshold flags nothing", 80, many | {"new_fpr": 0}),
        *((f"FPR rises to {fpr:.0%}", 80, many | {"new_fpr": fpr}) for fpr in (0.05, 0.2, 0.5)),
    ):
        count = pair_count // divisor
        small, large = (Scenario((n, n), **options).measure_trip_rate(count) for n in (100, 1000))
        print(f"{title} ({count:,} pairs): {small:.1%}, {large:.1%}", flush=True)
    for sizes in ((100, 1000), (1000, 100), (30, 30)):
        rate = Scenario(sizes).measure_trip_rate(pair_count // 4)
        print(
            f"equal, validation sizes {sizes} ({pair_count // 4:,} pairs): {rate:.1%}", flush=True
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 4000)
