"""Detectors and a degradation whose behaviour under attack is known in closed form."""

from concurrent.futures import Future
from typing import ClassVar

import numpy as np
import torch
from PIL import ImageOps

from aigc_bench import Assessment, Degradation, Detector, Service, hookimpl
from aigc_bench.sdk import Attack, with_declared_inputs


def build_weights(height, width):
    """Of shape (3, H, W). They sum to 1, and a third of them are negative."""
    signs = np.where(np.indices((3, height, width)).sum(axis=0) % 3, 1.0, -1.0)
    return signs / signs.sum()


def compute_linear_score(image):
    return (image.double() * torch.tensor(build_weights(*image.shape[1:]))).sum()


class Opaque(Detector):
    """A linear detector that offers no gradients."""

    def score(self, batch):
        return torch.stack(list(map(compute_linear_score, batch.images)))


class Linear(Opaque):
    gradient_calls: ClassVar = []

    def score_with_gradients(self, batch):
        self.gradient_calls.append(len(batch))
        return self.score(batch)


class Masked(Opaque):
    how: str

    def score_with_gradients(self, batch):
        scores = self.score(batch)
        return {
            "misleading": 2 * scores.detach() - scores,
            "zero": scores.detach() + 0 * scores,
            "detached": scores.detach(),
            "other": -scores,
        }[self.how]


class Remote(Opaque, Service):
    def submit(self, batch):
        (future := Future()).set_result(Assessment(self.score(batch).item()))
        return future


class Erratic(Attack):
    """Darkens by 6 levels whatever `epsilon` is, except that it does nothing at 8."""

    def perturb(self, images, objective, rngs):
        return [image - 6 * (self.epsilon != 8) for image in images]


class Invert(Degradation):
    calls: ClassVar = []

    def setup(self, runtime):
        self.calls.append("setup")

    def apply(self, image, rng):
        self.calls.append("apply")
        return ImageOps.invert(image)


@hookimpl
def aigc_bench_detectors():
    classes = {cls.__name__.lower(): cls for cls in (Opaque, Linear, Masked, Remote)}
    return with_declared_inputs(classes)


@hookimpl
def aigc_bench_degradations():
    return with_declared_inputs({"invert": Invert, "erratic": Erratic})
