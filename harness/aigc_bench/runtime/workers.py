"""Distributes per-file work over the machine's cores."""

import ctypes
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import Any

from aigc_bench.io.errors import BenchError
from aigc_bench.io.progress import track_progress
from aigc_bench.runtime.cgroups import read_cpu_quota
from aigc_bench.runtime.shared_memory import SharedValue

# Other ways to start a process import the caller's script again, which few scripts expect.
CAN_FORK = sys.platform == "linux"
FILES_PER_TASK = 256
PR_SET_PDEATHSIG = 1
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


class WorkerKilledError(BenchError):
    pass


def count_usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return int(min(cores, read_cpu_quota()))


def set_parent_death_signal(parent: int) -> None:
    """Has Linux kill this forked process when its parent dies, even by a segfault or `kill -9`."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def map_files[T, R](
    work: Callable[[T], R], batches: Sequence[Sequence[T]], title: str, workers: int | None = None
) -> Iterator[R]:
    """Yields `work(file)` in order. One worker takes a whole batch."""
    files, workers = sum(map(len, batches)), count_usable_cores() if workers is None else workers
    if workers == 0 or files <= 4 * FILES_PER_TASK:
        yield from (work(file) for batch in batches for file in batch)
        return
    fork = multiprocessing.get_context("fork") if CAN_FORK else None
    pool: Executor = (
        ProcessPoolExecutor(workers, fork, set_parent_death_signal, (os.getpid(),))
        if fork
        else ThreadPoolExecutor(workers)
    )
    try:
        with track_progress(title, files, "files") as advance:
            for results in pool.map(partial(_apply_to_batch, work), batches):
                advance(len(results))
                yield from results
    finally:
        pool.shutdown(cancel_futures=True)


def _apply_to_batch[T, R](work: Callable[[T], R], batch: Sequence[T]) -> list[R]:
    return list(map(work, batch))


def map_unordered[T, R](
    produce: Callable[[T], Iterator[R]], items: Sequence[T], workers: int, prefetch: bool = False
) -> Iterator[R]:
    """Yields all that `produce` yields for each item. An idle worker takes the next item.

    Arrays arrive in shared memory. With `prefetch`, a thread receives the next result while the
    caller waits for its GPU.
    """
    if not (workers and CAN_FORK):
        return (result for item in items for result in produce(item))
    next_index = multiprocessing.get_context("fork").Value("q", 0)

    def process_items(worker: int, worker_count: int) -> Iterator[Any]:
        while True:
            with next_index.get_lock():
                index, next_index.value = next_index.value, next_index.value + 1
            if index >= len(items):
                return
            yield from map(SharedValue, produce(items[index]))

    results = stream_from_workers(process_items, min(workers, len(items)), is_ordered=False)
    return _prefetch_one(results) if prefetch else results


def stream_from_workers[R](
    produce: Callable[[int, int], Iterator[R]], workers: int, is_ordered: bool = True
) -> Iterator[R]:
    """Runs `produce(worker, workers)` in each process. If `is_ordered`, it reads round-robin."""
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info

    if not (workers and CAN_FORK):
        yield from produce(0, 1)
        return

    class Stream(IterableDataset[Any]):
        def __iter__(self) -> Iterator[R | BenchError | OSError]:
            info = get_worker_info()
            try:
                yield from produce(info.id if info else 0, workers)
            except (BenchError, OSError) as error:
                # Raised here, it would reach the user wrapped in the worker's traceback.
                yield error

    parent = os.getpid()
    loader = DataLoader(
        Stream(),
        None,
        num_workers=workers,
        # The default would convert arrays to tensors, which travel through /dev/shm.
        collate_fn=lambda x: x,
        worker_init_fn=lambda _: _start_worker(parent),
        multiprocessing_context="fork",
        in_order=is_ordered,
    )
    try:
        for item in loader:
            if isinstance(item, BenchError | OSError):
                raise item
            yield item
    except (RuntimeError, EOFError, ConnectionError) as error:
        if isinstance(error, RuntimeError) and not str(error).startswith("DataLoader worker"):
            raise
        raise WorkerKilledError(
            "a loader worker was killed, possibly out of memory. The scores so far are cached. "
            "Run again with fewer --workers."
        ) from error


def _start_worker(parent: int) -> None:
    set_parent_death_signal(parent)
    # Raise glibc's thresholds: mmap and munmap of activations take 20% of CPU inference time.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 256 * 2**20)


def _prefetch_one[T](items: Iterator[T]) -> Iterator[T]:
    end: Any = object()
    # The first call forks the workers, which must happen before the thread starts.
    if (item := next(items, end)) is end:
        return
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(next, items, end)
        yield item
        while (item := future.result()) is not end:
            future = thread.submit(next, items, end)
            yield item
