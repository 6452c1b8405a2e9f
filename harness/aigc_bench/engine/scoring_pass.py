"""The scoring loop of one process: chunk of images, then condition, then detector."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aigc_bench.cache.keys import CacheKeyBuilder
from aigc_bench.cache.score_cache import format_sample_id
from aigc_bench.cache.score_store import ScoreWriter
from aigc_bench.engine.loader import ChunkEnd, DetectorInputs, Loader, SampleBatch
from aigc_bench.engine.results import DetectorFailedError, attribute_errors_to
from aigc_bench.engine.runner import DetectorRunner, PredictionOrError
from aigc_bench.engine.samples import derive_detector_seed
from aigc_bench.engine.services import PendingRequests
from aigc_bench.engine.task import ProgressCallback, Task, TaskResult
from aigc_bench.io.errors import CannotContinue, format_exception
from aigc_bench.io.log import logger
from aigc_bench.plugins.batch import Batch, Preprocessor
from aigc_bench.runtime.hardware import Hardware
from aigc_bench.runtime.supervisor import set_crash_marker_file, track_active_detector
from aigc_bench.runtime.transfer import DeferredRead, upload
from aigc_bench.runtime.workers import WorkerKilledError, map_unordered


class _ChunkDraws(NamedTuple):
    chunk: int
    draw_index: int
    seeds: Sequence[int]
    values: NDArray[Any]


@dataclass
class _BatchResult:
    """One detector's output for some images under one condition."""

    detector: str
    condition: int
    image_indices: Sequence[int]
    records: list[dict[str, Any]] = field(default_factory=list)
    unscorable: dict[str, str] = field(default_factory=dict)
    failure: str = ""


