"""Prepares networks for scoring: precision, micro-batches and compilation."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from aigc_bench.sdk import Runtime, get_free_memory, logger

MAX_RELATIVE_COMPILE_ERROR = 0.02
BYTES_PER_CPU_MICROBATCH = 2**29
"""Device memory budgeted for the activations of `cpu_pixels` input pixels."""
# Static shapes, or one cache for all networks, would exceed torch's recompile limit.
_COMPILE_OPTIONS: dict[str, Any] = {"dynamic": True, "isolate_recompiles": True}
_AUTOCAST_LAYERS = nn.Linear | nn.Conv2d | nn.ConvTranspose2d | nn.MultiheadAttention


def prepare_for_inference[M: nn.Module](model: M, runtime: Runtime) -> M:
    """Casts matrix weights once, as autocast would at each call. Norms and sums stay in fp32."""
    model.eval().requires_grad_(False)
    for module in model.modules():
        if runtime.precision == "bf16" and isinstance(module, _AUTOCAST_LAYERS):
            module.bfloat16()
    for weight in model.to(runtime.device).parameters():
        # channels_last is undefined for the 5-D weights of a video autoencoder.
        if weight.ndim == 4:
            weight.data = weight.data.to(memory_format=torch.channels_last)
    return model


def run_in_microbatches(
    function: Callable[[torch.Tensor], torch.Tensor], images: torch.Tensor, cpu_pixels: int
) -> torch.Tensor:
    """`cpu_pixels` is the input size at which the activations still fit a CPU's cache."""
    pixel_budget = compute_pixel_budget(images.device, cpu_pixels)
    batch_size = max(1, pixel_budget // (images.shape[-2] * images.shape[-1]))
    return torch.cat([function(microbatch) for microbatch in images.split(batch_size)])


def compute_pixel_budget(device: torch.device, cpu_pixels: int) -> int:
    if device.type == "cpu":
        return cpu_pixels
    free_bytes = get_free_memory(str(device))
    if device.type == "cuda":
        # The driver counts the caching allocator's idle blocks as used.
        free_bytes += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    # Round down to a power of two, so that small changes in free memory keep the same shapes.
    multiple = max(1, int(free_bytes // BYTES_PER_CPU_MICROBATCH))
    return cpu_pixels << (multiple.bit_length() - 1)


class Compiled[T: (torch.Tensor, tuple[torch.Tensor, torch.Tensor])]:
    """`function(module, inputs)`, compiled if `compiles`. One network's blocks share an instance.

    The first call validates the compiled code against eager mode, and decides for all later calls.
    """

    def __init__(self, function: Callable[..., T], compiles: bool) -> None:
        self._eager: Callable[..., T] = function
        self._selected: Callable[..., T] | None = None if compiles else function

    def __call__(self, module: nn.Module, inputs: torch.Tensor) -> T:
        if torch.is_grad_enabled():
            return self._eager(module, inputs)
        if self._selected is None:
            self._selected = self._compile(module, inputs)
        return self._selected(module, inputs)

    def _compile(self, module: nn.Module, inputs: torch.Tensor) -> Callable[..., T]:
        expected = self._eager(module, inputs)
        try:
            compiled = torch.compile(self._eager, **_COMPILE_OPTIONS)
            # Iterating yields the images of a tensor, or the tensors of a tuple.
            for actual, reference in zip(compiled(module, inputs), expected, strict=True):
                error = (actual.float() - reference).norm()
                if not error <= MAX_RELATIVE_COMPILE_ERROR * reference.float().norm():
                    raise ArithmeticError("the compiled output differs from the eager output")
        except torch.OutOfMemoryError:
            raise
        except Exception as failure:
            reason = str(failure).strip().partition("\n")[0]
            logger.warning(f"torch.compile failed; continuing in eager mode: {reason}")
            return self._eager
        return compiled
