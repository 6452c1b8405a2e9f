"""Detectors with negligible cost, to measure the harness's overhead."""

import time
from statistics import NormalDist

from aigc_bench import Detector, hookimpl
from aigc_bench_detectors.models.inputs import ResizeToSquare


class Trivial(Detector):
    def score(self, batch):
        return [seed / 2**32 for seed in batch.seeds]


class Resized(Trivial):
    """Requests the same preprocessing as RIGID."""

    reads_images = False

    def preprocessors(self):
        return [ResizeToSquare()]


class Costly(Detector):
    """Takes 5 ms per sample. On `early_stop.py`'s files its AUC is near 0.8."""

    def score(self, batch):
        time.sleep(0.005 * len(batch))
        noise = NormalDist().inv_cdf
        pairs = zip(batch.images, batch.seeds, strict=True)
        return [noise((seed + 0.5) / 2**32) + 1.19 * (image.shape[1] > 32) for image, seed in pairs]


@hookimpl
def aigc_bench_detectors():
    return {"trivial": Trivial, "resized": Resized, "costly": Costly}
