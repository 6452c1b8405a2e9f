"""Changes of resolution."""

import numpy as np
from PIL import Image
from pydantic import Field

from aigc_bench import Degradation
from aigc_bench_degradations.pixels import import_opencv, resize_cubic, scale_size


class Downscale(Degradation):
    """Shrinks by area averaging, then enlarges back to the original size (cubic)."""

    factor: float = Field(gt=0, le=1)
    """The small image's side, as a fraction of the original's."""

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        cv2 = import_opencv()
        size = scale_size(image, self.factor)
        small = cv2.resize(np.asarray(image), size, interpolation=cv2.INTER_AREA)
        return resize_cubic(small, image.size)


class Pixelate(Degradation):
    """Replaces each square block by its mean."""

    block: int = Field(ge=1, le=256)

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        small = image.reduce(self.block)
        padded_size = (small.width * self.block, small.height * self.block)
        return small.resize(padded_size, Image.Resampling.NEAREST).crop((0, 0, *image.size))


class Shrink(Degradation):
    """Downsamples (Lanczos) to a maximum side, as an upload limit does. It never enlarges."""

    long_side: int = Field(ge=1)

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        size = scale_size(image, min(1, self.long_side / max(image.size)))
        return image.resize(size, Image.Resampling.LANCZOS)


class Resize(Degradation):
    """Resizes the whole image to a square (bicubic, antialiased), instead of cropping."""

    size: int = Field(ge=1, le=8192)
    """The side in pixels."""

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        return image.resize((self.size, self.size), Image.Resampling.BICUBIC)
