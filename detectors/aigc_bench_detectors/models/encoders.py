"""Loads timm and open_clip image encoders, strictly, behind one interface."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from aigc_bench.sdk import PluginError, upload
from aigc_bench_detectors.models.hub import OPEN_CLIP_FILES
from aigc_bench_detectors.models.inputs import SIZE


class Encoder(nn.Module):
    """Maps normalised images to the network's own pooled embedding."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, network: Any, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1), persistent=False)

    def normalize(self, pixels: torch.Tensor) -> torch.Tensor:
        """Converts uint8 (N, H, W, 3) to the network's input."""
        return (upload(pixels, self.mean.device).permute(0, 3, 1, 2) / 255 - self.mean) / self.std

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.network(images)


class Fp32Patches(nn.Module):
    """A ViT's first layer, kept in fp32.

    Rounding the pixels to bf16 would add an error of its own to RIGID's noise, and open_clip
    carries this layer's type through every residual sum.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias, self.stride = conv.weight, conv.bias, conv.stride

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(images.device.type, enabled=False):
            return nn.functional.conv2d(images, self.weight, self.bias, self.stride)


def load_encoder(config: Path, weights: Path, *, size: int = SIZE) -> Encoder:
    """A ViT is adapted to inputs of `size`, and ignores pixels that do not fill a patch."""
    load = _load_open_clip if config.name in OPEN_CLIP_FILES else _load_timm
    try:
        return load(config, size)
    except Exception as error:
        other_cause = "" if size == SIZE else f", or use a larger window than {size} px"
        raise PluginError(
            f"{weights} cannot be loaded as the model in {config.name} ({str(error)[:300]}). "
            f"Replace it with complete weights{other_cause}."
        ) from error


def _load_timm(config: Path, size: int) -> Encoder:
    import timm

    config_values = json.loads(config.read_bytes())
    # timm cannot load SAM's weights at another size, but SAM adapts them to each input itself.
    is_sam = config_values.get("architecture", "").startswith("samvit")
    fixed = (
        config_values.get("pretrained_cfg", config_values).get("fixed_input_size") and not is_sam
    )
    # The head is kept while loading, since timm loads non-strictly for any other class count.
    network = timm.create_model(
        f"local-dir:{config.parent}", pretrained=True, img_size=size if fixed else None
    )
    if is_sam:
        network.patch_embed.strict_img_size = False
    network.reset_classifier(0)
    return Encoder(network, network.pretrained_cfg["mean"], network.pretrained_cfg["std"])


def _load_open_clip(config: Path, size: int) -> Encoder:
    import open_clip

    visual = open_clip.create_model(
        f"local-dir:{config.parent}",
        force_image_size=size,
        require_pretrained=True,
        pretrained_text=False,
    ).visual
    if isinstance(visual, open_clip.transformer.VisionTransformer):
        visual.conv1 = Fp32Patches(visual.conv1)
    return Encoder(visual, visual.preprocess_cfg["mean"], visual.preprocess_cfg["std"])
