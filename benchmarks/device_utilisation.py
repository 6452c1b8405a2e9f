"""Measures how busy the engine keeps a simulated device that takes 1 ms a sample, asynchronously.

Usage: python benchmarks/device_utilisation.py
"""

import sys
import tempfile
import time
from pathlib import Path

import aigc_bench
from aigc_bench.engine import scoring_pass
from aigc_bench_detectors.models.inputs import ResizeToSquare
from inputs import write_photos, write_suite

SECONDS_PER_SAMPLE, INPUT = 0.001, ResizeToSquare(64)
INTERVALS = []
"""The start and end time of each batch on the device."""


class DeviceScores:
    def __init__(self, values):
        start_time = max(time.perf_counter(), INTERVALS[-1][1] if INTERVALS else 0)
        self.values, self.end_time = values, start_time + SECONDS_PER_SAMPLE * len(values)
        INTERVALS.append((start_time, self.end_time))

    def tolist(self):
        time.sleep(max(0, self.end_time - time.perf_counter()))
        return self.values


class SimulatedRead(scoring_pass.DeferredRead):
    """Replaces CUDA's events."""

    is_enabled = True

    def start(self, scores, length):
        self.scores = scores
        return self.is_enabled

    def wait(self):
        return self.scores.tolist(), SECONDS_PER_SAMPLE * len(self.scores.values)


class Simulated(aigc_bench.Detector):
    declares_all_inputs = True
    reads_images = False

    def preprocessors(self):
        return [INPUT]

    def score(self, batch):
        return DeviceScores(batch.stack_prepared(INPUT)[:, 0, 0, 0].tolist())


@aigc_bench.hookimpl
def aigc_bench_detectors():
    return {"simulated": Simulated}


def measure_utilisation(suite):
    INTERVALS.clear()
    options = {"plugins": [sys.modules[__name__]], "batch_size": 64, "device": "cpu"}
    aigc_bench.score_shard(suite, "1/1", cache=tempfile.mkdtemp(dir=suite.parent), **options)
    return sum(end - start for start, end in INTERVALS) / (INTERVALS[-1][1] - INTERVALS[0][0])


if __name__ == "__main__":
    scoring_pass.DeferredRead = SimulatedRead
    with tempfile.TemporaryDirectory() as temporary_path:
        write_photos(Path(temporary_path, "data"), 1024, (64, 64), "jpg")
        conditions = "conditions: [clean, flip, {use: crop, fraction: [0.9, 0.8, 0.7]}]"
        suite = write_suite(
            Path(temporary_path), f"prepare: []\n{conditions}\ndetectors: [simulated]"
        )
        for SimulatedRead.is_enabled in (True, False) * 3:
            mode = "one batch late" if SimulatedRead.is_enabled else "at once"
            print(f"scores read {mode}: busy {measure_utilisation(suite):.1%}", flush=True)
