"""The device, precision, cores and memory that a run may use."""

import os
import sys
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal, TypedDict

from aigc_bench.io.errors import InputError
from aigc_bench.io.hashing import compute_digest
from aigc_bench.runtime.cgroups import read_cpu_quota
from aigc_bench.runtime.device import choose_runtime, describe_processor
from aigc_bench.runtime.memory import get_free_memory
from aigc_bench.runtime.workers import CAN_FORK

GB = 10**9
BYTES_PER_FORK = GB
WEIGHTS_MEMORY_FRACTION = 0.5
"""Of the free memory. The rest is for images and activations."""


class Resources(TypedDict, total=False):
    """The options that say how the work is done. Apart from precision, none changes a result."""

    cache: str | Path | None
    device: str
    precision: str
    batch_size: int | None
    workers: int | None
    memory: float | None
    """In GB, for the models that are loaded together."""
    fresh: Sequence[str]
    """The detectors, or `all`, whose cached scores and fits must not be used."""


@dataclass(frozen=True)
class Hardware:
    """What a process scores with."""

    device: str
    precision: Literal["fp32", "bf16"]
    batch_size: int
    workers: int
    forks: int
    """The number of processes that score in parallel, for detectors that allow it."""
    thread_count: int
    memory: float
    """In bytes, for the models that are loaded together."""
    name: str
    """Such as `cpu` or `cuda (NVIDIA H100)`."""
    numerics_fingerprint: str
    """A digest of what decides the last bits of a score, apart from the batch."""

    @property
    def kind(self) -> str:
        return self.device.partition(":")[0]

    @classmethod
    def choose(cls, core_count: int, resources: Resources) -> "Hardware":
        batch_size, workers = resources.get("batch_size"), resources.get("workers")
        memory = resources.get("memory")
        if batch_size is not None and batch_size < 1:
            raise InputError(f"--batch-size must be >= 1, got {batch_size}.")
        if workers is not None and workers < 0:
            raise InputError(f"--workers must be >= 0, got {workers}.")
        if memory is not None and not memory > 0:
            raise InputError(f"--memory must be > 0 (in GB), got {memory}.")
        runtime = choose_runtime(
            resources.get("device", "auto"), resources.get("precision", "auto")
        )
        on_cpu, name = runtime.device == "cpu", runtime.device
        thread_count = _count_threads(core_count)
        numerics = [describe_processor(), core_count, thread_count]
        numerics += map(version, ("aigc-bench", "torch", "pillow", "numpy"))
        if name.startswith("cuda"):
            import torch

            name = f"cuda ({torch.cuda.get_device_name(runtime.device)})"
            if torch.backends.cudnn.benchmark:
                # cuDNN then picks its kernels by timing them, so no other process need agree.
                numerics.append(uuid.uuid4().hex)
        free, forks = get_free_memory(runtime.device), 1
        if on_cpu and CAN_FORK:
            forks = min(core_count, thread_count) if workers is None else workers
            # Too few forks would leave cores idle that one process's threads would use.
            if (max_forks := int((1 - WEIGHTS_MEMORY_FRACTION) * free / BYTES_PER_FORK)) < forks:
                forks = max_forks if 2 * max_forks >= forks else 1
        return cls(
            runtime.device,
            runtime.precision,
            batch_size or (16 if on_cpu else 64),
            min(core_count, 4 if on_cpu else 16) if workers is None else workers,
            forks,
            thread_count,
            memory * GB if memory else WEIGHTS_MEMORY_FRACTION * free,
            name,
            compute_digest([name, *numerics], runtime.precision),
        )

    def set_thread_count(self) -> None:
        import torch

        if torch.get_num_threads() != self.thread_count:
            torch.set_num_threads(self.thread_count)


def _count_threads(core_count: int) -> int:
    """One per physical core, unless the user may have configured torch's thread pool."""
    if "torch" in sys.modules or os.environ.keys() & {"OMP_NUM_THREADS", "MKL_NUM_THREADS"}:
        import torch

        # torch sizes its thread pool by the host's cores, and a container throttles them all.
        return int(min(torch.get_num_threads(), read_cpu_quota()))
    import psutil

    return min(core_count, psutil.cpu_count(logical=False) or core_count)


def is_main_process() -> bool:
    """False in the helper processes that a launcher (accelerate, torchrun) starts for a fit."""
    # Schedulers set RANK for jobs that are independent. Launchers also set LOCAL_RANK.
    return "LOCAL_RANK" not in os.environ or os.environ.get("RANK", "0") == "0"
