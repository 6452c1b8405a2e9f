"""CNNDetection, Corvi, NPR, SAFE and FerretNet, with the authors' names for the layers.

They always run in fp32. They use low-amplitude residuals, which bf16 rounding would destroy.
"""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import nn
from torch.nn import functional

from aigc_bench.sdk import Runtime
from aigc_bench_detectors.models.checkpoints import Tensors, load_strictly, read_checkpoint
from aigc_bench_detectors.models.encoders import Encoder
from aigc_bench_detectors.models.inference import prepare_for_inference, run_in_microbatches
from aigc_bench_detectors.models.inputs import CLIP, IMAGENET, apply_grouped_by_shape
from aigc_bench_detectors.models.resnets import build_network, compute_logits
from aigc_bench_detectors.published.heads import Apply, Network, convert_to_log_odds


def build_resnet50(
    runtime: Runtime, checkpoint: Path, *, downsamples: bool, folds_norms: bool = False
) -> Network:
    encoder = build_network("resnet50", downsamples)
    load_strictly(encoder.network, read_checkpoint(checkpoint), checkpoint)
    if folds_norms:
        fold_batch_norms(encoder)
    return create_resnet_scorer(encoder, runtime)


def fold_batch_norms(network: nn.Module) -> None:
    """Merges each BatchNorm into the convolution declared before it, which changes rounding."""
    for module in list(network.eval().modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                module.add_module(conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
                module.add_module(norm_name, nn.Identity())


def subtract_top_left(images: torch.Tensor) -> torch.Tensor:
    """From each pixel, subtracts the top-left pixel of its 2 x 2 cell."""
    return images - functional.interpolate(images[:, :, ::2, ::2], scale_factor=2)


def compute_npr_residual(images: torch.Tensor) -> torch.Tensor:
    return subtract_top_left(images) * 2 / 3


def build_npr(runtime: Runtime, checkpoint: Path) -> Network:
    network = load_half_resnet(checkpoint, compute_npr_residual, outputs=1)
    return create_resnet_scorer(Encoder(network, *IMAGENET), runtime)


def build_safe(runtime: Runtime, checkpoint: Path) -> Network:
    def compute_diagonal_band(images: torch.Tensor) -> torch.Tensor:
        """Of one level of the wavelet bior1.3, whose high-pass filter has only two taps."""
        height, width = images.shape[2:]
        rows, columns = (
            [1, 0, *range(length), length - 1, length - 2] for length in (height, width)
        )
        mirrored = images[:, :, rows][:, :, :, columns]
        down = mirrored[:, :, ::2] - mirrored[:, :, 1::2]
        band = (down[..., ::2] - down[..., 1::2]) / 2
        return functional.interpolate(band, (height, width), mode="bilinear")

    network = load_half_resnet(checkpoint, compute_diagonal_band, outputs=2)
    network.fc = convert_to_log_odds(network.fc)
    return create_resnet_scorer(Encoder(network, (0, 0, 0), (1, 1, 1)), runtime)


def load_half_resnet(
    checkpoint: Path,
    first_step: Callable[[torch.Tensor], torch.Tensor],
    outputs: int,
    state: Tensors | None = None,
) -> Any:
    """`state` replaces the tensors of `checkpoint`."""
    with torch.device("meta"):
        network = torchvision.models.resnet50()
        network.conv1 = nn.Conv2d(3, 64, 3, stride=2, padding=1, bias=False)
        network.layer3 = network.layer4 = network.fc = nn.Identity()
        network.fc1 = nn.Linear(512, outputs)
    load_strictly(network, state or read_checkpoint(checkpoint), checkpoint)
    network.conv1, network.fc = nn.Sequential(Apply(first_step), network.conv1), network.fc1
    return network


def create_resnet_scorer(encoder: Encoder, runtime: Runtime) -> Network:
    runtime = replace(runtime, precision="fp32")
    prepare_for_inference(encoder, runtime)
    return lambda batch, preprocessor: apply_grouped_by_shape(
        lambda pixels: compute_logits(encoder, pixels, runtime), batch.prepared(preprocessor)
    )


def build_ferretnet(runtime: Runtime, checkpoint: Path, *, width: int) -> Network:
    def build_stem(inputs: int, outputs: int, stride: int) -> nn.Module:
        conv = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

    stages = [
        nn.Sequential(FerretBlock(n, 2 * n, stride=2), FerretBlock(2 * n, 2 * n, stride=1))
        for n in (width, 2 * width)
    ]
    layers = OrderedDict(
        residual=Apply(lambda images: images - _compute_local_median(images)),
        cbr1=build_stem(3, width // 2, stride=1),
        cbr2=build_stem(width // 2, width, stride=2),
        feature=nn.Sequential(*stages, nn.Conv2d(4 * width, 4 * width, 1, bias=False)),
        logit=nn.Sequential(Apply(lambda maps: maps.mean(dim=(2, 3))), nn.Linear(4 * width, 1)),
    )
    encoder = Encoder(nn.Sequential(layers), *CLIP)
    load_strictly(encoder.network, read_checkpoint(checkpoint), checkpoint)
    return create_fp32_scorer(encoder, runtime)


def create_fp32_scorer(encoder: Encoder, runtime: Runtime) -> Network:
    """For a network that maps images of 256 x 256 px to one logit."""
    prepare_for_inference(encoder, replace(runtime, precision="fp32"))
    return lambda batch, preprocessor: apply_grouped_by_shape(
        lambda pixels: run_in_microbatches(encoder, encoder.normalize(pixels), 256**2)[:, 0],
        batch.prepared(preprocessor),
    )


def _compute_local_median(images: torch.Tensor) -> torch.Tensor:
    """The median of each 3 x 3 window, with zero for its centre and beyond the border."""
    height, width = images.shape[2:]
    padded = functional.pad(images, (1, 1, 1, 1))
    window = [[padded[:, :, y : y + height, x : x + width] for x in range(3)] for y in range(3)]
    window[1][1] = torch.zeros_like(images)
    # With its rows sorted, three values decide a window's median. torch.median is far slower.
    lows, middles, highs = zip(*(_sort_three(*row) for row in window), strict=True)
    return _sort_three(_sort_three(*lows)[2], _sort_three(*middles)[1], _sort_three(*highs)[0])[1]


def _sort_three(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> tuple[torch.Tensor, ...]:
    low, high = a.minimum(b), a.maximum(b)
    return low.minimum(c), low.maximum(high.minimum(c)), high.maximum(c)


class DualDilationConv(nn.Module):
    """The sum of a plain and a dilated convolution of each channel, and then a mix of channels."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = (
            nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, groups=inputs, bias=False)
            for dilation in (1, 2)
        )
        self.conv3 = nn.Conv2d(outputs, outputs, 1, bias=False)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.conv3(self.conv1(features).add_(self.conv2(features)))


class FerretBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        separable: OrderedDict[str, nn.Module] = OrderedDict(
            depth_wise=nn.Conv2d(outputs, outputs, 3, padding=1, groups=outputs, bias=False),
            point_wise=nn.Conv2d(outputs, outputs, 1, bias=False),
        )
        self.layers = nn.Sequential(
            DualDilationConv(inputs, outputs, stride),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            nn.Sequential(separable),
            nn.BatchNorm2d(outputs),
        )
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.extend([nn.Conv2d(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)])

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.layers(features).add_(self.shortcut(features)).relu_()
