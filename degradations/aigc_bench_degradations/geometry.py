"""Crops, flips and warps. A warp fills missing pixels by reflection."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from pydantic import Field

from aigc_bench import Degradation
from aigc_bench.sdk import crop_centre
from aigc_bench_degradations.pixels import import_opencv, resize_cubic, scale_size


class Window(Degradation):
    """A centre crop of native pixels. A smaller image gives its largest centred square."""

    size: int = Field(200, ge=1)
    """The side in pixels."""
    position: Literal["centre", "random"] = "centre"
    """Training always uses `random`."""

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        side = min(self.size, *image.size)
        if self.position == "centre":
            return crop_centre(image, (side, side))
        left, top = (int(rng.integers(length - side + 1)) for length in image.size)
        return image.crop((left, top, left + side, top + side))

    def get_training_variant(self) -> "Window":
        return Window(size=self.size, position="random")

    def window_size(self) -> int:
        return self.size


class Crop(Degradation):
    """Keeps the centre and enlarges it back to the original size (cubic)."""

    fraction: float = Field(gt=0, le=1)
    """The fraction of each side that is kept."""

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        centre = crop_centre(image, scale_size(image, self.fraction))
        return resize_cubic(np.asarray(centre), image.size)


class Flip(Degradation):
    """Mirrors left and right."""

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        return ImageOps.mirror(image)


def _warp(image: Image.Image, matrix: NDArray[np.float64]) -> Image.Image:
    cv2 = import_opencv()
    options = {"flags": cv2.INTER_CUBIC, "borderMode": cv2.BORDER_REFLECT}
    return Image.fromarray(cv2.warpPerspective(np.asarray(image), matrix, image.size, **options))


class Rotate(Degradation):
    """Rotates about the centre, in a random direction."""

    degrees: float = Field(ge=0, le=180)

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        centre = (image.width - 1) / 2, (image.height - 1) / 2
        angle = float(self.degrees * rng.choice([-1, 1]))
        return _warp(
            image, np.vstack([import_opencv().getRotationMatrix2D(centre, angle, 1), [0, 0, 1]])
        )


class Perspective(Degradation):
    """Moves each corner inwards by a random amount, and warps that region to the full size."""

    strength: float = Field(ge=0, le=0.25)
    """The maximum displacement, as a fraction of the side."""

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        moved = corners + (1 - 2 * corners) * rng.uniform(0, self.strength, (4, 2))
        quads = ((points * image.size).astype(np.float32) for points in (moved, corners))
        return _warp(image, import_opencv().getPerspectiveTransform(*quads))
