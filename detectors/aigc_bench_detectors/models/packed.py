"""Packs linear weights for the CPU's bf16 kernel once, not per call. Results are bit-identical."""

import torch
from torch import nn
from torch.nn import functional

from aigc_bench.sdk import Runtime
from aigc_bench_detectors.models.fused_vit import FusedClipBlock, FusedVitBlock

TYPICAL_TOKEN_COUNT = 2048


class PackedLinear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, TYPICAL_TOKEN_COUNT)
        self.bias = layer.bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.requires_grad:
            return functional.linear(inputs, self.packed.to_dense(), self.bias)
        return torch.ops.mkldnn._linear_pointwise(
            inputs.bfloat16(), self.packed, self.bias, "none", [], ""
        )


def pack_weights(network: nn.Module, runtime: Runtime) -> None:
    """Packs the fused blocks of a network that `prepare_for_inference` has cast."""
    if (runtime.device, runtime.precision) != ("cpu", "bf16") or not (
        torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    ):
        return
    for block in list(network.modules()):
        if type(block) in (FusedVitBlock, FusedClipBlock):
            for name, layer in list(block.named_modules()):
                if type(layer) is nn.Linear:
                    block.set_submodule(name, PackedLinear(layer))
