"""Turns a Plan into Results: looks up cached scores, and computes only the missing ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aigc_bench.cache.score_cache import DetectorPlan, Hit, Lookup
from aigc_bench.cache.score_store import Mask, ScoreSet, align_scores
from aigc_bench.data.columns import is_in
from aigc_bench.data.image_ref import open_row_group_copies
from aigc_bench.engine.context import RunContext
from aigc_bench.engine.cost import select_median_image
from aigc_bench.engine.plan import Plan, should_compile
from aigc_bench.engine.provisional import PartialScores, log_ranking, track_provisional_ranking
from aigc_bench.engine.reproducibility import (
    check_batch_independence,
    check_repeatability,
    select_reference_samples,
)
from aigc_bench.engine.results import (
    DetectorFailedError,
    DetectorResult,
    ResolvedDetector,
    Results,
    describe_unscorable,
)
from aigc_bench.engine.task import Task, TaskResult
from aigc_bench.io.errors import format_truncated_list
from aigc_bench.io.progress import track_progress
from aigc_bench.runs.records.cost import InferenceCost
from aigc_bench.runs.records.model import ReferenceScores


class _PostponedError(Exception):
    """The detector does not fit in memory beside those that are loaded."""


@dataclass(frozen=True)
class _Job:
    """One detector's work in a pass."""

    resolved: ResolvedDetector
    plan: DetectorPlan
    reference_mask: Mask
    hits: Sequence[Hit] = ()
    new_set: ScoreSet | None = None


def execute_plan(plan: Plan, context: RunContext) -> Results:
    results, unreadable = dict[str, DetectorResult](), dict[str, str]()
    groups, inverse_order = list(plan.groups), np.argsort(plan.order)
    while groups:
        group = groups.pop(0)
        masks = {resolved.name: plan.masks[resolved.name] for resolved in group}
        task = Task(group, masks, plan.images, plan.conditions)
        try:
            group_results, outcome = _score_group(
                task.select_images(plan.order), plan.is_in_shard[plan.order], context
            )
        except KeyboardInterrupt:
            log_ranking(task, _extract_scores(results))
            raise
        for name, result in group_results.items():
            results[name] = replace(result, scores=[t.take(inverse_order) for t in result.scores])
        unreadable |= outcome.unreadable
        if outcome.postponed:
            groups.insert(0, [resolved for resolved in group if resolved.name in outcome.postponed])
    return Results(results, unreadable)


def _extract_scores(results: Mapping[str, DetectorResult]) -> PartialScores:
    return {
        name: np.array([table["score"] for table in result.scores])
        for name, result in results.items()
        if result.status != "failed"
    }


def _score_group(
    task: Task, is_in_shard: Mask, context: RunContext
) -> tuple[Mapping[str, DetectorResult], TaskResult]:
    jobs, outcome = _create_jobs(task, is_in_shard, context), TaskResult()
    missing: dict[str, Mask] = {}
    is_used = np.any([(j.plan.required | j.reference_mask).any(axis=0) for j in jobs.values()], 0)
    with open_row_group_copies(task.images.filter(is_used), context.keys.cache) as copies:
        task = replace(task, copies=copies)
        for name, job in jobs.items():
            try:
                jobs[name], mask = _look_up(job, task, context)
                missing |= {name: mask} if mask.any() else {}
            except DetectorFailedError as failure:
                outcome.failures[name] = str(failure)
            except _PostponedError:
                outcome.postponed.add(name)
        if missing:
            cache = context.keys.cache
            directories = {n: j.new_set.get_directory(cache) for n, j in jobs.items() if j.new_set}

            def read_partial_scores() -> PartialScores:
                names = (n for n in jobs if n not in {*outcome.failures, *outcome.postponed})
                return _extract_scores(
                    {n: _collect(jobs[n], outcome, context, True) for n in names}
                )

            with (
                track_progress("Scoring", int(sum(map(np.sum, missing.values()))), "scores") as bar,
                track_provisional_ranking(bar, task, read_partial_scores) as advance,
            ):
                compiles = should_compile(missing, context.hardware)
                task = replace(task, masks=missing, directories=directories, compiles=compiles)
                task = _keep_chunk_boundaries(task, [job.plan.required for job in jobs.values()])
                outcome.merge(context.executor.score(task, advance))
    finished = {name: job for name, job in jobs.items() if name not in outcome.postponed}
    return {name: _collect(job, outcome, context) for name, job in finished.items()}, outcome


def _keep_chunk_boundaries(task: Task, required: Sequence[Mask]) -> Task:
    """Keeps the fully cached images in the chunks, unless that would leave batches mostly empty."""
    is_required = np.any(required, axis=(0, 1))
    is_missing = np.any(list(task.masks.values()), axis=(0, 1))
    if 2 * is_missing.sum() < is_required.sum():
        return task
    return replace(task.select_images(np.flatnonzero(is_required)), keeps_unused_images=True)


