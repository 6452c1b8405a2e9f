"""Reads the CPU and memory limits that a container or a batch job sets (cgroup v1 and v2)."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

CGROUP_ROOT, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


@cache
def read_memory_limits() -> list[int]:
    """In bytes."""
    limits = [*_read_values("", "memory.max"), *_read_values("memory", "memory.limit_in_bytes")]
    return [limit for (limit,) in limits]


@cache
def read_cpu_quota() -> float:
    """In cores, rounded up. It is infinite if there is no quota."""
    v1 = _read_values("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    quotas = [math.ceil(q / period) for q, period in (*_read_values("", "cpu.max"), *v1) if q > 0]
    return min(quotas, default=math.inf)


def _read_values(controller: str, *names: str) -> Iterator[list[int]]:
    """The integers in the named files, for each of this process's cgroups and their ancestors."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        cgroup = Path(line.rpartition(":")[2].lstrip("/"))
        for directory in (CGROUP_ROOT / controller / path for path in (cgroup, *cgroup.parents)):
            # A limit that is not set reads "max".
            with suppress(OSError, ValueError):
                yield [int(word) for n in names for word in (directory / n).read_text().split()]
