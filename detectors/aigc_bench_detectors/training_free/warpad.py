"""WaRPAD: generated images' features move more when their finest detail is weakened."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from PIL import Image
from pydantic import Field

from aigc_bench import About, Batch, InputRule
from aigc_bench.sdk import Preprocessor, upload
from aigc_bench_detectors.backbones import BackboneDetector
from aigc_bench_detectors.models.inputs import SIZE, ResizeToSquare

if TYPE_CHECKING:
    import torch

BLOCK = 4
"""Two levels of Haar detail equal a tile minus its 4 x 4 block means."""


class Warpad(BackboneDetector):
    """The mean cosine distance, over upscaled tiles, to a copy with weaker high frequencies."""

    about: ClassVar[About] = About("sungikchoi/WaRPAD", "DINOv2 ViT-L/14", "Apache-2.0")

    size: int = Field(896, ge=SIZE, le=16 * SIZE, multiple_of=SIZE)
    """The side that images are resized to before they are cut into 224 px tiles."""
    strength: float = Field(0.1, ge=0)

    def can_be_forked(self) -> bool:
        return self.size <= 4 * SIZE

    def input_rule(self) -> InputRule:
        return ResizeToSquare(self.size).describe()

    def preprocessors(self) -> Sequence[Preprocessor]:
        return [ResizeToSquare(self.size, Image.Resampling.BICUBIC)]

    def score(self, batch: Batch) -> "torch.Tensor":
        import torch
        from torch.nn import functional

        from aigc_bench_detectors.models.perturbations import compute_cosine_distance

        scores, backbone = [], self._backbone
        # One upload per batch: the loop has no host sync.
        pixels = np.stack(batch.prepared(*self.preprocessors()))
        for image in upload(pixels, backbone.runtime.device):
            grid = image.unflatten(1, (-1, SIZE)).unflatten(0, (-1, SIZE)).swapaxes(1, 2)
            tiles = backbone.encoder.normalize(grid.flatten(0, 1))
            detail = tiles - functional.interpolate(functional.avg_pool2d(tiles, BLOCK), SIZE)
            embeddings = map(backbone.embed, (tiles, tiles - self.strength * detail))
            scores.append(compute_cosine_distance(*embeddings).mean())
        return torch.stack(scores)
