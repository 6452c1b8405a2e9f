"""Measures a preprocessor's Jacobian with probe images, so that gradients can pass through it.

Preprocessors are opaque functions of a PIL image. Any sequence of crops, resizes, padding and
normalisation is affine and separable, so a few dozen probes determine it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from aigc_bench.io.errors import PluginError
from aigc_bench.plugins.batch import Preprocessor

GREY, AMPLITUDE, NOISE_AMPLITUDE = 128, 127, 96
MAX_KERNEL_WIDTH = 6
"""Lanczos's, in output pixels."""
MAX_RELATIVE_ERROR = 0.3
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Jacobian:
    """Output plane `p` changes by `rows[p] @ (offset @ gains[p]) @ columns[p].T`."""

    gains: Floats
    """Of shape (planes, 3)."""
    rows: Sequence[Any]
    columns: Sequence[Any]

    def apply(self, offset: Floats) -> Floats:
        """Maps a change of the image, of shape (H, W, 3), to that of the output's planes."""
        factors = zip(self.gains, self.rows, self.columns, strict=True)
        return np.stack([rows @ (offset @ gain) @ columns.T for gain, rows, columns in factors])

    def backpropagate(self, gradient: Floats) -> Floats:
        """Maps a gradient in the output's own layout to the gradient of the image."""
        factors = zip(_split_into_planes(gradient), self.rows, self.columns, strict=True)
        planes = np.stack([rows.T @ plane @ columns for plane, rows, columns in factors], axis=-1)
        return planes @ self.gains


@np.errstate(all="ignore")
def measure_jacobian(preprocessor: Preprocessor, height: int, width: int) -> Jacobian:
    """Raises PluginError unless the result predicts the response to a noise image."""

    def evaluate(offset: Any) -> Floats:
        pixels = np.broadcast_to(np.uint8(GREY + np.asarray(offset)), (height, width, 3))
        return _split_into_planes(preprocessor(Image.fromarray(np.ascontiguousarray(pixels))))

    def compute_response(offset: Any) -> Floats:
        return evaluate(offset) - baseline

    baseline = evaluate(0)
    by_channel = np.stack([compute_response(AMPLITUDE * row) for row in np.eye(3, dtype=int)])
    uniform = by_channel.sum(axis=0)
    # Padding does not respond.
    area = np.count_nonzero(uniform, axis=(1, 2)).clip(1).astype(np.float32)
    jacobian = Jacobian(
        (by_channel.sum(axis=(2, 3)) / area / AMPLITUDE).T,
        _measure_axis(lambda v: compute_response(v[:, None, None]), uniform, 2, height),
        _measure_axis(lambda v: compute_response(v[None, :, None]), uniform, 1, width),
    )
    noise = np.random.default_rng(0).integers(-NOISE_AMPLITUDE, NOISE_AMPLITUDE, (height, width, 3))
    expected = compute_response(noise)
    error = np.linalg.norm(jacobian.apply(noise.astype(np.float32)) - expected)
    if not error < MAX_RELATIVE_ERROR * np.linalg.norm(expected):
        raise PluginError(
            "its preprocessing is not only crops, resizes, padding and normalisation, so it has "
            "no gradient."
        )
    return jacobian


def _measure_axis(
    compute_response: Callable[[NDArray[Any]], Floats],
    uniform: Floats,
    other_axis: int,
    length: int,
) -> list[Any]:
    """For each plane, the sparse matrix of resampling weights along one axis of the image."""
    from scipy.sparse import csr_array

    total = uniform.sum(axis=other_axis)
    is_covered = total != 0

    def probe(profile: NDArray[Any]) -> Floats:
        response = compute_response(np.rint(AMPLITUDE * profile)).sum(axis=other_axis)
        return np.divide(response, total, out=np.zeros_like(total), where=is_covered)

    # A ramp locates each output pixel's kernel, to within the ramp's 8-bit resolution.
    centres = np.nan_to_num(probe(np.linspace(-1, 1, length)) + 1) / 2 * (length - 1)
    scale = (np.ptp(centres, axis=1) / is_covered.sum(axis=1).clip(1)).max()
    period = min(length, MAX_KERNEL_WIDTH * math.ceil(scale) + length // 64 + 4)
    # A comb whose period exceeds the kernel's width reads one weight of every kernel at once.
    phases = np.arange(period)
    weights = np.stack([probe(np.arange(length) % period == phase) for phase in phases], axis=-1)
    starts = (np.rint(centres).astype(int) - period // 2).clip(0, length - period)[..., None]
    indices, pointers = starts + (phases - starts) % period, np.arange(total.shape[1] + 1) * period
    matrices = [
        csr_array((values.ravel(), columns.ravel(), pointers.copy()), (total.shape[1], length))
        for values, columns in zip(weights, indices, strict=True)
    ]
    for matrix in matrices:
        matrix.eliminate_zeros()
    return matrices


def _split_into_planes(array: NDArray[Any]) -> Floats:
    """From channels first or last, with any leading axes, to (planes, height, width)."""
    array = np.atleast_2d(np.asarray(array, np.float32))
    if array.ndim > 2 and array.shape[-1] in (1, 3):
        array = np.moveaxis(array, -1, -3)
    return array.reshape(-1, *array.shape[-2:])
