"""Resamples source images, or groups of them, within each class."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from aigc_bench.stats.roc import BoolArray, FloatArray

REPLICATES = 1000
WEIGHTS_PER_BLOCK = 500_000
Weights = NDArray[np.int32]


@dataclass(frozen=True)
class Resampler:
    """The test images: their class, and the unit (an image or its group) that each belongs to."""

    is_fake: BoolArray
    unit: NDArray[np.int64]
    seed: int = 0

    @classmethod
    def from_images(cls, is_fake: BoolArray, seed: int = 0) -> "Resampler":
        return cls(is_fake, np.arange(len(is_fake)), seed)

    @cached_property
    def _is_grouped(self) -> bool:
        return bool(self.unit.max(initial=-1) + 1 < len(self.unit))

    def count_units(self, mask: BoolArray) -> int:
        if not self._is_grouped:
            return int(np.count_nonzero(mask))
        return int(np.count_nonzero(np.bincount(self.unit[mask])))

    def count_units_per_class(self, mask: BoolArray) -> int:
        return min(self.count_units(mask & self.is_fake), self.count_units(mask & ~self.is_fake))

    def compute_standard_error(self, influence: FloatArray) -> float:
        """The standard error that resampling would give, from each image's influence."""
        by_unit = np.bincount(self.unit, influence) if self._is_grouped else influence
        return float(np.sqrt(np.square(by_unit).sum()))

    def iter_weights(self) -> Iterator[Weights]:
        """Blocks of shape (replicates, images): how often each image was drawn."""
        fake_fraction = np.bincount(self.unit, self.is_fake) / np.bincount(self.unit)
        # Groups that hold both classes are a stratum of their own, and so stay whole.
        stratum = (fake_fraction > 0).astype(int) + (fake_fraction == 1)
        strata = [np.flatnonzero(stratum == value) for value in np.unique(stratum)]
        rng = np.random.default_rng(self.seed)
        step = max(1, WEIGHTS_PER_BLOCK // len(self.unit))
        for start in range(0, REPLICATES, step):
            rows = min(step, REPLICATES - start)
            counts = np.empty((rows, len(stratum)), np.int32)
            for members in strata:
                size = len(members)
                indices = rng.integers(size, size=(rows, size)) + size * np.arange(rows)[:, None]
                flat_counts = np.bincount(indices.ravel(), minlength=indices.size)
                counts[:, members] = flat_counts.reshape(rows, -1)
            yield counts.take(self.unit, axis=1)
