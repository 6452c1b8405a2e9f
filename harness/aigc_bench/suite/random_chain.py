"""A condition that draws a different chain of degradations for each image."""

from typing import Any, ClassVar

import numpy as np
from PIL import Image
from pydantic import Field, SkipValidation

from aigc_bench.plugins.degradation import Degradation, apply_degradation
from aigc_bench.plugins.settings import Plugin


class RandomChain(Degradation):
    """Samples distinct entries in random order, and one value from the sweep of each."""

    entries: SkipValidation[list[list[Any]]]
    """The steps that each entry of the suite expands to."""
    length: list[int] = Field(min_length=1)

    declares_all_inputs: ClassVar[bool] = True
    preserves_input: ClassVar[bool] = True

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        for index in rng.permutation(len(self.entries))[: rng.choice(self.length)]:
            steps = self.entries[index]
            degradation = steps[rng.integers(len(steps))].degradation
            image = apply_degradation(degradation, image, rng).convert("RGB")
        return image

    def list_parts(self) -> list[Plugin]:
        return [step.degradation for steps in self.entries for step in steps]

    def dump_settings(self) -> dict[str, Any]:
        described = [[step.describe() for step in steps] for steps in self.entries]
        return {"length": self.length, "entries": described}
