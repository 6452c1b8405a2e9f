"""Decodes each file of a chunk once, and builds each of its samples once for all detectors."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from aigc_bench.cache.score_store import Mask
from aigc_bench.data.decode import UnreadableImageError
from aigc_bench.data.image_ref import ImageRef
from aigc_bench.engine.samples import PreparedImage
from aigc_bench.engine.windows import apply_condition, build_windowed_sample, prepare_windows
from aigc_bench.plugins.batch import Preprocessor, Sample
from aigc_bench.suite.model import DetectorConfig, Steps

MAX_HELD_PIXELS, MAX_PENDING_BYTES = 32_000_000, 2**27
PreparedImages = dict[int, dict[str, list[PreparedImage]]]
"""Each image's windows, by its index and then by `DetectorInputs.pipeline`."""


@dataclass(frozen=True)
class DetectorInputs:
    """What one detector needs from the loader."""

    config: DetectorConfig
    mask: Mask
    pipeline: str
    """The key of its `prepare` and `finish` steps. Detectors with equal keys share samples."""
    preprocessors: Sequence[Preprocessor]


@dataclass(frozen=True)
class SampleBatch:
    """A chunk's samples under one condition, by the image's index."""

    chunk: int
    condition: int
    pipeline: str
    samples: dict[int, Sample]
    seconds: dict[Preprocessor, float]
    """The total over the samples."""

    @cached_property
    def size(self) -> int:
        """In bytes."""
        return sum(map(Sample.count_bytes, self.samples.values()))

    def concat(self, other: Self) -> Self:
        seconds = {p: self.seconds.get(p, 0) + time for p, time in other.seconds.items()}
        return replace(self, samples=self.samples | other.samples, seconds=self.seconds | seconds)

    def replace_keys(self, keys: Mapping[Any, Any]) -> Self:
        """Swaps preprocessors for their indices or back, so that they need not be picklable."""
        samples = {index: sample.replace_keys(keys) for index, sample in self.samples.items()}
        return replace(self, samples=samples, seconds={keys[k]: t for k, t in self.seconds.items()})


@dataclass(frozen=True)
class ChunkEnd:
    chunk: int
    unreadable: dict[int, str]
    decoding_seconds: float
    degrading_seconds: float

    def replace_keys(self, keys: Mapping[Any, Any]) -> Self:
        return self


@dataclass(frozen=True)
class Loader:
    images: Sequence[ImageRef]
    conditions: Sequence[Steps]
    inputs: Sequence[DetectorInputs]
    seed: int

    def load(self, indices: range) -> Iterator[SampleBatch | ChunkEnd]:
        """Holds few large images at a time. Their samples still fill a batch, if they are small."""
        prepared: PreparedImages = {}
        pending: dict[tuple[int, str], SampleBatch] = {}
        unreadable, pixel_count, decoding_seconds, degrading_seconds = {}, 0, 0.0, 0.0
        reads_images = any(inputs.config.detector.reads_images for inputs in self.inputs)
        max_pixels = MAX_HELD_PIXELS if reads_images else MAX_HELD_PIXELS // 4
        for index in indices:
            start_time = time.perf_counter()
            try:
                prepared[index] = self._prepare_image(index)
                images = (w.image for windows in prepared[index].values() for w in windows)
                pixel_count += sum(image.width * image.height for image in images)
            except UnreadableImageError as error:
                unreadable[index] = str(error)
            decoding_seconds += time.perf_counter() - start_time
            if pixel_count < max_pixels and index != indices[-1]:
                continue
            start_time = time.perf_counter()
            for batch in self._build_batches(indices.start, prepared):
                degrading_seconds += time.perf_counter() - start_time - sum(batch.seconds.values())
                key = batch.condition, batch.pipeline
                pending[key] = pending[key].concat(batch) if key in pending else batch
                if (
                    index == indices[-1]
                    or sum(b.size for b in pending.values()) > MAX_PENDING_BYTES
                ):
                    yield pending.pop(key)
                start_time = time.perf_counter()
            prepared, pixel_count = {}, 0
        yield from pending.values()
        yield ChunkEnd(indices.start, unreadable, decoding_seconds, degrading_seconds)

    def _prepare_image(self, index: int) -> dict[str, list[PreparedImage]]:
        ref = self.images[index]
        configs = {i.pipeline: i.config for i in self.inputs if i.mask[:, index].any()}
        if not configs:
            return {}
        image = ref.decode()
        return {
            pipeline: prepare_windows(image, c, self.seed, ref.sha256)
            for pipeline, c in configs.items()
        }

    def _build_batches(self, chunk: int, prepared: PreparedImages) -> Iterator[SampleBatch]:
        for condition in range(len(self.conditions)):
            for pipeline in dict.fromkeys(inputs.pipeline for inputs in self.inputs):
                batch = SampleBatch(chunk, condition, pipeline, {}, defaultdict(float))
                for index, images in prepared.items():
                    self._add_sample(batch, index, images)
                if batch.samples:
                    yield batch

    def _add_sample(
        self, batch: SampleBatch, index: int, images: dict[str, list[PreparedImage]]
    ) -> None:
        if consumers := [
            i
            for i in self.inputs
            if i.pipeline == batch.pipeline and i.mask[batch.condition, index]
        ]:
            batch.samples[index] = build_windowed_sample(
                apply_condition(images[batch.pipeline], self.conditions[batch.condition]),
                self.seed,
                self.images[index].sha256,
                dict.fromkeys(p for inputs in consumers for p in inputs.preprocessors),
                any(inputs.config.detector.reads_images for inputs in consumers),
                batch.seconds,
            )
