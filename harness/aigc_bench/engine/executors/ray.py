"""Distributes scoring over Ray actors. Ray places them, restarts them and retries their tasks."""

import os
import pickle
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from aigc_bench.cache.keys import CacheKeyBuilder
from aigc_bench.cache.score_store import read_scores
from aigc_bench.engine.executors.local import LocalExecutor
from aigc_bench.engine.executors.ray_cluster import compute_worker_shape, connect_to_ray
from aigc_bench.engine.results import DetectorFailedError, ResolvedDetector, attribute_errors_to
from aigc_bench.engine.task import ProgressCallback, Task, TaskResult, ignore_progress
from aigc_bench.io.cache_directory import LEASES_DIRECTORY
from aigc_bench.io.errors import BenchError, InputError, PluginError
from aigc_bench.io.hashing import compute_digest
from aigc_bench.io.log import logger
from aigc_bench.plugins.registry import load_registry
from aigc_bench.runtime import supervisor
from aigc_bench.runtime.hardware import Hardware, Resources
from aigc_bench.runtime.workers import count_usable_cores
from aigc_bench.suite.model import Condition

MAX_TASK_RETRIES = 3
MIN_TASKS_PER_WORKER = 4
"""So that no worker is left with a long last task."""
MAX_BATCHES_PER_LOADER = 4


@dataclass(frozen=True)
class WorkerSpec:
    """Sent with every task, so that a restarted worker has all that it needs."""

    cache: Path
    seed: int
    hardware: Hardware
    working_directory: str
    marker_directory: Path
    """For crash markers. It is new, so a worker sees it only if the cache is shared."""
    plugin_files: Sequence[str]
    script_digests: Mapping[str, str]
    pickled: bytes
    """The detectors, their fingerprints and the conditions. Unpickling needs the plugins."""


