"""Scores in this process, and keeps models loaded until a task needs other ones."""

import gc
from collections.abc import Collection

from aigc_bench.cache.keys import CacheKeyBuilder
from aigc_bench.engine.cost import measure_cost
from aigc_bench.engine.results import DetectorFailedError, ResolvedDetector
from aigc_bench.engine.runner import DetectorRunner
from aigc_bench.engine.scoring_pass import ScoringPass
from aigc_bench.engine.task import ProgressCallback, Task, TaskResult, ignore_progress
from aigc_bench.runtime.context import Runtime
from aigc_bench.runtime.device import disable_tf32, find_sticky_cuda_error
from aigc_bench.runtime.hardware import Hardware
from aigc_bench.runtime.memory import get_used_memory

MIN_BYTES_FOR_GARBAGE_COLLECTION = 20_000_000


class LocalExecutor:
    def __init__(self, keys: CacheKeyBuilder, hardware: Hardware) -> None:
        self.keys, self.hardware = keys, hardware
        self._runners: dict[tuple[str, str], DetectorRunner] = {}
        self._detached_runners: list[DetectorRunner] = []
        self._runtime = Runtime(hardware.device, hardware.precision)
        self._file_bytes = 0
        self._measured_bytes: list[int] = []
        """The memory that loading each detector added."""

    def score(self, task: Task, advance: ProgressCallback = ignore_progress) -> TaskResult:
        self.release(task.detectors, task.compiles)
        result, task, runners = TaskResult(), task.drop_unused_images(), []
        for resolved in task.detectors:
            if resolved.name not in task.masks or not task.masks[resolved.name].any():
                continue
            if not self._has_memory_for(resolved):
                result.postponed.add(resolved.name)
                continue
            try:
                runner = self.load(resolved)
                runners.append((runner, runner.get_preprocessors()))
            except DetectorFailedError as failure:
                result.failures[resolved.name] = str(failure)
        with disable_tf32():
            if task.measures_cost:
                seed, device_name = self.keys.seed, self.hardware.name
                result.costs = {
                    r.name: measure_cost(r, task, seed, device_name) for r, _ in runners
                }
            elif runners:
                ScoringPass(task, runners, self.keys, result, advance).run(self.hardware)
        return result

    def load(self, resolved: ResolvedDetector) -> DetectorRunner:
        if (key := (resolved.name, resolved.key)) not in self._runners:
            self.hardware.set_thread_count()
            bytes_before = get_used_memory(self.hardware.device)
            try:
                self._runners[key] = DetectorRunner(resolved, self._runtime)
            finally:
                self._measured_bytes.append(get_used_memory(self.hardware.device) - bytes_before)
                self._file_bytes += sum(resolved.file_sizes.values())
        return self._runners[key]

    def detach(self, resolved: ResolvedDetector) -> None:
        """Keeps a detector open until `close`, since it holds a fit that cannot be saved."""
        self._detached_runners.append(self._runners.pop((resolved.name, resolved.key)))

    def release(self, keep: Collection[ResolvedDetector] = (), compiles: bool = False) -> None:
        """Frees all models, since they may share parts, unless all of them belong to `keep`."""
        # A service holds no model, and loading it again would reset its count of calls.
        models = [key for key, runner in self._runners.items() if not runner.config.is_service]
        has_others = set(models) - {(resolved.name, resolved.key) for resolved in keep}
        if keep and not has_others and self._runtime.compiles == compiles:
            return
        for key in reversed(models):
            self._runners.pop(key).close()
        self._runtime = Runtime(self.hardware.device, self.hardware.precision, compiles)
        released_bytes = sum(self._measured_bytes) + self._file_bytes
        self._measured_bytes, self._file_bytes = [], 0
        if released_bytes > MIN_BYTES_FOR_GARBAGE_COLLECTION and not find_sticky_cuda_error():
            import torch

            # Hooks create reference cycles, which only a slow, full collection frees.
            gc.collect()
            torch.cuda.empty_cache()

    def close(self) -> None:
        self.release()
        while self._runners:
            self._runners.popitem()[1].close()
        while self._detached_runners:
            self._detached_runners.pop().close()

    def _has_memory_for(self, resolved: ResolvedDetector) -> bool:
        """The plan cannot size a detector that names no files, so assume the largest size yet."""
        if (
            resolved.file_sizes
            or not self._measured_bytes
            or (resolved.name, resolved.key) in self._runners
        ):
            return True
        return sum(self._measured_bytes) + max(self._measured_bytes) <= self.hardware.memory