class ScoringPass:
    """One pass over a task's images, which fills `result`."""

    def __init__(
        self,
        task: Task,
        runners: Sequence[tuple[DetectorRunner, Sequence[Preprocessor]]],
        keys: CacheKeyBuilder,
        result: TaskResult,
        advance: ProgressCallback,
    ) -> None:
        self.task, self.result, self.advance = task, result, advance
        self.runners = {runner.name: runner for runner, _ in runners}
        # Scored samples are cleared from these masks, so that a fallback continues with the rest.
        self.inputs = {
            r.name: DetectorInputs(
                r.config, task.masks[r.name].copy(), keys.hash_pipeline(r.config), preprocessors
            )
            for r, preprocessors in runners
        }
        self.refs = task.copies.build_refs(task.images, read_once=task.directories is not None)
        conditions = [condition.steps for condition in task.conditions]
        self.condition_keys = list(map(keys.hash_steps, conditions))
        self.loader = Loader(self.refs, conditions, list(self.inputs.values()), keys.seed)
        self.paths, self.writer = task.images["path"].to_pylist(), ScoreWriter()
        self.draws_by_chunk: dict[int, dict[Any, Any]] = defaultdict(dict)
        self.requests, self.process_count, self.device = PendingRequests(), 1, "cpu"

    def run(self, hardware: Hardware) -> None:
        self.device = hardware.device
        if self.task.directories is None:
            batch_size = hardware.batch_size if self.task.is_batched else 1
            hardware = replace(hardware, batch_size=batch_size, workers=0, forks=1)
        can_fork = all(runner.detector.can_be_forked() for runner in self.runners.values())
        try:
            if not (
                can_fork and 1 < hardware.forks <= len(self.refs) and self._try_forks(hardware)
            ):
                self._run_in_process(hardware)
            self.requests.wait()
        finally:
            with self.requests.lock:
                self.writer.flush()

    def _run_in_process(self, hardware: Hardware) -> None:
        """Workers build the samples, and the models run in this process."""
        count = len(self.refs)
        # A small dataset gets smaller chunks, so that every worker has one.
        size = min(hardware.batch_size, -(-count // max(1, hardware.workers)))
        chunks = [range(start, min(start + size, count)) for start in range(0, count, size)]
        by_index = dict(enumerate(p for i in self.inputs.values() for p in i.preprocessors))
        indices = {preprocessor: index for index, preprocessor in by_index.items()}
        draws = list(
            dict.fromkeys(d for r in self.runners.values() for d in r.detector.list_random_draws())
        )

        def load(chunk: range) -> Iterator[Any]:
            seeds = [derive_detector_seed(self.loader.seed, self.refs[i].sha256) for i in chunk]
            for index, draw in enumerate(draws):
                yield _ChunkDraws(chunk.start, index, seeds, np.stack(list(map(draw, seeds))))
            yield from (message.replace_keys(indices) for message in self.loader.load(chunk))

        def receive_messages() -> Iterator[SampleBatch | ChunkEnd]:
            # Prefetch only on a GPU: on a CPU the prefetch thread would slow the model.
            for message in map_unordered(load, chunks, hardware.workers, hardware.device != "cpu"):
                if isinstance(message, _ChunkDraws):
                    keys = [(draws[message.draw_index], seed) for seed in message.seeds]
                    values = upload(message.values, hardware.device)
                    self.draws_by_chunk[message.chunk].update(zip(keys, values, strict=True))
                else:
                    yield message.replace_keys(by_index)

        self._collect(self._score_messages(receive_messages()))

    def _try_forks(self, hardware: Hardware) -> bool:
        """Each core builds and scores samples in its own process, on shared weights.

        Threads would synchronise at every layer, and all stall when one is descheduled.
        """
        chunks, start, self.process_count = [], 0, hardware.forks
        while remaining := len(self.refs) - start:
            # Chunks shrink towards the end, so that the processes finish together.
            size = min(hardware.batch_size, -(-remaining // (2 * self.process_count)))
            chunks.append(range(start, start := start + size))

        def score(chunk: range) -> Iterator[_BatchResult | ChunkEnd]:
            set_crash_marker_file(None)
            return self._score_messages(self.loader.load(chunk))

        try:
            self._collect(map_unordered(score, chunks, self.process_count))
        except WorkerKilledError:
            logger.info(
                "A scoring process died, possibly out of memory. Continuing in one process."
            )
            self.process_count = 1
        return self.process_count > 1

    def _score_messages(
        self, messages: Iterable[SampleBatch | ChunkEnd]
    ) -> Iterator[_BatchResult | ChunkEnd]:
        """Reads scores from the device one batch late, so that it always has work queued."""
        pending: list[Callable[[], _BatchResult]] = []

        def finish_pending(keep_count: int = 0) -> Iterator[_BatchResult]:
            while len(pending) > keep_count:
                yield pending.pop(0)()

        for message in messages:
            if isinstance(message, ChunkEnd):
                self.draws_by_chunk.pop(message.chunk, None)
                yield message
                continue
            features: dict[tuple[int, ...], dict[Any, Any]] = defaultdict(dict)
            for name, inputs in self.inputs.items():
                indices = tuple(i for i in message.samples if inputs.mask[message.condition, i])
                if indices and inputs.pipeline == message.pipeline:
                    runner = self.runners[name]
                    # A synchronous detector's time must not include waiting for another's work.
                    yield from finish_pending(keep_count=int(runner.is_asynchronous))
                    pending.append(self._start_batch(runner, message, indices, features[indices]))
                    yield from finish_pending(keep_count=int(runner.is_asynchronous))
        yield from finish_pending()

    def _start_batch(
        self,
        runner: DetectorRunner,
        batch: SampleBatch,
        indices: Sequence[int],
        features: dict[Any, Any],
    ) -> Callable[[], _BatchResult]:
        """Returns a function that waits for the result."""
        name = runner.name
        samples, paths = [batch.samples[i] for i in indices], [self.paths[i] for i in indices]
        partition = partial(self._partition_predictions, name, batch, indices)
        build_result = partial(_BatchResult, name, batch.condition, indices)
        try:
            if name in self.result.failures or runner.config.is_service:
                self._submit_requests(runner, batch, indices)
                return build_result
            start_time = time.perf_counter()
            with attribute_errors_to(name):
                shared = Batch(samples, features, self.draws_by_chunk[batch.chunk])
                read = DeferredRead(self.device)
                predictions = runner.predict_batch(shared, samples, paths, read)
        except DetectorFailedError as failure:
            return partial(build_result, failure=str(failure))
        if not runner.is_asynchronous:
            return partial(partition, predictions, time.perf_counter() - start_time)

        def finish() -> _BatchResult:
            with track_active_detector(name):
                scores, seconds = read.wait()
            try:
                with attribute_errors_to(name):
                    return partition(runner.assess_deferred_scores(scores, samples, paths), seconds)
            except DetectorFailedError as failure:
                return build_result(failure=str(failure))

        return finish

    def _submit_requests(
        self, runner: DetectorRunner, batch: SampleBatch, indices: Sequence[int]
    ) -> None:
        def record(index: int, prediction: PredictionOrError, seconds: float) -> None:
            name = runner.name
            self._record(self._partition_predictions(name, batch, [index], [prediction], seconds))

        for index in indices:
            if runner.name not in self.result.failures:
                sample, path = batch.samples[index], self.paths[index]
                with attribute_errors_to(runner.name):
                    self.requests.submit(runner, sample, path, partial(record, index))

    def _partition_predictions(
        self,
        name: str,
        batch: SampleBatch,
        indices: Sequence[int],
        predictions: Sequence[PredictionOrError],
        seconds: float,
    ) -> _BatchResult:
        result = _BatchResult(name, batch.condition, indices)
        preprocessors = set(self.inputs[name].preprocessors)
        preprocessing_seconds = sum(batch.seconds[p] for p in preprocessors)
        seconds = seconds / len(indices) + preprocessing_seconds / len(batch.samples)
        condition_key = self.condition_keys[batch.condition]
        common = {"condition": condition_key, "seconds": seconds / self.process_count}
        for index, prediction in zip(indices, predictions, strict=True):
            sha256 = self.refs[index].sha256
            if isinstance(prediction, CannotContinue):
                result.failure = result.failure or f"{format_exception(prediction).rstrip('.')}."
            elif isinstance(prediction, Exception):
                cause = format_exception(prediction).rstrip(".")
                result.unscorable[sha256] = f"{self.paths[index]} ({cause})"
            else:
                sample = {"sha256": sha256, "short_side": batch.samples[index].short_side}
                result.records.append(common | sample | prediction._asdict())
        return result

    def _collect(self, messages: Iterable[_BatchResult | ChunkEnd]) -> None:
        for message in messages:
            if isinstance(message, _BatchResult):
                with self.requests.lock:
                    self._record(message)
                mask = self.inputs[message.detector].mask
                mask[message.condition, list(message.image_indices)] = False
                self.advance(len(message.image_indices))
            else:
                self.result.decoding_seconds += message.decoding_seconds / self.process_count
                self.result.degrading_seconds += message.degrading_seconds / self.process_count
                for index, reason in message.unreadable.items():
                    self.result.unreadable[self.refs[index].sha256] = reason
                    self.advance(sum(int(i.mask[:, index].sum()) for i in self.inputs.values()))
            if self.runners.keys() <= self.result.failures.keys():
                return

    def _record(self, batch: _BatchResult) -> None:
        name, records = batch.detector, batch.records
        self.result.unscorable[name] |= batch.unscorable
        if batch.failure:
            self.result.failures.setdefault(name, batch.failure)
        if self.task.directories is None:
            scores = {format_sample_id(r["condition"], r["sha256"]): r["score"] for r in records}
            self.result.scores[name] |= scores
        else:
            # A service may charge for each score, so a kill must not lose any.
            is_durable = self.runners[name].detector.runs_elsewhere
            self.writer.add(self.task.directories[name], records, is_durable)
