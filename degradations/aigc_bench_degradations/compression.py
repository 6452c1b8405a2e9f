"""Lossy compression."""

import io

import numpy as np
from PIL import Image
from pydantic import Field

from aigc_bench import Degradation


def _recompress(image: Image.Image, format: str, **options: int) -> Image.Image:
    encoded = io.BytesIO()
    image.save(encoded, format, **options)
    return Image.open(encoded).convert("RGB")


class Jpeg(Degradation):
    """Saves as JPEG with Pillow's defaults (4:2:0) and decodes again."""

    quality: int = Field(ge=1, le=100)
    """On libjpeg's scale."""

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        return _recompress(image, "JPEG", quality=self.quality)


class Webp(Degradation):
    """Saves as lossy WebP and decodes again."""

    quality: int = Field(ge=0, le=100)

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        return _recompress(image, "WEBP", quality=self.quality)


class Avif(Degradation):
    """Saves as AVIF (4:2:0) and decodes again."""

    quality: int = Field(ge=0, le=100)

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        # The encoder's output depends on its number of threads.
        return _recompress(image, "AVIF", quality=self.quality, speed=8, max_threads=1)


class RepeatedJpeg(Degradation):
    """JPEG several times, each on a shifted block grid, as after small crops."""

    times: int = Field(ge=1, le=100)
    quality: int = Field(75, ge=1, le=100)

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        for left, top in rng.integers(8, size=(self.times, 2)).tolist():
            padded = np.pad(np.asarray(image), ((top, 0), (left, 0), (0, 0)), "edge")
            image = _recompress(Image.fromarray(padded), "JPEG", quality=self.quality)
            image = image.crop((left, top, *image.size))
        return image