def _create_jobs(task: Task, is_in_shard: Mask, context: RunContext) -> dict[str, _Job]:
    condition_keys = [context.keys.hash_steps(condition.steps) for condition in task.conditions]
    jobs = {}
    for resolved in task.detectors:
        mask = task.masks[resolved.name]
        plan = DetectorPlan(
            resolved.config,
            resolved.key,
            task.conditions,
            condition_keys,
            task.images["sha256"],
            mask & is_in_shard,
            context.hardware.kind,
            context.job_key,
        )
        # From the whole mask, so that all shards score the same ones and can be compared.
        jobs[resolved.name] = _Job(resolved, plan, select_reference_samples(plan, mask))
    return jobs


def _look_up(job: _Job, task: Task, context: RunContext) -> tuple[_Job, Mask]:
    """Adds the cache hits, and a new score set if any samples are missing."""
    name, cache, hardware = job.resolved.name, context.score_cache, context.hardware

    def rescore(mask: Mask, is_batched: bool) -> ReferenceScores:
        result = _score_detector(name, mask, replace(task, is_batched=is_batched), context)
        scores = context.get_reference_scores(result, name)
        if job.resolved.config.is_service and result.unscorable[name] and not scores.scores:
            causes = format_truncated_list(result.unscorable[name].values(), 2)
            raise DetectorFailedError(f"its cached scores could not be checked: {causes}.")
        return scores

    lookup: Lookup = cache.lookup(job.plan, rescore)
    new_set, reference, warning = None, None, ""
    if (lookup.missing & job.plan.undeclared).any() and job.reference_mask.any():
        reference, warning = check_repeatability(name, job.reference_mask, rescore)
    if lookup.missing.any():
        new_set = ScoreSet(
            detector_key=job.plan.key,
            run_id=cache.run_id,
            job_key=job.plan.job_key,
            status="running",
            is_from_shard=cache.is_shard,
            device_kind=hardware.kind,
            device_name=hardware.name,
            batch_size=hardware.batch_size,
            reference=reference,
            cost=_get_cost(lookup.hits) or _measure_cost(job, task, context),
            warning=warning,
        )
        cache.save(new_set)
    return replace(job, hits=lookup.hits, new_set=new_set), lookup.missing


def _get_cost(hits: Sequence[Hit]) -> InferenceCost | None:
    return next((hit.score_set.cost for hit in hits if hit.score_set.cost), None)


def _measure_cost(job: _Job, task: Task, context: RunContext) -> InferenceCost | None:
    name = job.resolved.name
    # Only `run` and its shards record a cost. `calibrate` and `train` would just be slower.
    is_recorded = context.gathers_shards or context.score_cache.is_shard
    if not is_recorded or job.resolved.config.detector.runs_elsewhere:
        return None
    mask = select_median_image(task, job.plan.required)
    return _score_detector(name, mask, replace(task, measures_cost=True), context).costs.get(name)


def _score_detector(name: str, mask: Mask, task: Task, context: RunContext) -> TaskResult:
    """Raises if the detector fails or does not fit in memory."""
    result = context.executor.score(replace(task, masks={name: mask}))
    if name in result.postponed:
        raise _PostponedError
    result.require_success(name)
    return result


def _collect(
    job: _Job, outcome: TaskResult, context: RunContext, is_provisional: bool = False
) -> DetectorResult:
    name, plan, cache, hits = job.resolved.name, job.plan, context.score_cache, list(job.hits)
    if new_set := job.new_set:
        scores = cache.read(plan, new_set)
        if not is_provisional and (warning := check_batch_independence(plan, Hit(new_set, scores))):
            cache.save(new_set := new_set.model_copy(update={"warning": warning}))
        hits += [Hit(new_set, scores)] if len(scores.indices) else []
    is_scored = np.zeros_like(plan.required)
    for hit in hits:
        is_scored.flat[hit.scores.indices] = True
    is_readable = ~is_in(plan.hashes, outcome.unreadable)
    is_incomplete = (plan.required & ~is_scored).any(axis=0) & is_readable
    is_scored &= ~is_incomplete
    unscorable, reason = outcome.unscorable[name], outcome.failures.get(name, "")
    if unscorable and not reason:
        reason = describe_unscorable(unscorable)
    if is_incomplete.any() and not reason:
        reason = "some of its scores were deleted from the cache during the run. Run it again."
    computed = sum(len(h.scores.indices) for h in hits if h.score_set.run_id == cache.run_id)
    return DetectorResult(
        job.resolved,
        "ok" if not reason else "partial" if is_scored.any() else "failed",
        reason,
        align_scores([hit.scores.select(is_scored) for hit in hits], is_scored.shape),
        computed,
        sum(len(hit.scores.indices) for hit in hits) - computed,
        unscorable,
        list(dict.fromkeys(hit.score_set.warning for hit in hits if hit.score_set.warning)),
        sorted({hit.score_set.device_name for hit in hits}),
        sorted({hit.score_set.batch_size for hit in hits}),
        _get_cost(hits),
    )
