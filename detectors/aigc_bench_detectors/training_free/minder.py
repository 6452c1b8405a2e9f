"""MINDER: the smaller of two sensitivities, to noise and to a change of sharpness."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from aigc_bench import About, Batch, InputRule
from aigc_bench.sdk import Preprocessor, upload
from aigc_bench_detectors.backbones import BackboneDetector
from aigc_bench_detectors.models.inputs import SIZE, ResizeAndCrop
from aigc_bench_detectors.models.noise import UnitNoise

if TYPE_CHECKING:
    import torch

INPUT = ResizeAndCrop(SIZE, SIZE)


class Minder(BackboneDetector):
    """The smaller cosine distance of two: clean against noisy, and blurred against sharpened."""

    about: ClassVar[About] = About("arXiv:2411.19117", "DINOv2 ViT-L/14", "Apache-2.0")

    noise: float = Field(0.009, ge=0)
    """Standard deviation, where 1 is the range from black to white."""
    draws: int = Field(3, ge=1, le=100)
    blur: float = Field(0.55, gt=0)
    """Standard deviation of the 3 x 3 Gaussian."""

    def input_rule(self) -> InputRule:
        return INPUT.describe()

    def preprocessors(self) -> Sequence[Preprocessor]:
        return [INPUT]

    def list_random_draws(self) -> Sequence[UnitNoise]:
        return [UnitNoise((self.draws, 3, INPUT.size, INPUT.size))]

    def score(self, batch: Batch) -> "torch.Tensor":
        import torch

        from aigc_bench_detectors.models.perturbations import blur_images, compute_cosine_distance

        backbone, encoder = self._backbone, self._backbone.encoder

        def embed(images: torch.Tensor) -> torch.Tensor:
            return backbone.embed((images.clamp(0, 1) - encoder.mean) / encoder.std)

        pixels = upload(batch.stack_prepared(INPUT), encoder.mean.device)
        images, clean = pixels.permute(0, 3, 1, 2) / 255, backbone.features(batch, INPUT)
        noises = self.list_random_draws()[0].draw_batch(batch, images.device).unbind(1)
        noise_distances = [
            compute_cosine_distance(clean, embed(images + self.noise * draw)) for draw in noises
        ]
        blurred = blur_images(images, self.blur)
        blur_distance = compute_cosine_distance(embed(blurred), embed(2 * images - blurred))
        return torch.minimum(torch.stack(noise_distances).mean(dim=0), blur_distance)
