"""The one sequence behind `run`, shards, `train` and `detect`: resolve, plan, score, threshold."""

import itertools
import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from aigc_bench.cache.keys import CacheKeyBuilder
from aigc_bench.cache.score_cache import ScoreCache
from aigc_bench.data.columns import is_in
from aigc_bench.data.dataset import Dataset
from aigc_bench.data.near_duplicates import cluster_related_images
from aigc_bench.engine.attacks import AttackStage
from aigc_bench.engine.context import RunContext
from aigc_bench.engine.decisions import apply_decision_rule
from aigc_bench.engine.derived import score_derived
from aigc_bench.engine.device_steps import DeviceSteps, list_prepare_steps
from aigc_bench.engine.execution import execute_plan
from aigc_bench.engine.executors.local import LocalExecutor
from aigc_bench.engine.executors.ray import start_ray_executor
from aigc_bench.engine.fit import fit_or_load_detector
from aigc_bench.engine.plan import Plan, build_threshold_mask, get_skip_reason, make_plan
from aigc_bench.engine.resolve import require_unchanged_model, resolve_detector
from aigc_bench.engine.results import (
    DetectorFailedError,
    DetectorResult,
    DetectorSkippedError,
    ResolvedDetector,
    Results,
    Threshold,
    attribute_errors_to,
)
from aigc_bench.engine.task import Executor
from aigc_bench.io.cache_directory import use_cache_directory
from aigc_bench.io.errors import InputError, PluginError, format_unknown_choice
from aigc_bench.io.hashing import compute_digest
from aigc_bench.io.log import logger, redirect_stdout_to_stderr
from aigc_bench.plugins.detector import Detector
from aigc_bench.plugins.registry import get_plugin_files
from aigc_bench.runtime.hardware import Hardware, Resources, is_main_process
from aigc_bench.runtime.workers import count_usable_cores
from aigc_bench.stats.roc import compute_threshold
from aigc_bench.suite.model import DetectorConfig, Suite

EXECUTORS = ("local", "ray")
ResolvedDetectors = Mapping[str, ResolvedDetector | DetectorResult]
"""By name. A detector that was skipped or has failed has its result already."""


@dataclass(frozen=True)
class Engine:
    suite: Suite
    context: RunContext
    device_steps: DeviceSteps

    @property
    def keys(self) -> CacheKeyBuilder:
        return self.context.keys

    def load_detector(self, resolved: ResolvedDetector) -> Detector:
        return self.context.local_executor.load(resolved).detector

    def resolve_detectors(self, dataset: Dataset) -> tuple[ResolvedDetectors, Dataset]:
        """Locates weights and fits. The dataset may gain `phash`, and lose unreadable images."""
        detectors = {
            config.name: self.resolve_detector(config, get_skip_reason(config, dataset))
            for config in self.suite.detectors
        }
        trainable = [r for r in list_resolved(detectors) if r.config.needs_fit]
        if trainable and dataset.near_duplicates is None:
            dataset = self.find_near_duplicates(dataset)
        for resolved in trainable:
            arguments = resolved, self.suite, dataset.select_for_fitting(), self.context
            detectors[resolved.name] = _isolate_failure(resolved, fit_or_load_detector, *arguments)
        if not is_main_process():
            raise SystemExit(0)
        return detectors, dataset

    def find_near_duplicates(self, dataset: Dataset) -> Dataset:
        return dataset.find_near_duplicates(self.context.local_executor.hardware.workers)

    def resolve_detector(
        self, config: DetectorConfig, skip_reason: str | None = None
    ) -> ResolvedDetector | DetectorResult:
        """The part of `resolve_detectors` that needs no data."""

        def resolve() -> ResolvedDetector:
            if skip_reason:
                raise DetectorSkippedError(skip_reason)
            try:
                resolved = resolve_detector(config, self.keys, self.context.hardware.precision)
            except PluginError as error:
                error_type = DetectorSkippedError if config.optional else DetectorFailedError
                raise error_type(str(error)) from None
            if config.model:
                require_unchanged_model(resolved, config.model, self.context)
            return resolved

        return _isolate_failure(ResolvedDetector(config), resolve)

    def score(
        self, detectors: ResolvedDetectors, images: pa.Table, shard: tuple[int, int] | None = None
    ) -> tuple[Results, pa.Table]:
        """Also returns the images that decoded. `shard` is an index from 0, and the shard count."""
        plan = make_plan(list_resolved(detectors), self.suite, images, self.context.hardware, shard)
        scored = execute_plan(self.compute_conditions(plan), self.context)
        is_readable = ~is_in(images["sha256"], scored.unreadable)
        images, results = images.filter(is_readable), dict[str, DetectorResult]()
        for name, resolved in detectors.items():
            if isinstance(resolved, DetectorResult):
                results[name] = resolved
            elif result := scored.detectors.get(name):
                results[name] = replace(
                    result, scores=[t.filter(is_readable) for t in result.scores]
                )
            elif not shard:
                arguments = resolved, results, self.suite, images, self.context
                results[name] = _isolate_failure(resolved, score_derived, *arguments)
        if not shard:
            results = {
                n: apply_decision_rule(self._set_threshold(r, images)) for n, r in results.items()
            }
        if self.suite.attacks:
            results = AttackStage(self.suite, images, self.device_steps, shard).score(results)
        return Results(results, scored.unreadable), images

    def compute_conditions(self, plan: Plan) -> Plan:
        """Runs the conditions' networks, and returns the plan that reads their cached outputs."""
        conditions, detectors = list(plan.conditions), list(itertools.chain(*plan.groups))
        for index, condition in enumerate(plan.conditions):
            for resolved in detectors if condition.runs_on_device else ():
                pipelines = list_prepare_steps(resolved.config, self.keys.seed)
                images = plan.select_images(plan.masks[resolved.name][index])
                conditions[index] = self.device_steps.compute(condition, pipelines, images)
        return replace(plan, conditions=conditions)

    def _set_threshold(self, result: DetectorResult, images: pa.Table) -> DetectorResult:
        """Sets it on the real validation images, unless the detector has its own."""
        mask, fpr = build_threshold_mask(self.suite, images), self.suite.options.target_fpr
        if result.status != "ok" or not result.resolved.needs_threshold or not mask.any():
            return result
        scores = np.array([np.asarray(records["score"]) for records in result.scores])[mask]
        # A group or a set of near duplicates is one observation, however many files it has.
        image_count = len(set(cluster_related_images(images.filter(mask.any(axis=0)))))
        value = compute_threshold(scores, fpr, image_count)
        threshold = Threshold(value, fpr, image_count, "val reals")
        return replace(result, resolved=replace(result.resolved, threshold=threshold))


