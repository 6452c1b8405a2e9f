"""Square Attack (Andriushchenko et al., 2020): a random search that needs only scores."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from aigc_bench import About
from aigc_bench.sdk import Attack, Objective, Pixels

INITIAL_AREA_FRACTION = 0.8
HALVING_POINTS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)
"""The fractions of the query budget at which the square's area halves."""


class Square(Attack):
    """A score-only L-infinity attack, which masked gradients do not stop."""

    about: ClassVar[About] = About("arXiv:1912.00049")

    queries: int = Field(1000, ge=2, le=1_000_000)
    """The number of scores that it requests for each image."""

    def perturb(
        self, images: Sequence[Pixels], objective: Objective, rngs: Sequence[np.random.Generator]
    ) -> list[Pixels]:
        if not self.epsilon:
            return list(images)
        # One seed for all queries: fresh noise in each would hide the effect of a small square.
        seeds = [int(rng.integers(2**32)) for rng in rngs]
        clean_losses = objective.compute_losses(images, seeds)
        best = [
            self._shift(image, rng.choice((-1, 1), image.shape[1:]))
            for image, rng in zip(images, rngs, strict=True)
        ]
        best_losses = objective.compute_losses(best, seeds)
        for query in range(2, self.queries):
            halvings = sum(query > point * self.queries for point in HALVING_POINTS)
            area_fraction = INITIAL_AREA_FRACTION / 2**halvings
            candidates = [
                self._propose(image, current, area_fraction, rng)
                for image, current, rng in zip(images, best, rngs, strict=True)
            ]
            losses = objective.compute_losses(candidates, seeds)
            # Accepting ties lets the search cross the plateaus of a quantised score.
            for index in np.flatnonzero(losses <= best_losses):
                best[index], best_losses[index] = candidates[index], losses[index]
        return [
            attacked if is_better else image
            for attacked, image, is_better in zip(
                best, images, best_losses < clean_losses, strict=True
            )
        ]

    def _propose(
        self, image: Pixels, current: Pixels, area_fraction: float, rng: np.random.Generator
    ) -> Pixels:
        """Sets the perturbation of one random square to plus or minus `epsilon` per channel."""
        height, width = image.shape[:2]
        side = min(max(1, round((area_fraction * height * width) ** 0.5)), height, width)
        top, left = rng.integers(height - side + 1), rng.integers(width - side + 1)
        window, signs = np.s_[top : top + side, left : left + side], rng.choice((-1, 1), 3)
        candidate = current.copy()
        candidate[window] = self._shift(image[window], signs)
        if np.array_equal(candidate[window], current[window]):
            candidate[window] = self._shift(image[window], -signs)
        return candidate

    def _shift(self, pixels: Pixels, signs: NDArray[Any]) -> Pixels:
        return (pixels + self.epsilon * signs).clip(0, 255).astype(np.uint8)
