"""Colour transforms."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from aigc_bench import Degradation
from aigc_bench_degradations.pixels import import_opencv, map_strips


class Jitter(Degradation):
    """Scales brightness, contrast and saturation, each up or down at random."""

    brightness: float = Field(0, ge=0, le=1)
    """0.2 multiplies the pixels by 0.8 or 1.2."""
    contrast: float = Field(0, ge=0, le=1)
    """The same, about the mean of all channels."""
    saturation: float = Field(0, ge=0, le=1)
    """The same, about each pixel's luma."""

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        signs = rng.choice([-1, 1], size=3).tolist()
        gain = 1 + signs[0] * self.brightness
        table = np.arange(256, dtype=np.float32) * gain
        if self.contrast:
            counts = np.array(image.histogram()).reshape(3, 256).sum(axis=0)
            mean = gain * float(counts @ np.arange(256) / counts.sum())
            table += signs[1] * self.contrast * (table - mean)
        if not self.saturation:
            return image.point(np.rint(table).clip(0, 255).astype(int).tolist() * 3)

        def saturate(strip: NDArray[np.uint8]) -> NDArray[np.float32]:
            values = import_opencv().LUT(strip, table)
            luma = 0.299 * values[..., 0] + 0.587 * values[..., 1] + 0.114 * values[..., 2]
            # `repeat` is faster than broadcasting over an innermost axis of length 3.
            return values + signs[2] * self.saturation * (values - luma[..., None].repeat(3, 2))

        return map_strips(saturate, np.asarray(image))


class Greyscale(Degradation):
    """Keeps only the luma."""

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        return image.convert("L").convert("RGB")