def list_resolved(detectors: ResolvedDetectors) -> list[ResolvedDetector]:
    return [value for value in detectors.values() if isinstance(value, ResolvedDetector)]


def _isolate_failure[T](
    resolved: ResolvedDetector, function: Callable[..., T], *arguments: object
) -> T | DetectorResult:
    try:
        with attribute_errors_to(resolved.name):
            return function(*arguments)
    except DetectorFailedError as error:
        is_skipped = isinstance(error, DetectorSkippedError)
        return DetectorResult(resolved, "skipped" if is_skipped else "failed", str(error))


def log_run_summary(results: Results) -> None:
    """Names the detectors that did not finish, and counts the cache hits."""
    for name, result in results.detectors.items():
        if result.reason:
            log = logger.info if result.status == "skipped" else logger.warning
            log(f"{name} {result.status}: {result.reason}")
        for warning in result.warnings:
            logger.warning(warning)
    if reused := sum(result.views_reused for result in results.detectors.values()):
        computed = sum(result.views_computed for result in results.detectors.values())
        logger.info(
            f"Reused {reused:,} cached scores and computed {computed:,}. "
            "`--fresh DETECTOR` scores a detector again."
        )


@contextmanager
def start_engine(
    suite: Suite,
    resources: Resources,
    executor_name: str = "local",
    *,
    is_shard: bool = False,
    gathers_shards: bool = False,
) -> Iterator[Engine]:
    if executor_name not in EXECUTORS:
        raise InputError(
            f"--executor: {format_unknown_choice('executor', executor_name, EXECUTORS)}"
        )
    fresh = resources.get("fresh", ())
    for name in (fresh := [fresh] if isinstance(fresh, str) else fresh):
        if name not in (choices := ["all", *(config.name for config in suite.detectors)]):
            raise InputError(f"--fresh: {format_unknown_choice('detector', name, choices)}")
    with use_cache_directory(resources.get("cache")) as cache, ExitStack() as stack:
        keys, score_cache = (
            CacheKeyBuilder(cache, suite.options.seed),
            ScoreCache(cache, fresh, is_shard),
        )
        stack.enter_context(redirect_stdout_to_stderr())
        stack.enter_context(score_cache.hold_lease())
        executor: Executor
        if executor_name == "ray":
            plugin_files = get_plugin_files(suite.registry)
            executor = ray = stack.enter_context(start_ray_executor(keys, resources, plugin_files))
            local, hardware = ray.local_executor, ray.hardware
        else:
            hardware = Hardware.choose(count_usable_cores(), resources)
            executor = local = LocalExecutor(keys, hardware)
        job_key = compute_digest(json.dumps(suite.describe() | {"detectors": None}, default=str))
        context = RunContext(keys, score_cache, executor, hardware, local, job_key, gathers_shards)
        try:
            yield Engine(suite, context, DeviceSteps(context))
            context.temporary_fits.extend(context.gathered_fits)
        finally:
            local.close()
            for directory in context.temporary_fits:
                shutil.rmtree(directory, ignore_errors=True)
