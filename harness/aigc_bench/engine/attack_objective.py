"""A loaded detector as the objective of an attack, with its `finish` steps and preprocessors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, takewhile
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from aigc_bench.engine.linearisation import Jacobian, measure_jacobian
from aigc_bench.engine.runner import predict_or_raise
from aigc_bench.engine.samples import apply_steps
from aigc_bench.engine.windows import list_window_pipelines
from aigc_bench.io.errors import PluginError
from aigc_bench.plugins.attack import Attack, Pixels
from aigc_bench.plugins.batch import Batch, Preprocessor, Sample
from aigc_bench.plugins.capabilities import Differentiable, call_optional, has_method
from aigc_bench.plugins.detector import Detector
from aigc_bench.runtime.supervisor import watch_for_hang
from aigc_bench.suite.model import DetectorConfig, Steps

if TYPE_CHECKING:
    import torch

SCORE_TOLERANCES = {"fp32": (0.01, 1e-3), "bf16": (0.2, 0.05)}
"""Relative and absolute, between `score_with_gradients` and `score`."""
MAX_CACHED_JACOBIANS = 4096
type Leaves = dict[Preprocessor, list[torch.Tensor]]


def find_obstacle(attack: Attack, config: DetectorConfig) -> str:
    """Why this attack cannot be optimised against this detector, or an empty string."""
    if not config.needs_pixels:
        return "it reads no pixels itself."
    if config.is_service or config.detector.runs_elsewhere:
        return "attacks never query a service or an external program. Set `source`."
    if attack.needs_gradients and not has_method(
        config.detector, Differentiable.score_with_gradients
    ):
        return "it has no differentiable score."
    return ""


def get_attacked_steps(config: DetectorConfig) -> Steps:
    """The `prepare` steps that precede the attack. Several windows share one attacked image."""
    return tuple(takewhile(lambda s: config.windows == 1 or s.use != "window", config.prepare))


@dataclass
class GradientBatch(Batch):
    """Returns float tensors in place of arrays, and records them as the leaves of the graph."""

    leaves: Leaves = field(default_factory=dict)

    @cached_property
    def images(self) -> list[torch.Tensor]:
        return [leaf.permute(2, 0, 1).contiguous() for leaf in self.prepared(np.asarray)]

    def prepared(self, preprocessor: Preprocessor) -> list[Any]:
        import torch

        if preprocessor not in self.leaves:
            arrays = (sample.preprocess(preprocessor) for sample in self._samples)
            self.leaves[preprocessor] = [
                torch.from_numpy(
                    array.astype(array.dtype if array.dtype.kind == "f" else np.float32)
                ).requires_grad_()
                for array in arrays
            ]
        return [leaf.clone() for leaf in self.leaves[preprocessor]]

    def stack_prepared(self, preprocessor: Preprocessor) -> torch.Tensor:
        import torch

        return torch.stack(self.prepared(preprocessor))


@dataclass
class AttackedDetector:
    """A loaded detector, and the path from an attacked image to each window that it scores."""

    detector: Detector
    config: DetectorConfig
    seed: int
    precision: str
    _jacobians: dict[Any, Jacobian] = field(default_factory=dict)

    @cached_property
    def _pipelines(self) -> list[tuple[Steps, Steps]]:
        return list_window_pipelines(self.config, self.seed)

    def build_window(self, index: int, sha256: str, image: Image.Image) -> Image.Image:
        (prepare, finish), start = self._pipelines[index], len(get_attacked_steps(self.config))
        image = apply_steps(image, prepare[start:], self.seed, sha256, "prepare", start)
        return apply_steps(image, finish, self.seed, sha256, "finish")

    def build_sample(self, pixels: Pixels, seed: int, sha256: str) -> Sample:
        first, *others = (
            Sample(seed, np.asarray(self.build_window(index, sha256, Image.fromarray(pixels))))
            for index in range(self.config.windows)
        )
        return replace(first, other_windows=tuple(others))

    def get_jacobian(
        self, preprocessor: Preprocessor, index: int, sha256: str, shape: tuple[int, ...]
    ) -> Jacobian:
        # A random `finish` step is another function for each image.
        key = preprocessor, index, shape, self.config.finish and sha256
        if key not in self._jacobians:
            if len(self._jacobians) >= MAX_CACHED_JACOBIANS:
                del self._jacobians[next(iter(self._jacobians))]
            self._jacobians[key] = measure_jacobian(
                lambda image: preprocessor(self.build_window(index, sha256, image)), *shape[:2]
            )
        return self._jacobians[key]


@dataclass
class DetectorObjective:
    """The `Objective` of one batch. Every loss comes from the real 8-bit preprocessing."""

    target: AttackedDetector
    sign: int
    hashes: Sequence[str]
    _is_verified: bool = False

    def compute_losses(self, images: Sequence[Pixels], seeds: Sequence[int]) -> NDArray[np.float64]:
        return self._score(list(map(self.target.build_sample, images, seeds, self.hashes)))

    def compute_gradients(
        self, images: Sequence[Pixels], seeds: Sequence[int]
    ) -> tuple[NDArray[np.float64], list[NDArray[np.float32]]]:
        samples = list(map(self.target.build_sample, images, seeds, self.hashes))
        window_count = self.target.config.windows
        losses, leaves = self._differentiate([w for s in samples for w in s.list_windows()])
        gradients = [np.zeros(image.shape, np.float32) for image in images]
        for preprocessor, group in leaves.items():
            for position, leaf in enumerate(group):
                index, window = divmod(position, window_count)
                if leaf.grad is not None:
                    arguments = preprocessor, window, self.hashes[index], images[index].shape
                    jacobian = self.target.get_jacobian(*arguments)
                    gradients[index] += jacobian.backpropagate(leaf.grad.numpy())
        if not (np.isfinite(losses).all() and all(np.isfinite(g).all() for g in gradients)):
            raise PluginError("its differentiable score or its gradient is not finite.")
        # A detector may combine its windows in its own way.
        return losses if window_count == 1 else self._score(samples), gradients

    def _score(self, samples: Sequence[Sample]) -> NDArray[np.float64]:
        names = ["an attacked image"] * len(samples)
        with watch_for_hang("An attacked detector"):
            predictions = predict_or_raise(self.target.detector, Batch(samples), names)
        return self.sign * np.array([prediction.score for prediction in predictions])

    def _differentiate(self, samples: Sequence[Sample]) -> tuple[NDArray[np.float64], Leaves]:
        import torch

        expected = None if self._is_verified else self._score(samples)
        batch, detector = GradientBatch(samples), self.target.detector
        with torch.enable_grad(), watch_for_hang("An attacked detector"):
            scores = call_optional(detector, Differentiable.score_with_gradients, batch)
            if not (isinstance(scores, torch.Tensor) and scores.requires_grad and batch.leaves):
                raise PluginError("its gradients are masked: its score has no autograd graph.")
            (self.sign * scores).sum().backward(inputs=list(chain(*batch.leaves.values())))
        losses = self.sign * scores.detach().cpu().double().numpy()
        # An attack on any other function would make the detector look robust.
        if expected is not None and not (
            losses.shape == expected.shape
            and np.allclose(losses, expected, *SCORE_TOLERANCES[self.target.precision])
        ):
            raise PluginError(
                f"`score_with_gradients` returned {self.sign * losses[:3]}, where `score` "
                f"returned {self.sign * expected[:3]}. They must be equal."
            )
        self._is_verified = True
        return losses, batch.leaves
