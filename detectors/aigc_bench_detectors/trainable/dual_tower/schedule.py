"""Each training step's batch and learning rate, as pure functions of the step index."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from aigc_bench import TrainingData
from aigc_bench.sdk import create_keyed_rng
from aigc_bench_detectors.trainable.dual_tower.settings import Settings
from aigc_bench_detectors.trainable.dual_tower.views import compute_severities, sample_chain

DEGRADED_VIEW_COUNT = 2
WARMUP_FRACTION, MIN_LR_FACTOR = 0.03, 0.01
MIN_EPOCHS, MAX_EPOCHS, TARGET_STEP_COUNT = 3, 20, 240
MIN_BATCH_SIZE, MAX_BATCH_SIZE = 16, 64


@dataclass(frozen=True)
class Step:
    images: NDArray[np.intp]
    """Indices into the train split."""
    views: NDArray[np.intp]
    """Shape (images, views), with the clean view first."""
    is_fake: NDArray[np.bool_]
    severities: NDArray[np.float32]
    """Shape (images, degraded views, families)."""


class Schedule:
    def __init__(self, settings: Settings, data: TrainingData) -> None:
        self._settings, self._data = settings, data
        size = MIN_EPOCHS * len(data.train) // TARGET_STEP_COUNT // 2 * 2
        self.batch_size = settings.batch_size or min(max(size, MIN_BATCH_SIZE), MAX_BATCH_SIZE)
        self.steps_per_epoch = math.ceil(len(data.train) / self.batch_size)
        epochs = min(MAX_EPOCHS, math.ceil(TARGET_STEP_COUNT / self.steps_per_epoch))
        self.step_count = self.steps_per_epoch * (settings.epochs or max(MIN_EPOCHS, epochs))
        # Real images get half the sampling weight; the lineages divide the other half equally.
        strata = [example.lineage if example.is_fake else None for example in data.train]
        sizes = Counter(strata)
        weights = [1 / sizes[s] / (1 if s is None else len(sizes) - 1) for s in strata]
        self._cumulative = np.cumsum(weights)
        self._by_photo = defaultdict(list)
        for index, example in enumerate(data.train):
            self._by_photo[example.photo, example.is_fake].append(index)

    def sample_step(self, step_index: int) -> Step:
        seed, size, candidate_count = self._data.seed, self.batch_size, self._settings.views - 1
        rng = create_keyed_rng(seed, "training step", step_index)
        images = np.searchsorted(self._cumulative, rng.uniform(0, self._cumulative[-1], size))
        degraded = 1 + rng.random((size, candidate_count)).argsort(axis=1)[:, :DEGRADED_VIEW_COUNT]
        # A matched pair in one batch cancels its shared content, leaving the generator's artifacts.
        for first in range(0, size - 1, 2):
            example = self._data.train[int(images[first])]
            if partners := self._by_photo.get((example.photo, not example.is_fake)):
                images[first + 1], degraded[first + 1] = rng.choice(partners), degraded[first]
        examples = [self._data.train[index] for index in images.tolist()]
        targets = [
            compute_severities([sample_chain(seed, example.photo, view) for view in views])
            for example, views in zip(examples, degraded.tolist(), strict=True)
        ]
        is_fake = np.array([example.is_fake for example in examples])
        return Step(images, np.pad(degraded, ((0, 0), (1, 0))), is_fake, np.stack(targets))

    def compute_lr_factor(self, step_index: int) -> float:
        """Linear warm-up, then cosine decay to `MIN_LR_FACTOR`."""
        warmup_steps = math.ceil(WARMUP_FRACTION * self.step_count)
        if step_index < warmup_steps:
            return (step_index + 1) / warmup_steps
        progress = (step_index - warmup_steps) / max(1, self.step_count - warmup_steps - 1)
        return MIN_LR_FACTOR + (1 - MIN_LR_FACTOR) * (1 + math.cos(math.pi * progress)) / 2
