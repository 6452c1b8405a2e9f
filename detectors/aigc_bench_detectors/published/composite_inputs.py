"""The preprocessors of AIDE, FatFormer, SPAI and OmniAID."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

from aigc_bench import InputRule
from aigc_bench.sdk import crop_centre
from aigc_bench_detectors.models.inputs import SIZE, ResizeToSquare

DCT_WINDOW, DCT_STRIDE, DCT_BAND_COUNT = 32, 16, 6
MIN_TILE_COUNT = 4


@dataclass(frozen=True)
class ExtremeWindows:
    """AIDE's five inputs: the two smoothest windows, the two most textured, and the whole image.

    The values are floats from 0 to 255, because the authors resize tensors and do not round.
    """

    size: int = 256

    def __call__(self, image: Image.Image) -> NDArray[np.float32]:
        # The authors' code fails on a side under one window.
        image = image.resize((max(image.width, DCT_WINDOW), max(image.height, DCT_WINDOW)))
        pixels = np.asarray(image)
        windows = sliding_window_view(pixels, (DCT_WINDOW, DCT_WINDOW), axis=(0, 1))
        windows = windows[::DCT_STRIDE, ::DCT_STRIDE]
        # One row of windows at a time bounds the memory.
        grades = np.stack([_compute_grades(row) for row in windows])
        order = grades.argsort(axis=None, kind="stable").take([0, 1, -1, -2], mode="wrap")
        selected = windows[np.unravel_index(order, grades.shape)].transpose(0, 2, 3, 1)
        return np.stack([_resize_bilinear(part, self.size) for part in (*selected, pixels)])

    def describe(self) -> InputRule:
        whole = ResizeToSquare(self.size).describe().description
        return InputRule(
            description=f"four windows of {DCT_WINDOW} px, and {whole}", smallest_side=self.size
        )


def _compute_grades(windows: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Returns the weighted log magnitude of the DCT of each (channel, row, column) window."""
    from scipy.fft import dctn

    spectra = dctn(windows / np.float32(255), axes=(2, 3), norm="ortho")
    return (np.log1p(np.abs(spectra)) * _compute_band_weights()).sum(axis=(1, 2, 3))


@cache
def _compute_band_weights() -> NDArray[np.float32]:
    """Band k has a total weight of 2^k. A coefficient on a boundary is in both bands."""
    positions = np.indices((DCT_WINDOW, DCT_WINDOW)).sum(axis=0) * DCT_BAND_COUNT / (2 * DCT_WINDOW)
    bands = [(k <= positions) & (positions <= k + 1) for k in range(DCT_BAND_COUNT)]
    return np.sum([2**k * band / band.sum() for k, band in enumerate(bands)], 0, np.float32)


def _resize_bilinear(pixels: NDArray[Any], size: int) -> NDArray[np.float32]:
    """Resizes without antialiasing, as torchvision before 0.17 does for tensors."""
    for _ in range(2):
        last = len(pixels) - 1
        positions = ((np.arange(size) + 0.5) * len(pixels) / size - 0.5).clip(0, last)
        indices, weights = positions.astype(int), (positions % 1).astype(np.float32)[:, None, None]
        pixels = pixels[indices] * (1 - weights) + pixels[np.minimum(indices + 1, last)] * weights
        pixels = pixels.swapaxes(0, 1)
    return pixels


@dataclass(frozen=True)
class Tiles:
    """SPAI's tiles: all whole ones from the top left or, if those are too few, five crops.

    Five identical crops are returned as one.
    """

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        missing = [max(0, SIZE - length) for length in (image.height, image.width, SIZE)]
        padding = [(count // 2, count - count // 2) for count in missing]
        pixels = np.pad(np.asarray(image), padding, "reflect")
        if pixels.shape[:2] == (SIZE, SIZE):
            return pixels[None]
        windows = sliding_window_view(pixels, (SIZE, SIZE, 3))[:, :, 0]
        tiles = windows[::SIZE, ::SIZE].reshape(-1, SIZE, SIZE, 3)
        if len(tiles) >= MIN_TILE_COUNT:
            return tiles
        centre = crop_centre(Image.fromarray(pixels), (SIZE, SIZE), like_torchvision=True)
        return np.stack([*windows[[0, 0, -1, -1], [0, -1, 0, -1]], np.asarray(centre)])

    def describe(self) -> InputRule:
        return InputRule(
            description=f"the whole image in tiles of {SIZE} px, with no resize",
            smallest_side=SIZE,
            small_images_are="padded by reflection",
            tile_side=SIZE,
            min_tile_count=MIN_TILE_COUNT,
        )


@dataclass(frozen=True)
class CropOfSquare:
    """FatFormer's input: the centre of the image after a resize to a square."""

    square: int = 256

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        margin = (self.square - SIZE) // 2
        return ResizeToSquare(self.square)(image)[margin:-margin, margin:-margin]

    def describe(self) -> InputRule:
        whole = ResizeToSquare(self.square).describe().description
        return InputRule(
            description=f"{whole}, then the centre {SIZE} px",
            smallest_side=self.square,
            crop_fraction=SIZE / self.square,
        )


@dataclass(frozen=True)
class ResizeTwice:
    """The input of OmniAID's first checkpoints."""

    size: int = 336
    first_size: int = 512

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        return ResizeToSquare(self.size)(Image.fromarray(ResizeToSquare(self.first_size)(image)))

    def describe(self) -> InputRule:
        first = ResizeToSquare(self.first_size).describe().description
        return InputRule(description=f"{first}, then to {self.size} px", smallest_side=self.size)
