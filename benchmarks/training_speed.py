"""Measures the dual tower's training speed and peak memory, on the sample images.

Usage: python benchmarks/training_speed.py [KEY=VALUE]...
With no settings this is the full model, which needs a GPU.
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import torch
import yaml

import aigc_bench
from aigc_bench_detectors.trainable.dual_tower.trainer import DualTowerTask

WARM_UP_STEPS = 2


def measure_training_speed(settings, device="auto", limit=None):
    """Returns views per second, excluding loading and validation, and peak GPU memory in GB."""
    steps, original = [], DualTowerTask.train_step

    def time_step(self, step_index, batch):
        # A step ends by reading its loss, which synchronises the GPU.
        started = time.perf_counter()
        losses = original(self, step_index, batch)
        steps.append((batch[0].views.size, time.perf_counter() - started))
        return losses

    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.object(DualTowerTask, "train_step", time_step),
    ):
        aigc_bench.train(
            "robustness",
            detector="dual-tower",
            settings={f"dual-tower.{key}": value for key, value in settings.items()},
            out=Path(directory, "model"),
            cache=Path(directory, "cache"),
            device=device,
            limit=limit,
        )
    views, seconds = map(sum, zip(*steps[WARM_UP_STEPS:], strict=True))
    return views / seconds, torch.cuda.max_memory_allocated() / 1e9


if __name__ == "__main__":
    overrides = dict(argument.split("=", 1) for argument in sys.argv[1:])
    rate, peak = measure_training_speed(
        {"epochs": 12} | {k: yaml.safe_load(v) for k, v in overrides.items()}
    )
    print(f"{rate:.1f} views/s within steps, and at most {peak:.1f} GB on the GPU")
