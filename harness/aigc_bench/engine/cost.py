"""Measures a loaded detector's parameters, FLOPs and latency on one image."""

import gc
import math
import time
from collections.abc import Callable
from contextlib import suppress
from logging import Logger
from statistics import median
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from aigc_bench.cache.score_store import Mask
from aigc_bench.engine.runner import DetectorRunner, predict_or_raise
from aigc_bench.engine.task import Task
from aigc_bench.engine.windows import apply_condition, build_windowed_sample, prepare_windows
from aigc_bench.plugins.batch import Batch
from aigc_bench.runs.records.cost import InferenceCost
from aigc_bench.runtime.context import Runtime
from aigc_bench.runtime.supervisor import track_active_detector

MAX_TIMED_CALLS, MAX_TIMED_SECONDS = 5, 1
_SHARED_TYPES = Runtime | ModuleType | FrameType | Logger | type
"""Objects that may reference other detectors' models."""


def select_median_image(task: Task, required: Mask) -> Mask:
    """The mask of one sample: the required image with the median pixel count."""
    indices, mask = np.flatnonzero(required.any(axis=0)), np.zeros_like(required)
    pixel_counts = np.asarray(task.images["width"], float) * np.asarray(task.images["height"])
    mask[0, indices[np.argsort(pixel_counts[indices], kind="stable")[len(indices) // 2]]] = True
    return mask


def measure_cost(
    runner: DetectorRunner, task: Task, seed: int, device_name: str
) -> InferenceCost | None:
    """On the task's first image. None if the detector holds no torch parameters, or fails on it."""
    detector, config = runner.detector, runner.config
    # The scoring pass reports the errors of a detector or an image.
    with suppress(Exception), track_active_detector(runner.name):
        if not (parameter_count := count_parameters(detector)):
            return None
        (ref,) = task.copies.build_refs(task.images[:1])
        windows = apply_condition(prepare_windows(ref.decode(), config, seed, ref.sha256), ())

        def score_image() -> None:
            inputs = runner.get_preprocessors(), detector.reads_images
            sample = build_windowed_sample(windows, seed, ref.sha256, *inputs)
            predict_or_raise(detector, Batch([sample]), [""])

        flops, durations = _count_flops(score_image), list[float]()
        while len(durations) < MAX_TIMED_CALLS and sum(durations) < MAX_TIMED_SECONDS:
            start_time = time.perf_counter()
            score_image()
            durations.append(time.perf_counter() - start_time)
        return InferenceCost(
            parameter_count=parameter_count,
            flops=flops,
            seconds=median(durations),
            device=device_name,
            image_size=windows[0].size,
        )
    return None


def count_parameters(root: object) -> int:
    """Counts the elements of the torch parameters that are reachable from `root`, each once."""
    import torch

    visited: dict[int, Any] = {}
    pending: list[Any] = [root]
    count = 0
    while pending:
        value = pending.pop()
        if id(value) in visited or isinstance(value, _SHARED_TYPES):
            continue
        visited[id(value)] = value
        if isinstance(value, torch.Tensor):
            # Weights that are packed for oneDNN cannot be wrapped in `Parameter`.
            count += value.numel() * (isinstance(value, torch.nn.Parameter) or value.is_mkldnn)
        elif isinstance(value, torch.jit.ScriptModule):
            count += sum(parameter.numel() for parameter in value.parameters())
        elif isinstance(value, FunctionType):
            pending += value.__closure__ or ()
        else:
            pending += gc.get_referents(value)
    return count


def _count_flops(function: Callable[[], None]) -> int | None:
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    def count_packed_linear(input_shape: Any, *_: Any, out_shape: Any, **__: Any) -> int:
        return 2 * math.prod(input_shape) * int(out_shape[-1])

    packed_linear = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
    counter = FlopCounterMode(display=False, custom_mapping={packed_linear: count_packed_linear})
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    # The fused kernels of `nn.MultiheadAttention` have no formula, and would count as 0.
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with counter:
            function()
    except Exception:
        return None
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)
    return counter.get_total_flops()
