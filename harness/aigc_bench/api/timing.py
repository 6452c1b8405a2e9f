"""`check --time`: scores a few samples, to estimate a run's time and memory."""

import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aigc_bench.cache.score_store import Mask, read_scores
from aigc_bench.data.columns import is_equal
from aigc_bench.data.dataset import Dataset
from aigc_bench.data.sampling import sample_stratified
from aigc_bench.engine.plan import get_skip_reason, make_plan
from aigc_bench.engine.results import DetectorFailedError, DetectorResult, ResolvedDetector
from aigc_bench.engine.run import Engine, start_engine
from aigc_bench.engine.task import Task
from aigc_bench.io.progress import format_bytes
from aigc_bench.report.document import Document, Heading, Table
from aigc_bench.runtime.hardware import Resources
from aigc_bench.runtime.memory import get_used_memory
from aigc_bench.suite.model import DetectorConfig, Suite

MIN_TRIAL_SECONDS = 4
TRIAL_FIT_IMAGE_COUNT = 32


@dataclass(frozen=True)
class DetectorTiming:
    fitting_seconds: float
    scoring_seconds: float
    """With loading, and its fraction of the time for building samples."""
    model_bytes: int
    """What loading it added. A shared model counts for its first detector."""


@dataclass(frozen=True)
class Timing:
    """The estimate for a run with an empty cache, apart from reading the data and the report."""

    rows: Mapping[str, DetectorTiming]
    not_timed: Mapping[str, str]
    """The reason, by detector."""
    peak_bytes: int
    """Of the trial, over all its processes, or on the GPU if there is one."""
    device: str

    @property
    def seconds(self) -> float:
        return sum(timing.fitting_seconds + timing.scoring_seconds for timing in self.rows.values())

    def build_document(self) -> Document:
        rows = [
            [
                name,
                *map(_format_duration, (t.fitting_seconds, t.scoring_seconds)),
                format_bytes(t.model_bytes),
            ]
            for name, t in self.rows.items()
        ]
        return [
            Heading("Expected time and memory"),
            Table(["detector", "fitting", "scoring", "model"], rows),
            f"In total: about {_format_duration(self.seconds)} and {format_bytes(self.peak_bytes)} "
            f"on {self.device}, with an empty cache and no margin. Times for fitting are rough.",
            *(f"{name} was not timed: {reason}" for name, reason in self.not_timed.items()),
        ]


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))) if seconds else "-"


def time_suite(suite: Suite, dataset: Dataset, resources: Resources) -> Timing:
    """Uses a temporary cache, so that no real run sees its small fits."""
    timings, not_timed = dict[str, DetectorTiming](), dict[str, str]()
    with (
        tempfile.TemporaryDirectory() as cache,
        start_engine(suite, resources | Resources(cache=cache)) as engine,
        _monitor_memory(engine.context.hardware.device) as readings,
    ):
        detectors, fitting = [], {}
        for config in filter(lambda config: config.needs_pixels, suite.detectors):
            resolved, fitting[config.name] = _time_fit(engine, config, dataset)
            if isinstance(resolved, DetectorResult):
                not_timed[config.name] = resolved.reason
            else:
                detectors.append(resolved)
        plan = make_plan(detectors, suite, dataset.images, engine.context.hardware)
        for group in plan.groups:
            loading = _time_loading(engine, group, not_timed)
            scoring = _time_scoring(engine, group, plan.masks, dataset.images, not_timed)
            timings |= {
                name: DetectorTiming(fitting[name], loading[name][0] + seconds, loading[name][1])
                for name, seconds in scoring.items()
            }
    return Timing(timings, not_timed, max(readings), engine.context.hardware.name)


def _time_fit(
    engine: Engine, config: DetectorConfig, dataset: Dataset
) -> tuple[ResolvedDetector | DetectorResult, float]:
    reason = "each call may be charged." if config.is_service else get_skip_reason(config, dataset)
    resolved = engine.resolve_detector(config, reason)
    if isinstance(resolved, DetectorResult) or not config.needs_fit:
        return resolved, 0
    images = dataset.images.filter(~is_equal(dataset.images, "split", "test"))
    subset = sample_stratified(images, TRIAL_FIT_IMAGE_COUNT, 0)
    subset = subset.select([name for name in subset.column_names if not name.startswith("phash")])
    trial = replace(dataset, images=subset, near_duplicates=None, index=engine.keys.cache / "index")
    start_time = time.perf_counter()
    fitted, _ = replace(engine, suite=replace(engine.suite, detectors=(config,))).resolve_detectors(
        trial
    )
    return fitted[config.name], (time.perf_counter() - start_time) * len(images) / len(subset)


