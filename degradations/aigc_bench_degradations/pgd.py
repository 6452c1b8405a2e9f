"""Projected gradient descent (Madry et al., 2018), on 8-bit images."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from aigc_bench import About
from aigc_bench.sdk import Attack, Objective, Pixels, PluginError

MOMENTUM = 0.5
"""It averages the gradient over steps, and so over the noise of a randomised detector."""
PATH_LENGTH = 2.5
"""The approximate sum of a run's steps, in units of `epsilon`: enough to cross the feasible set.

Larger steps jump between its corners, and reach a higher loss on a network that reads residuals.
"""


class Pgd(Attack):
    """A white-box L-infinity attack. It returns the iterate with the lowest loss."""

    about: ClassVar[About] = About("arXiv:1706.06083")
    needs_gradients: ClassVar[bool] = True

    steps: int = Field(20, ge=1, le=100_000)
    """Gradient steps in each run. Their size falls linearly, from at most `epsilon`."""
    restarts: int = Field(1, ge=0, le=1000)
    """Runs from a random start, after the run from the clean image."""

    def perturb(
        self, images: Sequence[Pixels], objective: Objective, rngs: Sequence[np.random.Generator]
    ) -> list[Pixels]:
        best, best_losses = list(images), np.full(len(images), np.inf)
        if not self.epsilon:
            return best
        has_gradient = np.zeros(len(images), bool)
        for run_index in range(1 + self.restarts):
            radius = self.epsilon if run_index else 0
            starts = [
                rng.uniform(-radius, radius, image.shape).astype(np.float32)
                for image, rng in zip(images, rngs, strict=True)
            ]
            for candidates, losses, is_nonzero in self._descend(images, starts, objective, rngs):
                has_gradient |= is_nonzero
                for index in np.flatnonzero(losses < best_losses):
                    best[index], best_losses[index] = candidates[index], losses[index]
        if not has_gradient.all():
            raise PluginError("its gradients are masked: they are exactly zero on some images.")
        return best

    def _descend(
        self,
        images: Sequence[Pixels],
        offsets: Sequence[NDArray[np.float32]],
        objective: Objective,
        rngs: Sequence[np.random.Generator],
    ) -> Iterator[tuple[list[Pixels], NDArray[np.float64], NDArray[np.bool_]]]:
        """Yields each rounded iterate, its losses, and which of its gradients are nonzero."""
        velocities = [np.zeros_like(offset) for offset in offsets]
        first_step_size = self.epsilon * min(1, 2 * PATH_LENGTH / self.steps)
        for remaining_steps in range(self.steps, -1, -1):
            candidates = [self._project(*pair) for pair in zip(images, offsets, strict=True)]
            seeds = [int(rng.integers(2**32)) for rng in rngs]
            if not remaining_steps:
                yield candidates, objective.compute_losses(candidates, seeds), np.array(False)
                return
            losses, gradients = objective.compute_gradients(candidates, seeds)
            norms = np.array([np.abs(gradient).max() for gradient in gradients])
            yield candidates, losses, norms > 0
            for index in np.flatnonzero(norms).tolist():
                direction = gradients[index] / norms[index]
                velocities[index] = MOMENTUM * velocities[index] + direction / abs(direction).mean()
                step_size = first_step_size * remaining_steps / self.steps
                offsets[index][...] -= step_size * np.sign(velocities[index])

    def _project(self, image: Pixels, offset: NDArray[np.float32]) -> Pixels:
        """Clips `offset` in place to the feasible set, and returns the rounded image."""
        pixels = image.astype(np.float32)
        offset.clip(-self.epsilon, self.epsilon, out=offset).clip(-pixels, 255 - pixels, out=offset)
        return np.rint(pixels + offset).astype(np.uint8)
