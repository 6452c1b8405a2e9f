"""The images that a detector scores. They carry no label and no path."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from aigc_bench.io.errors import PluginError

if TYPE_CHECKING:
    import torch

Preprocessor = Callable[[Image.Image], NDArray[Any]]
"""Converts one image to an array. Equal preprocessors, such as frozen dataclasses, run once."""
RandomDraw = Callable[[int], NDArray[Any]]
"""Converts an image's seed to an array of a fixed shape. It must be hashable."""


class FeatureExtractor(Protocol):
    def extract(self, batch: Batch) -> torch.Tensor:
        """Returns one row of features per image."""


@dataclass(frozen=True)
class Sample:
    """One image under one condition."""

    seed: int
    pixels: NDArray[np.uint8] | None
    prepared: dict[Preprocessor, NDArray[Any] | PluginError] = field(default_factory=dict)
    short_side: int = 0
    other_windows: tuple[Sample, ...] = ()
    """With `windows` above 1, this sample is the centre window, and these are the rest."""

    def list_windows(self) -> list[Sample]:
        return [replace(self, other_windows=()), *self.other_windows]

    def replace_keys(self, keys: Mapping[Any, Any]) -> Sample:
        """Replaces each key of `prepared` with its value in `keys`."""
        return replace(
            self,
            prepared={keys[key]: array for key, array in self.prepared.items()},
            other_windows=tuple(window.replace_keys(keys) for window in self.other_windows),
        )

    def count_bytes(self) -> int:
        windows = self, *self.other_windows
        arrays = (a for window in windows for a in (window.pixels, *window.prepared.values()))
        return sum(getattr(array, "nbytes", 0) for array in arrays)

    def require_pixels(self) -> NDArray[np.uint8]:
        if self.pixels is None:
            raise PluginError(
                "a detector with `reads_images = False` may use only `preprocessors()`"
            )
        return self.pixels

    def preprocess(self, preprocessor: Preprocessor) -> NDArray[Any]:
        if preprocessor not in self.prepared:
            self.prepared[preprocessor] = preprocessor(Image.fromarray(self.require_pixels()))
        result = self.prepared[preprocessor]
        if isinstance(result, PluginError):
            raise result
        return result


@dataclass
class Batch:
    """Every accessor returns a copy, so one detector cannot change the next one's input."""

    _samples: Sequence[Sample]
    _features: dict[FeatureExtractor, torch.Tensor] = field(default_factory=dict)
    _draws: dict[tuple[Hashable, int], torch.Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, images: Iterable[Image.Image], seeds: Iterable[int] | None = None) -> Batch:
        """Builds a batch from PIL images, for a plugin's own tests."""
        pixels = [np.asarray(image.convert("RGB")) for image in images]
        seeds = range(len(pixels)) if seeds is None else seeds
        return cls([Sample(seed, array) for seed, array in zip(seeds, pixels, strict=True)])

    def __len__(self) -> int:
        return len(self._samples)

    @cached_property
    def images(self) -> list[torch.Tensor]:
        """uint8 RGB tensors of shape (3, H, W) on the CPU. Their sizes may differ."""
        import torch

        return [
            torch.from_numpy(sample.require_pixels().transpose(2, 0, 1).copy())
            for sample in self._samples
        ]

    @property
    def window_counts(self) -> list[int]:
        return [1 + len(sample.other_windows) for sample in self._samples]

    @property
    def windows(self) -> Batch:
        """Each image's windows as images of their own, consecutively."""
        samples = [window for sample in self._samples for window in sample.list_windows()]
        return Batch(samples, self._features, self._draws)

    @property
    def seeds(self) -> list[int]:
        """One seed per image, fixed by the suite's seed and the image's content."""
        return [sample.seed for sample in self._samples]

    def prepared(self, preprocessor: Preprocessor) -> list[NDArray[Any]]:
        """Each image after `preprocessor`, which loader workers ran if the detector lists it."""
        return [sample.preprocess(preprocessor).copy() for sample in self._samples]

    def stack_prepared(self, preprocessor: Preprocessor) -> torch.Tensor:
        """`prepared` as one CPU tensor, with one copy fewer. The arrays must have one shape."""
        import torch

        arrays = [sample.preprocess(preprocessor) for sample in self._samples]
        return torch.from_numpy(np.stack(arrays))

    def features(self, backbone: FeatureExtractor) -> torch.Tensor:
        """The backbone's features of these images, from one forward pass for all detectors."""
        if backbone not in self._features:
            self._features[backbone] = backbone.extract(self)
        return self._features[backbone].clone()

    def draws(self, purpose: Hashable, draw: Callable[[int], torch.Tensor]) -> torch.Tensor:
        """Stacks `draw(seed)` for each image, drawn once for all conditions and detectors."""
        import torch

        for seed in self.seeds:
            if (purpose, seed) not in self._draws:
                self._draws[purpose, seed] = draw(seed)
        return torch.stack([self._draws[purpose, seed] for seed in self.seeds])
