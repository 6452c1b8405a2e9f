"""Gaussian, Poisson and impulse noise."""

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from aigc_bench import Degradation
from aigc_bench_degradations.pixels import map_strips

MAX_CACHED_PIXELS = 2**24
"""Per process, at 12 bytes per pixel. Past it, normals are drawn per condition, in strips."""
_last_draws: dict[int, tuple[object, NDArray[np.float32], Any]] = {}
"""By `id` of a live image: the inputs of its last draw, the normals, and the state after it."""


def _draw_normals(image: Image.Image, rng: np.random.Generator) -> NDArray[np.float32]:
    """Reuses the previous draw for `image`: all `noise` conditions start from one `rng` state."""
    key, inputs = id(image), (image.size, str(rng.bit_generator.state))
    if key not in _last_draws:
        weakref.finalize(image, _last_draws.pop, key, None)
    if key not in _last_draws or _last_draws[key][0] != inputs:
        normals = rng.standard_normal((image.height, image.width, 3), np.float32)
        _last_draws[key] = inputs, normals, rng.bit_generator.state
    _, normals, rng.bit_generator.state = _last_draws[key]
    return normals


class Noise(Degradation):
    """Gaussian noise, independent for each pixel and channel."""

    sigma: float = Field(ge=0, le=1)
    """Standard deviation, where 1 is the range from black to white."""

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        pixels, scale = np.asarray(image), 255 * self.sigma
        cached_pixels = sum(normals.size // 3 for _, normals, _ in list(_last_draws.values()))
        if id(image) in _last_draws or cached_pixels + pixels.size // 3 <= MAX_CACHED_PIXELS:
            normals = _draw_normals(image, rng)
            return map_strips(lambda strip, noise: strip + scale * noise, pixels, normals)
        return map_strips(
            lambda strip: strip + scale * rng.standard_normal(strip.shape, np.float32), pixels
        )


class ShotNoise(Degradation):
    """Poisson noise, which grows with brightness."""

    photons: float = Field(gt=0, le=1e6)
    """The mean count for white. Fewer are noisier."""

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        return map_strips(
            lambda strip: rng.poisson(strip * (self.photons / 255)) * (255 / self.photons),
            np.asarray(image),
        )


class ImpulseNoise(Degradation):
    """Sets a fraction of the pixels to black or white."""

    share: float = Field(ge=0, le=1)

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        pixels, uniform = np.array(image), rng.random((image.height, image.width))
        pixels[uniform < self.share] = 0
        pixels[uniform < self.share / 2] = 255
        return Image.fromarray(pixels)
