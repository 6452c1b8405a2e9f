"""The threshold of `detect --tiles`, as `model.json` stores it."""

import math

import numpy as np

from aigc_bench.runs.records.base import Record


class TileCalibration(Record):
    thresholds: list[float]
    """For the maximum score of 1, 2, 4, 8, ... tiles."""

    def get_threshold(self, tile_count: int) -> float:
        exponents = range(len(self.thresholds))
        return float(np.interp(math.log2(tile_count), exponents, self.thresholds))
