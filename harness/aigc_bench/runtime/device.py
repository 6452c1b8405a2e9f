"""Selects the device and the numeric precision."""

import ctypes
import os
import platform
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from aigc_bench.io.errors import InputError, format_unknown_choice
from aigc_bench.io.log import logger
from aigc_bench.runtime.context import Runtime

PRECISIONS = ("auto", "bf16", "fp32")
_precisions_lock = threading.Lock()
_saved_precisions: list[list[str]] = []
"""torch's settings are globals. The last thread to leave restores what the first one saved."""


def choose_runtime(device: str = "auto", precision: str = "auto") -> Runtime:
    """bf16 where the hardware is fast at it. fp16 would overflow in some autoencoders."""
    if precision not in PRECISIONS:
        raise InputError(
            f"--precision: {format_unknown_choice('precision', precision, PRECISIONS)}"
        )
    available = _list_devices()
    if device in ("auto", "cuda") and "LOCAL_RANK" in os.environ and "cuda" in available:
        device = f"cuda:{os.environ['LOCAL_RANK']}"
    selected = available[-1] if device == "auto" else device
    if device.startswith(("auto", "cuda")) and (
        problem := _diagnose_gpu(selected, tuple(available))
    ):
        if device != "auto":
            raise InputError(f"--device {device}: {problem}")
        logger.warning(f"running on the CPU, because {problem} Pass --device cpu to silence this.")
        selected = "cpu"
    if selected not in available:
        raise InputError(
            f"--device: this machine has no '{device}'. It has: {', '.join(available)}."
        )
    uses_bf16 = precision == "bf16" or (precision == "auto" and _has_fast_bf16(selected))
    return Runtime(selected, "bf16" if uses_bf16 else "fp32")


def _list_devices() -> list[str]:
    """Importing torch takes seconds, which a fully cached run on a CPU need not spend."""
    if sys.platform == "linux" and "torch" not in sys.modules and not _has_gpu_driver():
        return ["cpu"]
    import torch

    devices = ["cpu", "mps"] if torch.backends.mps.is_available() else ["cpu"]
    if torch.cuda.is_available():
        devices += [*(f"cuda:{index}" for index in range(torch.cuda.device_count())), "cuda"]
    return devices


def _has_gpu_driver() -> bool:
    """CUDA needs this library. ROCm needs one of these device files."""
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return any(map(os.path.exists, ("/dev/kfd", "/dev/dxg")))


def _has_fast_bf16(device: str) -> bool:
    if device == "cpu" and sys.platform == "linux":
        return any(flag in describe_processor() for flag in ("avx512_bf16", "amx_tile"))
    import torch

    if device == "cpu":
        return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return device != "mps" and torch.cuda.get_device_capability(device) >= (8, 0)


def describe_processor() -> str:
    """Matrix libraries choose their kernels by the model, its caches and its instructions."""
    if sys.platform != "linux":
        return f"{platform.node()} {platform.processor()}"
    lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    return str([line for line in lines if line.startswith(("model", "cache", "flags", "CPU "))])


def _diagnose_gpu(device: str, available: Sequence[str]) -> str | None:
    """Why an NVIDIA GPU that this process should see cannot compute, if there is one."""
    is_usable_by_torch = "cuda" in available
    if not (device in available if is_usable_by_torch else _has_nvidia_gpu()):
        return None
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):
            # A wheel with no kernels for this card fails only once it computes.
            torch.ones(1, device=device if is_usable_by_torch else "cuda").add(1).item()
    except Exception as error:
        return (
            f"torch {torch.__version__} cannot use this machine's GPU: "
            f"{str(error).strip().splitlines()[0].rstrip('.')}. "
            "Install a build of torch for this card and driver, from pytorch.org."
        )
    return None


def _has_nvidia_gpu() -> bool:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    return not is_hidden and any(Path("/dev").glob("nvidia[0-9]*"))


def find_sticky_cuda_error() -> str | None:
    """An error, such as an illegal memory access, after which every CUDA call fails."""
    if (torch := sys.modules.get("torch")) is None or not torch.cuda.is_initialized():
        return None
    try:
        for index in range(torch.cuda.device_count()):
            if torch.cuda.memory_reserved(index):
                torch.cuda.synchronize(index)
    except RuntimeError as error:
        return str(error).strip().splitlines()[0].rstrip(".")
    return None


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Stops CUDA from rounding fp32 operands to TF32, as cuDNN does by default."""
    import torch

    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    backends: list[Any] = [cudnn.conv, cudnn.rnn, matmul]  # type: ignore[attr-defined]

    def set_precisions(precisions: Sequence[str]) -> None:
        # Libraries still read the legacy flags, which raise if they disagree with these settings.
        cudnn.allow_tf32, matmul.allow_tf32 = precisions[0] == "tf32", precisions[2] == "tf32"
        for backend, precision in zip(backends, precisions, strict=True):
            backend.fp32_precision = precision

    with _precisions_lock:
        _saved_precisions.append([backend.fp32_precision for backend in backends])
        set_precisions(["ieee"] * len(backends))
    try:
        yield
    finally:
        with _precisions_lock:
            set_precisions(_saved_precisions.pop())
