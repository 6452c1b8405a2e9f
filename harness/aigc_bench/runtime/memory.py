"""Measures free and used memory, and recognises out-of-memory errors."""

import sys

from aigc_bench.runtime.cgroups import read_memory_limits


def get_free_memory(device: str) -> float:
    """In bytes, within the limits of a container, a batch job and `ulimit -v`."""
    import psutil

    if device.startswith("cuda"):
        import torch

        return torch.cuda.mem_get_info(device)[0]
    free = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        used = psutil.Process().memory_info()
        free += [limit - used.rss for limit in read_memory_limits()]
        if (address_space := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
            free.append(address_space - used.vms)
    return min(free)


def get_used_memory(device: str) -> int:
    import psutil
    import torch

    if device.startswith("cuda"):
        return torch.cuda.memory_allocated(device)
    return psutil.Process().memory_info().rss


def is_out_of_memory(error: BaseException) -> bool:
    """torch has a class for this only on CUDA. MPS and the CPU raise RuntimeError."""
    messages = ("out of memory", "can't allocate memory")
    return "MemoryError" in type(error).__name__ or any(m in str(error) for m in messages)
