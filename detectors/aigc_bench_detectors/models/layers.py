"""Finds corresponding layers in timm's and open_clip's networks."""

import math
from typing import Any

import torch
from torch import nn


def get_blocks(network: Any) -> list[nn.Module]:
    if hasattr(network, "transformer"):
        return list(network.transformer.resblocks)
    if hasattr(network, "blocks"):
        return list(network.blocks)
    stages = getattr(network, "stages", None) or [
        getattr(network, f"layer{n}", ()) for n in range(1, 5)
    ]
    return [block for stage in stages for block in getattr(stage, "blocks", stage)]


def get_final_norms(network: Any) -> list[nn.Module]:
    return [getattr(network, name) for name in ("norm", "ln_post") if hasattr(network, name)]


def get_first_norms(block: nn.Module) -> list[nn.Module]:
    """The norm in front of a transformer block's attention."""
    return [getattr(block, name) for name in ("norm1", "ln_1") if hasattr(block, name)]


def reshape_to_patch_grid(network: Any, values: torch.Tensor) -> torch.Tensor:
    """A layer's output as (images, height, width, channels). Inputs are square."""
    if values.ndim == 4:
        return values.permute(0, 2, 3, 1) if values.shape[2] == values.shape[3] else values
    values = values if values.ndim == 3 else values[:, None]
    side = math.isqrt(max(1, values.shape[1] - getattr(network, "num_prefix_tokens", 0)))
    return values[:, -(side**2) :].unflatten(1, (side, side))