class RayExecutor:
    """Unsaved fits stay in this process. So do services, whose rate limit covers the whole run."""

    def __init__(
        self, ray: Any, keys: CacheKeyBuilder, resources: Resources, plugin_files: Sequence[str]
    ) -> None:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        shape = compute_worker_shape(nodes, resources.get("device", "auto"))
        logger.info(f"Ray workers on {shape.device}: {shape.workers}.")
        actor_class = ray.remote(
            num_cpus=shape.cpus,
            num_gpus=int(shape.device == "cuda"),
            max_restarts=-1,
            max_task_retries=MAX_TASK_RETRIES,
        )(Worker)
        self._ray, self._keys, self._plugin_files = ray, keys, plugin_files
        self.workers = [actor_class.remote() for _ in range(shape.workers)]
        remote = resources | Resources(device=shape.device)
        self._starting = {w.choose_hardware.remote(shape.cpus, remote): w for w in self.workers}
        # The first worker's choice applies to all, since scores are keyed by its precision.
        self.hardware: Hardware = ray.get(ray.wait(list(self._starting))[0][0])
        device = "cpu" if shape.device == "cpu" else "auto"
        local = resources | Resources(device=device, precision=self.hardware.precision)
        self.local_executor = LocalExecutor(keys, Hardware.choose(count_usable_cores(), local))

    def score(self, task: Task, advance: ProgressCallback = ignore_progress) -> TaskResult:
        result = TaskResult()
        for is_local, score in ((False, self._score_remotely), (True, self.local_executor.score)):
            detectors = [d for d in task.detectors if _must_run_locally(d) == is_local]
            if masks := {d.name: task.masks[d.name] for d in detectors if d.name in task.masks}:
                result.merge(score(replace(task, detectors=detectors, masks=masks), advance))
        return result

    def _score_remotely(self, task: Task, advance: ProgressCallback) -> TaskResult:
        """Workers write to the cache themselves, so a kill loses as little as in one process."""
        result, task, batch_size = TaskResult(), task.drop_unused_images(), self.hardware.batch_size
        batches = -(-len(task.images) // (batch_size * MIN_TASKS_PER_WORKER * len(self.workers)))
        size = batch_size * min(batches, MAX_BATCHES_PER_LOADER * max(1, self.hardware.workers))
        marker_directory = self._keys.cache / LEASES_DIRECTORY / uuid.uuid4().hex
        spec = self._ray.put(self._build_spec(task, marker_directory))
        images = task.images.select(["file", "member", "sha256", "path"])
        stripped = replace(task, detectors=(), conditions=(), images=images)

        def submit(worker: Any, start: int) -> Any:
            part = stripped.select_images(np.arange(start, min(start + size, len(images))))
            masks = {name: m & (name not in result.failures) for name, m in part.masks.items()}
            return worker.score.remote(spec, uuid.uuid4().hex, replace(part, masks=masks))

        marker_directory.mkdir(parents=True)
        try:
            for part_result, count in self._map_tasks(submit, range(0, len(images), max(size, 1))):
                result.merge(part_result)
                advance(count)
        finally:
            shutil.rmtree(marker_directory, ignore_errors=True)
        return result

    def _build_spec(self, task: Task, marker_directory: Path) -> WorkerSpec:
        keys, detectors = self._keys, [replace(d, seen_images=None) for d in task.detectors]
        digests = [_compute_fingerprint(d, task.conditions, keys, self.hardware) for d in detectors]
        return WorkerSpec(
            keys.cache,
            keys.seed,
            self.hardware,
            os.getcwd(),
            marker_directory,
            self._plugin_files,
            keys.script_digests,
            self._ray.cloudpickle.dumps((detectors, digests, task.conditions)),
        )

    def _map_tasks(
        self, submit: Callable[[Any, int], Any], starts: Sequence[int]
    ) -> Iterator[tuple[TaskResult, int]]:
        """A worker joins the pool once it runs, so no task waits for a busy part of a cluster."""
        from ray.util import ActorPool

        starting = dict(self._starting)
        pool = ActorPool([starting.pop(self._ray.wait([*starting])[0][0])])
        for start in starts:
            pool.submit(submit, start)
        while pool.has_next():
            for ref in self._ray.wait([*starting], num_returns=len(starting) or 1, timeout=0)[0]:
                pool.push(starting.pop(ref))
            with suppress(TimeoutError):
                yield pool.get_next_unordered(timeout=1)


def _must_run_locally(resolved: ResolvedDetector) -> bool:
    return resolved.fitted_instance is not None or resolved.config.is_service


def _compute_fingerprint(
    resolved: ResolvedDetector,
    conditions: Sequence[Condition],
    keys: CacheKeyBuilder,
    hardware: Hardware,
) -> list[str]:
    """The digests that must be equal on every node."""
    weights = keys.hash_files(resolved.config.detector.weights())
    key = keys.hash_detector(resolved.config, weights, hardware.precision)
    return [key, *(keys.hash_steps(condition.steps) for condition in conditions)]


class Worker:
    """Runs a local executor on one task's images at a time."""

    def __init__(self) -> None:
        self._marker_directory: Path | None = None
        self._executor: LocalExecutor | None = None

    def choose_hardware(self, core_count: int, resources: Resources) -> Hardware:
        return Hardware.choose(core_count, resources)

    def close(self) -> None:
        if self._executor:
            self._executor.close()

    def score(self, spec: WorkerSpec, task_name: str, task: Task) -> tuple[TaskResult, int]:
        """Also returns the task's sample count."""
        if self._marker_directory != spec.marker_directory:
            self._load_spec(spec)
        assert self._executor
        for file in task.images["file"].unique().to_pylist():
            _require_shared(file, "data")
        # One death may be an external kill. A second in the same detector is its crash.
        if suspect := supervisor.set_crash_marker_file(spec.marker_directory / task_name):
            if (marker := spec.marker_directory / compute_digest(task_name, suspect)).exists():
                supervisor.crashed_detectors[suspect] = "it crashed a Ray worker twice."
            marker.touch()
        result = TaskResult(failures=dict(self._failures))
        masks = {name: m.copy() for name, m in task.masks.items() if name not in self._failures}
        sample_count = int(sum(map(np.sum, masks.values())))
        task = replace(task, detectors=self._detectors, conditions=self._conditions, masks=masks)
        if task.directories is not None:
            directories = {name: task.directories[name] / task_name for name in masks}
            task = replace(task, directories=directories)
            keys = [self._executor.keys.hash_steps(c.steps) for c in self._conditions]
            # A retried task skips what it had stored.
            for name, directory in directories.items():
                masks[name].flat[read_scores(directory, keys, task.images["sha256"]).indices] = (
                    False
                )
        if masks:
            result.merge(self._executor.score(task))
        return result, sample_count

    def _load_spec(self, spec: WorkerSpec) -> None:
        _require_shared(spec.marker_directory, "cache")
        for file in spec.plugin_files:
            _require_shared(file, "plugins")
        if self._executor is None:
            if os.path.isdir(spec.working_directory):
                os.chdir(spec.working_directory)
            load_registry(spec.plugin_files)
            self._executor = LocalExecutor(CacheKeyBuilder(spec.cache, spec.seed), spec.hardware)
        self._failures, keys = {}, self._executor.keys
        keys.script_digests.update(spec.script_digests)
        try:
            self._detectors, fingerprints, self._conditions = pickle.loads(spec.pickled)
        except ImportError as error:
            raise InputError(f"a Ray worker lacks a plugin ({error}). Install it there.") from None
        for resolved, expected in zip(self._detectors, fingerprints, strict=True):
            try:
                with attribute_errors_to(resolved.name):
                    if (
                        _compute_fingerprint(resolved, self._conditions, keys, spec.hardware)
                        != expected
                    ):
                        raise PluginError(
                            "a Ray worker has other weights, code or library versions than this "
                            "machine. Install the same on every node."
                        )
            except DetectorFailedError as failure:
                self._failures[resolved.name] = str(failure)
        self._marker_directory = spec.marker_directory


def _require_shared(path: str | Path, kind: str) -> None:
    if not os.path.exists(path):
        raise InputError(
            f"a Ray worker cannot access {path}. Keep the {kind} in a directory that every node "
            "has at the same path."
        )


@contextmanager
def start_ray_executor(
    keys: CacheKeyBuilder, resources: Resources, plugin_files: Sequence[str]
) -> Iterator[RayExecutor]:
    with connect_to_ray() as ray:
        executor = None
        try:
            executor = RayExecutor(ray, keys, resources, plugin_files)
            yield executor
        except ray.exceptions.RayError as error:
            if isinstance(original := getattr(error, "cause", None), BenchError | OSError):
                raise original from None
            raise BenchError(
                f"Ray could not finish a task: {str(error).strip().splitlines()[-1]} "
                "The scores so far are cached. Run again, with fewer --workers if memory ran out."
            ) from error
        finally:
            workers = executor.workers if executor else []
            if closing := [worker.close.remote() for worker in workers]:
                ray.wait(closing, num_returns=len(closing), timeout=5)
            for worker in workers:
                ray.kill(worker)
