"""Pixel arithmetic that several degradations share."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

MAX_STRIP_PIXELS = 2**15


def import_opencv() -> ModuleType:
    import cv2

    # Loader workers already use every core, and OpenCV's thread pool does not survive a fork.
    cv2.setNumThreads(0)
    return cv2


def quantize(values: NDArray[Any]) -> Image.Image:
    """Rounds to 8 bits. Truncating would darken every image by half a level."""
    return map_strips(lambda strip: strip, values)


def map_strips(transform: Callable[..., NDArray[Any]], *arrays: NDArray[Any]) -> Image.Image:
    """Transforms and quantizes horizontal strips, top first, to bound the memory of floats."""
    output: NDArray[np.uint8] = np.empty(arrays[0].shape, np.uint8)
    strip_height = max(1, MAX_STRIP_PIXELS // output.shape[1])
    for top in range(0, len(output), strip_height):
        rows = slice(top, top + strip_height)
        output[rows] = np.rint(transform(*(array[rows] for array in arrays))).clip(0, 255)
    return Image.fromarray(output)


def scale_size(image: Image.Image, factor: float) -> tuple[int, int]:
    return max(1, round(image.width * factor)), max(1, round(image.height * factor))


def resize_cubic(pixels: NDArray[np.uint8], size: tuple[int, int]) -> Image.Image:
    cv2 = import_opencv()
    return Image.fromarray(cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC))
