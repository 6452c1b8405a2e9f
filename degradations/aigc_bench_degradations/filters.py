"""Blurs, the median filter and sharpening."""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from aigc_bench import Degradation
from aigc_bench_degradations.pixels import import_opencv, quantize


class Blur(Degradation):
    """Gaussian blur, with a radius of four sigma and reflected borders."""

    sigma: float = Field(ge=0, le=100)
    """Standard deviation in pixels."""

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        cv2 = import_opencv()
        kernel_size = 2 * int(4 * self.sigma + 0.5) + 1
        kernel = cv2.getGaussianKernel(kernel_size, self.sigma, cv2.CV_32F)
        return quantize(
            cv2.sepFilter2D(
                np.asarray(image), cv2.CV_32F, kernel, kernel, borderType=cv2.BORDER_REFLECT
            )
        )


def _convolve(image: Image.Image, kernel: NDArray[np.float64]) -> Image.Image:
    cv2 = import_opencv()
    weights = kernel / kernel.sum()
    return quantize(
        cv2.filter2D(np.asarray(image), cv2.CV_32F, weights, borderType=cv2.BORDER_REFLECT)
    )


class MotionBlur(Degradation):
    """Convolves with a line segment in a random direction."""

    length: float = Field(ge=1, le=200)
    """The segment's length in pixels."""

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        angle, radius = rng.uniform(0, math.pi), math.ceil(self.length / 2)
        y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
        along = np.abs(x * math.cos(angle) + y * math.sin(angle))
        across = np.abs(y * math.cos(angle) - x * math.sin(angle))
        return _convolve(image, (1 - across).clip(0) * ((self.length + 1) / 2 - along).clip(0, 1))


class LensBlur(Degradation):
    """Averages over a disc, as a lens out of focus does."""

    radius: float = Field(ge=0, le=100)

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        y, x = np.mgrid[(slice(-math.ceil(self.radius), math.ceil(self.radius) + 1),) * 2]
        return _convolve(image, (self.radius + 0.5 - np.hypot(x, y)).clip(0, 1))


class Median(Degradation):
    """Replaces each value by the median of its square neighbourhood."""

    size: Literal[3, 5, 7, 9, 11]

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        return Image.fromarray(import_opencv().medianBlur(np.asarray(image), self.size))


class Sharpen(Degradation):
    """An unsharp mask: adds the difference from a Gaussian blur."""

    amount: float = Field(ge=0, le=10)
    sigma: float = Field(1, gt=0, le=100)

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        cv2, values = import_opencv(), np.asarray(image, np.float32)
        blurred = cv2.GaussianBlur(values, (0, 0), self.sigma, borderType=cv2.BORDER_REFLECT)
        return quantize(values + self.amount * (values - blurred))
