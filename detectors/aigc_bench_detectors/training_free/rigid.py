"""RIGID (He, Chen and Ho, 2024): generated images' features move more under a little noise."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from aigc_bench import About, Batch, Explainable, Explanation, InputRule, Quantity
from aigc_bench.sdk import Preprocessor
from aigc_bench_detectors.backbones import BackboneDetector
from aigc_bench_detectors.models.inputs import SIZE, ResizeToSquare
from aigc_bench_detectors.models.noise import (
    MAX_CACHED_DRAWS,
    Distribution,
    UnitNoise,
    draw_unit_noise,
)

if TYPE_CHECKING:
    import torch

GRADIENT_BATCH_SIZE = 32


class Rigid(BackboneDetector, Explainable):
    """One minus the cosine between the features of an image and of a noisy copy."""

    about: ClassVar[About] = About("arXiv:2405.20112", "DINOv2 ViT-L/14", "Apache-2.0")
    score_means: ClassVar[Quantity] = Quantity("cosine", offset=1, factor=-1)

    noise: float = Field(0.05, ge=0)
    """Standard deviation of the noise, which is added after normalisation."""
    distribution: Distribution = "gaussian"
    """The shape of the noise. Each has zero mean and unit variance before it is scaled."""
    draws: int = Field(1, ge=1, le=10_000)
    """The score is the mean over this many noisy copies."""
    gradient_draws: int = Field(32, ge=2, le=100_000)
    """The number of noisy copies from which `explain` estimates the gradient."""

    def input_rule(self) -> InputRule:
        return ResizeToSquare().describe()

    def preprocessors(self) -> Sequence[Preprocessor]:
        return [ResizeToSquare()]

    def list_random_draws(self) -> Sequence[UnitNoise]:
        return self._list_noise()[:MAX_CACHED_DRAWS]

    def _list_noise(self) -> list[UnitNoise]:
        return [UnitNoise((3, SIZE, SIZE), self.distribution, n) for n in range(self.draws)]

    def score(self, batch: Batch) -> "torch.Tensor":
        from aigc_bench_detectors.models.perturbations import compute_cosine_distance

        shared = self._backbone.create_pass(batch, ResizeToSquare())
        clean, inputs = self._backbone.get_embeddings(batch, shared), shared.inputs
        total: Any = 0
        for draw in self._list_noise():
            noise = draw.draw_batch(batch, inputs.device)
            # With no noise, a second pass could differ only by rounding, which must not be ranked.
            noisy = self._backbone.embed(inputs + self.noise * noise) if self.noise else clean
            total += compute_cosine_distance(clean, noisy)
        return total / self.draws

    def score_with_gradients(self, batch: Batch) -> "torch.Tensor":
        """An attack varies `batch.seeds`, and so follows the expectation over the noise."""
        return self.score(batch)

    def explain(self, batch: Batch) -> Explanation:
        import torch

        from aigc_bench_detectors.models.grad_cam import compute_grad_cam
        from aigc_bench_detectors.models.perturbations import compute_cosine_distance

        backbone, network, (seed,) = self._backbone, self._backbone.encoder.network, batch.seeds
        shared = backbone.create_pass(batch, ResizeToSquare())
        clean, image = backbone.get_embeddings(batch, shared), shared.inputs

        def compute_distances(noise: NDArray[np.float32]) -> torch.Tensor:
            noisy = image + torch.from_numpy(noise).to(image.device)
            return compute_cosine_distance(clean, backbone.embed(noisy))

        def compute_heat_map(number: int) -> NDArray[np.float32]:
            noise = self.noise * draw_unit_noise(seed, image.shape, self.distribution, number)
            return compute_grad_cam([network], lambda: compute_distances(noise).sum())

        title = "Grad-CAM: what lowers the similarity"
        if not self.noise:
            return Explanation(title, np.zeros((1, 1)))

        def compute_similarities(noise: NDArray[np.float32]) -> NDArray[np.float64]:
            return 1 - compute_distances(noise).cpu().numpy()

        gradient = estimate_stein_gradient(
            compute_similarities, image.shape[1:], self.noise, self.gradient_draws, seed
        )
        heat = np.mean([compute_heat_map(number) for number in range(self.draws)], axis=0)
        metrics = {"gradient norm": gradient.norm, "sampling floor": gradient.floor}
        return Explanation(title, heat, None, metrics)


class Gradient(NamedTuple):
    estimate: NDArray[np.float64]
    floor: float
    """The norm that sampling alone would give, if the true gradient were zero."""

    @property
    def norm(self) -> float:
        return float(np.linalg.norm(self.estimate))


def estimate_stein_gradient(
    evaluate: Callable[[NDArray[np.float32]], NDArray[Any]],
    shape: tuple[int, ...],
    sigma: float,
    draws: int,
    seed: int,
) -> Gradient:
    """E[delta (f - mean f)] / sigma^2, where `evaluate` gives f for a stack of offsets delta."""
    weighted_sum, offset_sum, values = np.zeros(shape), np.zeros(shape), []
    for start in range(0, draws, GRADIENT_BATCH_SIZE):
        numbers = range(start, min(start + GRADIENT_BATCH_SIZE, draws))
        offsets = sigma * np.stack([draw_unit_noise(seed, shape, number=n) for n in numbers])
        values.append(np.asarray(evaluate(offsets), np.float64))
        weighted_sum += np.tensordot(values[-1], offsets, 1)
        offset_sum += offsets.sum(axis=0, dtype=np.float64)
    outputs = np.concatenate(values)
    # Subtracting the sample's own mean costs one degree of freedom.
    estimate = (weighted_sum - outputs.mean() * offset_sum) / ((draws - 1) * sigma**2)
    return Gradient(
        estimate, float(outputs.std(ddof=1) * (offset_sum.size / (draws - 1)) ** 0.5 / sigma)
    )