def _time_loading(
    engine: Engine, group: Sequence[ResolvedDetector], not_timed: dict[str, str]
) -> dict[str, tuple[float, int]]:
    """The seconds and bytes that loading each detector takes."""
    device, costs = engine.context.hardware.device, {}
    engine.context.local_executor.release()
    for resolved in group:
        start_time, bytes_before = time.perf_counter(), get_used_memory(device)
        try:
            engine.load_detector(resolved)
        except DetectorFailedError as failure:
            not_timed[resolved.name] = str(failure)
        added_bytes = max(0, get_used_memory(device) - bytes_before)
        costs[resolved.name] = time.perf_counter() - start_time, added_bytes
    return costs


def _time_scoring(
    engine: Engine,
    group: Sequence[ResolvedDetector],
    masks: Mapping[str, Mask],
    images: pa.Table,
    not_timed: dict[str, str],
) -> dict[str, float]:
    """Grows a trial until it takes a few seconds, and extrapolates from the last one."""
    hardware = engine.context.hardware
    # A step that runs a network is computed before scoring, and is not timed.
    conditions = [
        replace(c, steps=tuple(step for step in c.steps if not step.runs_on_device))
        for c in engine.suite.all_conditions
    ]
    required = np.any([masks[resolved.name] for resolved in group], axis=0)
    images = images.filter(required.any(axis=0))
    saturating_count = min(hardware.batch_size * max(2, hardware.forks), len(images))
    image_count, condition_count, is_warm = min(2, len(images)), 1, False
    while True:
        # Images are in hash order, so the first are a random sample.
        mask = np.zeros((len(conditions), image_count), bool)
        mask[np.arange(1, 2 * condition_count, 2) * len(conditions) // (2 * condition_count)] = True
        if not (names := [d.name for d in group if d.name not in not_timed]):
            return {}
        directories = {name: Path(tempfile.mkdtemp(dir=engine.keys.cache)) for name in names}
        task = Task(
            group, dict.fromkeys(names, mask), images[:image_count], conditions, directories
        )
        start_time = time.perf_counter()
        result = engine.context.executor.score(task)
        elapsed = time.perf_counter() - start_time
        not_timed |= result.failures
        if is_warm and (
            elapsed >= MIN_TRIAL_SECONDS or mask.sum() >= len(conditions) * len(images)
        ):
            break
        growth, is_warm = int(np.clip(1.3 * MIN_TRIAL_SECONDS / elapsed, 2, 8)), True
        if image_count >= saturating_count and condition_count < len(conditions):
            condition_count = min(condition_count * growth, len(conditions))
        else:
            image_count = min(image_count * growth, len(images))
    keys, sample_seconds = [engine.keys.hash_steps(c.steps) for c in conditions], {}
    for name in names:
        if len(records := read_scores(directories[name], keys, task.images["sha256"]).records):
            sample_seconds[name] = pc.mean(records["seconds"]).as_py()
        else:
            not_timed.setdefault(name, "it scored none of the first images.")
    # The stages overlap as the cores allow. Their sum against the elapsed time measures how far.
    busy = result.decoding_seconds + result.degrading_seconds
    busy += mask.sum() * sum(sample_seconds.values())
    shared = result.decoding_seconds * len(images) / image_count
    shared += result.degrading_seconds * required.sum() / mask.sum()
    return {
        name: float(elapsed / busy * (seconds * masks[name].sum() + shared / len(sample_seconds)))
        for name, seconds in sample_seconds.items()
    }


@contextmanager
def _monitor_memory(device: str) -> Iterator[list[int]]:
    """Yields a list that gains a reading twice a second. Shared pages count once."""
    import psutil
    import torch

    def read_memory() -> int:
        if device.startswith("cuda"):
            return torch.cuda.max_memory_reserved(device)
        total = get_used_memory(device)
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                total += child.memory_full_info().uss
        return total

    def poll_memory() -> None:
        while not is_done.wait(0.5):
            readings.append(read_memory())

    readings, is_done = [read_memory()], threading.Event()
    threading.Thread(target=poll_memory, daemon=True).start()
    try:
        yield readings
        readings.append(read_memory())
    finally:
        is_done.set()
