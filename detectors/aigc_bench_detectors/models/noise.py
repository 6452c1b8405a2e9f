"""Noise with zero mean and unit variance, the same on every device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from aigc_bench import Batch
from aigc_bench.sdk import upload

if TYPE_CHECKING:
    import torch

Distribution = Literal["gaussian", "laplace", "gamma", "chi-square"]
GAMMA_SHAPES = {"gamma": 2.0, "chi-square": 0.5}
"""Chi-square with k degrees of freedom is Gamma with shape k / 2."""
MAX_CACHED_DRAWS = 4
"""Later draws are recomputed for each condition, which bounds memory."""


def draw_unit_noise(
    seed: int, shape: tuple[int, ...], distribution: Distribution = "gaussian", number: int = 0
) -> NDArray[np.float32]:
    rng = np.random.default_rng([seed, number] if number else seed)
    if distribution == "gaussian":
        return rng.standard_normal(shape, np.float32)
    if distribution == "laplace":
        return rng.laplace(0, 0.5**0.5, shape).astype(np.float32)
    mean = variance = GAMMA_SHAPES[distribution]
    return (rng.standard_gamma(mean, shape, np.float32) - mean) / variance**0.5


@dataclass(frozen=True)
class UnitNoise:
    """Draw `number` of an image, as a function of its seed."""

    shape: tuple[int, ...]
    distribution: Distribution = "gaussian"
    number: int = 0

    def __call__(self, seed: int) -> NDArray[np.float32]:
        return draw_unit_noise(seed, self.shape, self.distribution, self.number)

    def draw_batch(self, batch: Batch, device: torch.device) -> torch.Tensor:
        import torch

        def draw(seed: int) -> torch.Tensor:
            return upload(self(seed), device)

        if self.number < MAX_CACHED_DRAWS:
            return batch.draws(self, draw)
        return torch.stack([draw(seed) for seed in batch.seeds])
