"""Grad-CAM (Selvaraju et al., 2017), for ViTs and convolutional networks."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from aigc_bench.sdk import PluginError
from aigc_bench_detectors.models import layers


def compute_grad_cam(
    networks: Sequence[Any], target: Callable[[], torch.Tensor]
) -> NDArray[np.float32]:
    """Sums the networks' heat maps for `target()`, which must run each of them on one image."""
    candidates = [_get_last_layers(network) for network in networks]
    outputs: dict[nn.Module, torch.Tensor] = {}

    def record_output(layer: nn.Module, _: Any, output: torch.Tensor) -> torch.Tensor:
        outputs[layer] = output.requires_grad_()
        # Later layers may work in place.
        return output.clone()

    with ExitStack() as hooks, torch.enable_grad():
        for layer in {layer for group in candidates for layer in group}:
            hooks.enter_context(layer.register_forward_hook(record_output))
        gradients = torch.autograd.grad(target(), list(outputs.values()), materialize_grads=True)
    pairs = dict(zip(outputs, zip(outputs.values(), gradients, strict=True), strict=True))
    maps = [
        _compute_heat_map(network, [pairs[layer] for layer in group if layer in pairs])
        for network, group in zip(networks, candidates, strict=True)
    ]
    return sum_heat_maps(maps).relu().cpu().numpy()


def sum_heat_maps(maps: Sequence[torch.Tensor]) -> torch.Tensor:
    """The sum of maps of one square, on the finest of their grids."""
    size = max(heat.shape for heat in maps)
    upsampled = [functional.interpolate(heat[None, None], size, mode="bilinear") for heat in maps]
    return torch.stack(upsampled).sum(dim=0)[0, 0]


def _get_last_layers(network: Any) -> list[nn.Module]:
    """Latest first. A class token's gradient reaches the patches only before the last attention."""
    if not (blocks := layers.get_blocks(network)):
        raise PluginError("Grad-CAM needs a backbone with blocks or stages. Use another backbone.")
    return [*layers.get_final_norms(network), blocks[-1], *layers.get_first_norms(blocks[-1])]


def _compute_heat_map(network: Any, pairs: Sequence[Sequence[torch.Tensor]]) -> torch.Tensor:
    """Uses the first (output, gradient) pair that has a spatial grid and a nonzero gradient."""
    grids = [
        [layers.reshape_to_patch_grid(network, tensor.detach().float())[0] for tensor in pair]
        for pair in pairs
    ]
    grids = [pair for pair in grids if pair[0].shape[0] > 1]
    if not grids:
        raise PluginError("the backbone's last block has no feature map. Use another backbone.")
    values, gradient = next((pair for pair in grids if pair[1].any()), grids[0])
    return (values * gradient.mean(dim=(0, 1))).sum(dim=-1)
