"""FreqNet: half a ResNet-50 between high-pass filters and convolutions of the spectrum."""

from pathlib import Path

import torch
import torchvision
from torch import fft, nn
from torch.nn import functional

from aigc_bench.sdk import Runtime
from aigc_bench_detectors.models.checkpoints import load_strictly, read_checkpoint
from aigc_bench_detectors.models.encoders import Encoder
from aigc_bench_detectors.models.inputs import IMAGENET
from aigc_bench_detectors.published.convolutional import create_fp32_scorer
from aigc_bench_detectors.published.heads import Network

STAGE_CHANNELS = {1: (3, 64), 2: (64, 64), 3: (256, 256), 4: (256, 256)}


def build_freqnet(runtime: Runtime, checkpoint: Path) -> Network:
    with torch.device("meta"):
        network = FreqNet()
    load_strictly(network, read_checkpoint(checkpoint), checkpoint)
    return create_fp32_scorer(Encoder(network, *IMAGENET), runtime)


class FreqNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        resnet = torchvision.models.resnet50()
        self.maxpool, self.layer1, self.layer2 = resnet.maxpool, resnet.layer1, resnet.layer2
        self.fc1 = nn.Linear(512, 1)
        for stage, (inputs, outputs) in STAGE_CHANNELS.items():
            conv = nn.Conv2d(inputs, outputs, 1)
            for name, parameter in conv.named_parameters():
                self.register_parameter(f"{name}{stage}", parameter)
            for part in ("real", "imag"):
                self.add_module(f"{part}conv{stage}", nn.Conv2d(outputs, outputs, 1, bias=False))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.layer1(self.maxpool(self._run_stage(2, self._run_stage(1, images))))
        features = self.layer2(self._run_stage(4, self._run_stage(3, features)))
        return self.fc1(features.mean(dim=(2, 3)))

    def _run_stage(self, stage: int, features: torch.Tensor) -> torch.Tensor:
        weight, bias = (self.get_parameter(f"{name}{stage}") for name in ("weight", "bias"))
        features = _apply_high_pass(features, axes=(2, 3))
        features = functional.conv2d(features, weight, bias, stride=2 - stage % 2).relu_()
        if stage <= 2:
            features = _apply_high_pass(features, axes=(1,))
        # A real signal's even part has the real part of its spectrum, and its odd part the
        # imaginary part. So 1 x 1 convolutions of the two parts need no FFT.
        real, imag = (self.get_parameter(f"{part}conv{stage}.weight") for part in ("real", "imag"))
        mirrored = _mirror(functional.conv2d(features, (real - imag) / 2), axes=(2, 3))
        return functional.conv2d(features, (real + imag) / 2).add_(mirrored).relu_()


def _apply_high_pass(features: torch.Tensor, axes: tuple[int, ...]) -> torch.Tensor:
    """Removes the frequencies in [-n // 4, n // 4) on all `axes` at once. ReLU follows."""
    is_low = torch.ones([1] * features.ndim, device=features.device)
    for axis in axes:
        length = features.shape[axis]
        indices = torch.arange(length, device=features.device)
        in_band = (indices < length // 4) | (indices >= length - length // 4)
        is_low = is_low * in_band.view(-1, *[1] * (features.ndim - 1 - axis))
    # Keeping the real part of the result equals filtering with a symmetric mask.
    mask = 1 - (is_low + _mirror(is_low, axes)) / 2
    spectrum = fft.rfftn(features, dim=axes)
    spectrum *= mask.narrow(axes[-1], 0, spectrum.shape[axes[-1]])
    return fft.irfftn(spectrum, [features.shape[axis] for axis in axes], dim=axes).relu_()


def _mirror(values: torch.Tensor, axes: tuple[int, ...]) -> torch.Tensor:
    """Moves index i to -i, modulo the length."""
    return values.flip(axes).roll([1] * len(axes), axes)
