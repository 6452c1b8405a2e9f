"""Convolutional classifiers that average their features over an image of any size."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
import torchvision
from torch import nn

from aigc_bench.sdk import Runtime
from aigc_bench_detectors.models.encoders import Encoder
from aigc_bench_detectors.models.inference import run_in_microbatches
from aigc_bench_detectors.models.inputs import IMAGENET, SIZE

MAX_TILE_PIXELS = 1024
STRIDE, MARGIN = 8, 64
"""The feature stride and a bound on the receptive radius of whole-image networks, in pixels."""


def build_network(architecture: str, downsamples: bool) -> Encoder:
    """It has no weights yet: the caller loads all of them, strictly."""
    network = torchvision.models.get_model(architecture, num_classes=1)
    if not downsamples:
        network.conv1.stride, network.maxpool.stride = (1, 1), 1
    return Encoder(network, *IMAGENET)


def compute_logits(encoder: Encoder, pixels: torch.Tensor, runtime: Runtime) -> torch.Tensor:
    """For uint8 (N, H, W, 3), from a network with the parts of torchvision's ResNet."""
    network = encoder.network
    # A stem of stride 1 makes 16 times the activations.
    budget = 8 * SIZE**2 // (1 if network.maxpool.stride != 1 else 16)

    def pool_features(images: torch.Tensor) -> torch.Tensor:
        """Overlapping tiles give the features of the whole image in bounded memory."""
        total, cell_count = torch.zeros(()), 0
        for (rows, kept_rows), (columns, kept_columns) in itertools.product(
            _split_into_tiles(images.shape[2]), _split_into_tiles(images.shape[3])
        ):
            tile = encoder.normalize(images[:, :, rows, columns].permute(0, 2, 3, 1))
            with runtime.autocast():
                features = _compute_feature_map(network, tile)[:, :, kept_rows, kept_columns]
            total = total + features.sum(dim=(2, 3), dtype=torch.float32)
            cell_count += features[0, 0].numel()
        return total / cell_count

    features = run_in_microbatches(
        pool_features, pixels.to(runtime.device).permute(0, 3, 1, 2), budget
    )
    return nn.functional.linear(features, network.fc.weight.float(), network.fc.bias.float())[:, 0]


def _compute_feature_map(network: Any, images: torch.Tensor) -> torch.Tensor:
    for part in ("conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3", "layer4"):
        images = getattr(network, part)(images)
    return images


def _split_into_tiles(length: int) -> Iterator[tuple[slice, slice]]:
    """Yields, along one axis, the pixels to read and the features to keep."""
    step = math.ceil(length / math.ceil(length / MAX_TILE_PIXELS) / STRIDE) * STRIDE
    for start in range(0, length, step):
        first = max(0, start - MARGIN)
        skipped = (start - first) // STRIDE
        yield slice(first, start + step + MARGIN), slice(skipped, skipped + step // STRIDE)
