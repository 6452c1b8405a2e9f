"""The second layer of LPIPS (Zhang et al., 2018) on VGG16."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import safe_open
from torch import nn

from aigc_bench.sdk import Runtime
from aigc_bench_detectors.models.checkpoints import read_checkpoint
from aigc_bench_detectors.models.inference import prepare_for_inference


class LpipsLayer(nn.Module):
    shift: torch.Tensor
    scale: torch.Tensor
    channel_weights: torch.Tensor

    def __init__(self, vgg: Path, linear: Path) -> None:
        super().__init__()

        def build_stage(inputs: int, width: int) -> list[nn.Module]:
            first, second = (nn.Conv2d(n, width, 3, padding=1) for n in (inputs, width))
            return [first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True)]

        # VGG16 up to relu2_2. The rest of its 528 MB is never read.
        self.features = nn.Sequential(*build_stage(3, 64), nn.MaxPool2d(2), *build_stage(64, 128))
        with safe_open(vgg, "pt") as file:
            self.load_state_dict({key: file.get_tensor(key) for key in self.state_dict()})
        weights = read_checkpoint(linear)["lin1.model.1.weight"]
        self.register_buffer("channel_weights", weights.view(-1, 1, 1))
        self.register_buffer("shift", torch.tensor([-0.030, -0.088, -0.188]).view(3, 1, 1))
        self.register_buffer("scale", torch.tensor([0.458, 0.448, 0.450]).view(3, 1, 1))

    def forward(self, images: torch.Tensor, others: Sequence[torch.Tensor]) -> torch.Tensor:
        """Distance maps of shape (len(others), images, H / 2, W / 2), for inputs in [-1, 1]."""
        reference = self._compute_unit_features(images)
        errors = ((self._compute_unit_features(other) - reference).square() for other in others)
        return torch.stack([(error * self.channel_weights).sum(1) for error in errors])

    def _compute_unit_features(self, images: torch.Tensor) -> torch.Tensor:
        features = self.features((images - self.shift) / self.scale).float()
        return features / (features.norm(dim=1, keepdim=True) + 1e-10)


def load_lpips_layer(vgg: Path, linear: Path, *, runtime: Runtime) -> LpipsLayer:
    return runtime.shared(
        (vgg, linear), lambda: prepare_for_inference(LpipsLayer(vgg, linear), runtime)
    )
