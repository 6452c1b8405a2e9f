"""The contract of a degradation."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from PIL import Image

from aigc_bench.plugins.settings import Plugin
from aigc_bench.runtime.context import Runtime

Goal = Literal["evade", "accuse"]
"""Which class a condition changes: the generated images, or the real ones."""


class Degradation(Plugin):
    """Transforms an image, as an upload, an edit or a repost might."""

    preserves_input: ClassVar[bool] = False
    """True if `apply` never modifies its input, which saves a copy. It is not inherited."""

    @abstractmethod
    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        """Returns the degraded RGB image. All randomness must come from `rng`."""

    def get_training_variant(self) -> "Degradation":
        """Returns the step that replaces this one in training, such as a random window."""
        return self


class RunsOnDevice:
    """A degradation that runs a network. Defining `setup` or `apply_batch` makes one.

    Each output is computed once, in the main process, and cached for all detectors. If it has a
    setting `goal`, only that class is changed, and the condition is reported as an attack.
    """

    def weights(self) -> Mapping[str, Path]:
        """Names the files that the output depends on, downloading them if necessary."""
        return {}

    def setup(self, runtime: Runtime) -> None:
        """Loads models, on a copy of the degradation. It is not called if no work is left."""

    def apply_batch(
        self: Any, images: Sequence[Image.Image], rngs: Sequence[np.random.Generator]
    ) -> Sequence[Image.Image]:
        """`apply` for several images, whose sizes may differ."""
        return list(map(self.apply, images, rngs))


def apply_degradation(
    degradation: Degradation, image: Image.Image, rng: np.random.Generator
) -> Image.Image:
    """Applies `degradation` and leaves `image` unchanged, copying it only where necessary."""
    return degradation.apply(copy_image_for(degradation, image), rng)


def copy_image_for(consumer: object, image: Image.Image) -> Image.Image:
    """`image` itself if the class of the degradation or preprocessor sets `preserves_input`."""
    return image if vars(type(consumer)).get("preserves_input") else image.copy()
