"""LaDeDa and Tiny-LaDeDa: unpadded convolutional networks with a small receptive field."""

from collections import OrderedDict
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import nn
from torch.nn import functional

from aigc_bench.sdk import Runtime
from aigc_bench_detectors.models.checkpoints import load_strictly, read_checkpoint
from aigc_bench_detectors.models.encoders import Encoder
from aigc_bench_detectors.models.inputs import IMAGENET
from aigc_bench_detectors.published.convolutional import (
    create_fp32_scorer,
    fold_batch_norms,
    subtract_top_left,
)
from aigc_bench_detectors.published.heads import Apply, Network

STAGE_STRIDES = {"layer1": 2, "layer2": 2, "layer3": 2, "layer4": 1}
STAGES_WITH_3X3_KERNEL = ("layer1", "layer2")


def build_ladeda(runtime: Runtime, checkpoint: Path, *, input_filter: str) -> Network:
    with torch.device("meta"):
        resnet = torchvision.models.resnet50()
        stages = {name: resnet.get_submodule(name) for name in STAGE_STRIDES}
        for name, stage in stages.items():
            _remove_padding(stage, STAGE_STRIDES[name], 3 if name in STAGES_WITH_3X3_KERNEL else 1)
        network = _create_network(input_filter, 64, stages, feature_count=2048)
    return _load_scorer(network, checkpoint, runtime)


def _remove_padding(stage: Any, stride: int, first_kernel_size: int) -> None:
    for block in stage:
        block.conv2 = nn.Conv2d(block.conv2.in_channels, block.conv2.in_channels, 1, bias=False)
    first, width = stage[0], stage[0].conv2.in_channels
    first.conv2 = nn.Conv2d(width, width, first_kernel_size, stride, bias=False)
    first.downsample[0].stride = (stride, stride)
    if first_kernel_size == 3:
        first.downsample.append(Apply(lambda maps: maps[:, :, :-1, :-1]))


def build_tiny_ladeda(runtime: Runtime, checkpoint: Path, *, input_filter: str) -> Network:
    with torch.device("meta"):
        block: OrderedDict[str, nn.Module] = OrderedDict(
            conv1=nn.Conv2d(8, 8, 1, bias=False),
            bn1=nn.BatchNorm2d(8),
            relu1=nn.ReLU(inplace=True),
            conv2=nn.Conv2d(8, 8, 3, stride=2, bias=False),
            bn2=nn.BatchNorm2d(8),
            relu2=nn.ReLU(inplace=True),
        )
        stages = {"layer1": nn.Sequential(nn.Sequential(block))}
        network = _create_network(input_filter, 8, stages, feature_count=8)
    return _load_scorer(network, checkpoint, runtime)


def apply_input_filter(name: str, images: torch.Tensor) -> torch.Tensor:
    if name == "npr":
        return subtract_top_left(images)
    # Sobel kernels: the rows of `right_diag` are -2 -1 0, -1 0 1 and 0 1 2.
    indices = torch.arange(3.0, device=images.device)
    kernel = indices[:, None] + indices - 2 if name == "right_diag" else indices - indices[:, None]
    return functional.conv2d(images, kernel.repeat(3, 1, 1, 1), padding=1, groups=3)


def _create_network(
    input_filter: str, stem_width: int, stages: dict[str, Any], feature_count: int
) -> nn.Module:
    layers = OrderedDict(
        input_filter=Apply(partial(apply_input_filter, input_filter)),
        conv1=nn.Conv2d(3, stem_width, 1, bias=False),
        conv2=nn.Conv2d(stem_width, stem_width, 3, bias=False),
        bn1=nn.BatchNorm2d(stem_width),
        relu=nn.ReLU(inplace=True),
        **stages,
        pool=Apply(lambda maps: maps.mean(dim=(2, 3))),
        fc=nn.Linear(feature_count, 1),
    )
    return nn.Sequential(layers)


def _load_scorer(network: Any, checkpoint: Path, runtime: Runtime) -> Network:
    load_strictly(network, read_checkpoint(checkpoint), checkpoint)
    # No activation separates the stem's two convolutions, so they are one of three channels.
    weights = network.conv2.weight, network.conv1.weight[:, :, 0, 0]
    network.conv2.weight = nn.Parameter(torch.einsum("omyx,mi->oiyx", *weights))
    network.conv1, network.conv2.in_channels = nn.Identity(), 3
    fold_batch_norms(network)
    return create_fp32_scorer(Encoder(network, *IMAGENET), runtime)
