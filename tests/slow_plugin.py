"""A detector that is slow, and logs its process id for each sample."""

import os
import time
import zlib

from aigc_bench import Detector, hookimpl


class Slow(Detector):
    declares_all_inputs = True

    seconds: float = 0.01

    def score(self, batch):
        time.sleep(self.seconds * len(batch))
        with open("scored.log", "a") as log:
            log.write(f"{os.getpid()}\n" * len(batch))
        pairs = zip(batch.images, batch.seeds, strict=True)
        return [zlib.crc32(image.numpy().tobytes(), seed) for image, seed in pairs]


@hookimpl
def aigc_bench_detectors():
    return {"slow": Slow}
