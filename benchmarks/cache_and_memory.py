"""Measures the peak memory of a run with six large detectors, under several `--memory` limits.

Usage: python benchmarks/cache_and_memory.py
This file is also the plugin of its own runs.
"""

import tempfile
from pathlib import Path

import numpy as np

from aigc_bench import Detector, hookimpl
from inputs import write_photos, write_suite
from measuring import measure

WEIGHTS_BYTES, DETECTOR_COUNT = 600_000_000, 6


class Heavy(Detector):
    file: Path

    def setup(self, runtime):
        self.model = np.fromfile(self.file, np.uint8)

    def score(self, batch):
        return batch.seeds


@hookimpl
def aigc_bench_detectors():
    return {"heavy": Heavy}


def measure_peak_memory(directory):
    write_photos(directory / "data", 16, (64, 64), "jpg")
    names = [f"{index}.bin" for index in range(DETECTOR_COUNT)]
    for index, name in enumerate(names):
        with open(directory / name, "wb") as file:
            file.write(bytes([index]))
            file.truncate(WEIGHTS_BYTES)
    suite = write_suite(
        directory, f"conditions: [clean]\ndetectors: [{{use: heavy, file: {names}}}]"
    )
    for limit_gb in (0.7, 1.3, 4):
        options = (
            "--plugin",
            __file__,
            "--memory",
            limit_gb,
            "--fresh",
            "all",
            "--cache",
            directory,
        )
        _, peak = measure("-m", "aigc_bench", "run", suite, *options, "--out", directory / "run")
        print(f"--memory {limit_gb}: peak {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        measure_peak_memory(Path(directory))
