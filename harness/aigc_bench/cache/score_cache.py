"""Decides which cached scores a run may reuse.

Scores whose key covers every input are always reusable. Any others are reusable only if they come
from an interrupted run, from a shard that no run has gathered, or from a paid service, and only
after a sample of them has been computed again.
"""

import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow.compute as pc

from aigc_bench.cache.keys import find_undeclared_in_pipeline, find_undeclared_steps
from aigc_bench.cache.score_store import Mask, ScoreSet, StoredScores, list_score_sets, read_scores
from aigc_bench.cache.validation import is_reproduced, is_within_rounding, select_across_range
from aigc_bench.io.cache_directory import LEASES_DIRECTORY, create_file_lock
from aigc_bench.io.hashing import compute_digest
from aigc_bench.io.log import logger
from aigc_bench.runs.records.model import ReferenceScores
from aigc_bench.suite.model import Condition, DetectorConfig

VALIDATION_SAMPLE_COUNT, PAID_VALIDATION_SAMPLE_COUNT = 32, 8


def format_sample_id(condition_key: str, sha256: str) -> str:
    return f"{condition_key} {sha256}"


@dataclass(frozen=True)
class DetectorPlan:
    """One detector's part of a plan."""

    config: DetectorConfig
    key: str
    conditions: Sequence[Condition]
    condition_keys: Sequence[str]
    hashes: Any
    """The SHA-256 of each image."""
    required: Mask
    device_kind: str
    job_key: str = ""

    @cached_property
    def undeclared_plugins(self) -> list[list[str]]:
        """For each condition, the plugins whose inputs the key may not cover."""
        common = find_undeclared_in_pipeline(self.config)
        return [common + find_undeclared_steps(condition.steps) for condition in self.conditions]

    @cached_property
    def undeclared(self) -> Mask:
        is_undeclared = [bool(names) or self.config.is_service for names in self.undeclared_plugins]
        return np.outer(is_undeclared, np.ones(len(self.hashes), bool))

    def build_mask(self, sample_ids: Iterable[str]) -> Mask:
        mask = np.zeros_like(self.required)
        for condition_key, _, sha256 in (sample_id.partition(" ") for sample_id in sample_ids):
            image = pc.index(self.hashes, sha256).as_py()
            if condition_key in self.condition_keys and image >= 0:
                mask[self.condition_keys.index(condition_key), image] = True
        return mask

    def map_to_sample_ids(self, scores: StoredScores) -> dict[str, float]:
        conditions, images = np.unravel_index(scores.indices, self.required.shape)
        keys = [self.condition_keys[condition] for condition in conditions]
        sample_ids = map(format_sample_id, keys, self.hashes.take(images).to_pylist())
        return dict(zip(sample_ids, scores.records["score"].to_pylist(), strict=True))


class Hit(NamedTuple):
    score_set: ScoreSet
    scores: StoredScores


class Lookup(NamedTuple):
    hits: list[Hit]
    missing: Mask


Rescore = Callable[[Mask, bool], ReferenceScores]
"""Computes the scores of some samples without caching them: in batches if True, else one by one."""


@dataclass(frozen=True)
class ScoreCache:
    """One run's access to the score store."""

    directory: Path
    fresh: Collection[str] = ()
    """The detectors, or `all`, whose cached scores and fits must not be used."""
    is_shard: bool = False
    run_id: str = field(default_factory=lambda: compute_digest(uuid4().hex))
    _used_sets: dict[str, ScoreSet] = field(default_factory=dict)
    """By name, the sets that this run has made or validated."""
    _superseded_sets: list[ScoreSet] = field(default_factory=list)
    _logged: set[str] = field(default_factory=set)

    def is_fresh(self, name: str) -> bool:
        return name in self.fresh or "all" in self.fresh

    def lookup(self, plan: DetectorPlan, rescore: Rescore | None = None) -> Lookup:
        """Without `rescore`, it assumes that every validation would pass."""
        hits, missing, resumable_sets = list[Hit](), plan.required.copy(), []
        for score_set in self._list_candidates(plan):
            is_trusted = score_set.name in self._used_sets
            if is_resumable := score_set.job_key == plan.job_key and self._is_resumable(score_set):
                resumable_sets.append(score_set)
            is_exempt = is_trusted or is_resumable or plan.config.is_service
            usable = missing if is_exempt else missing & ~plan.undeclared
            if not usable.any():
                continue
            scores = self.read(plan, score_set).select(usable)
            unverified = scores.select(plan.undeclared)
            if rescore and not is_trusted and len(unverified.indices):
                if not self._validate(plan, Hit(score_set, unverified), hits, rescore):
                    self._log_once(
                        f"Cache validation failed for detector '{plan.config.name}': the scores "
                        f"cached on {score_set.device_name} differ from new ones by more than "
                        "rounding. Recomputing them."
                    )
                    continue
                self._used_sets[score_set.name] = score_set
            if len(scores.indices):
                hits.append(Hit(score_set, scores))
                missing.flat[scores.indices] = False
        if not self.is_shard and plan.undeclared.any():
            self._superseded_sets.extend(resumable_sets)
        if rescore and not plan.config.is_service:
            self._log_undeclared_plugins(plan, missing)
        return Lookup(hits, missing)

    def read(self, plan: DetectorPlan, score_set: ScoreSet) -> StoredScores:
        directory = score_set.get_directory(self.directory)
        return read_scores(directory, plan.condition_keys, plan.hashes)

    def save(self, score_set: ScoreSet) -> None:
        """Registers a set that this run fills."""
        self._used_sets[score_set.name] = score_set
        score_set.save(self.directory)

    @contextmanager
    def hold_lease(self) -> Iterator[None]:
        """Marks the run as live. Its sets stay resumable unless the block ends with no error."""
        try:
            with create_file_lock(self._get_lease(self.run_id)):
                yield
                changes: dict[str, Any] = {"status": "finished"}
                if self.is_shard:
                    changes = {"status": "shard", "is_from_shard": True}
                for score_set in (*self._superseded_sets, *self._used_sets.values()):
                    score_set.model_copy(update=changes).save(self.directory)
        finally:
            self._get_lease(self.run_id).unlink(missing_ok=True)

    def _get_lease(self, run_id: str) -> Path:
        return self.directory / LEASES_DIRECTORY / f"{run_id}.lock"

    def _is_resumable(self, score_set: ScoreSet) -> bool:
        """The set of a concurrent run is not, since that run may have other unkeyed inputs."""
        if (
            score_set.status != "running"
            or not (lease := self._get_lease(score_set.run_id)).exists()
        ):
            return score_set.status != "finished"
        try:
            with create_file_lock(lease).acquire(blocking=False):
                return True
        except TimeoutError:
            return False

    def _list_candidates(self, plan: DetectorPlan) -> Iterator[ScoreSet]:
        is_portable = plan.config.detector.runs_elsewhere
        for score_set in list_score_sets(self.directory, plan.key):
            is_same_device = score_set.device_kind == plan.device_kind
            if score_set.run_id == self.run_id:
                yield score_set
            elif self.is_fresh(plan.config.name):
                # Other shards of this run, and concurrent runs, are still using theirs.
                is_live = score_set.status == "running" and not self._is_resumable(score_set)
                if not is_live and not (self.is_shard and score_set.status == "shard"):
                    shutil.rmtree(score_set.get_directory(self.directory), ignore_errors=True)
            elif not score_set.warning and (
                is_same_device or is_portable or score_set.is_from_shard
            ):
                yield score_set

    def _validate(
        self, plan: DetectorPlan, candidate: Hit, accepted: Sequence[Hit], rescore: Rescore
    ) -> bool:
        (indices, records), reference = candidate.scores, candidate.score_set.reference
        values = np.asarray(records["score"])
        selected = select_across_range(values, count_validation_samples(plan.config, len(values)))
        cached = plan.map_to_sample_ids(StoredScores(indices[selected], records.take(selected)))
        mask, std = plan.build_mask(cached), float(values.std())
        actual = rescore(mask | plan.build_mask(reference.scores if reference else ()), False)
        # A failed call says nothing about a cached score, and must not repeat all paid calls.
        if not plan.config.is_service and cached.keys() - actual.scores.keys():
            return False
        others = [actual, *filter(None, (hit.score_set.reference for hit in accepted))]
        if reference and not all(is_reproduced(reference, other, std) for other in others):
            return False
        if is_within_rounding(cached, actual.scores, {}, std):
            return True
        is_noisy = actual.precision == "bf16" and not plan.config.detector.runs_elsewhere
        return is_noisy and is_within_rounding(
            cached, actual.scores, rescore(mask, True).scores, std
        )

    def _log_undeclared_plugins(self, plan: DetectorPlan, missing: Mask) -> None:
        conditions = np.flatnonzero(missing.any(axis=1))
        if names := dict.fromkeys(n for c in conditions for n in plan.undeclared_plugins[c]):
            self._log_once(
                f"Scores and fits that depend on {', '.join(names)} are not reused by later runs. "
                "To cache them, set `declares_all_inputs = True` on each class whose output "
                "depends only on its code, settings and `weights()`."
            )

    def _log_once(self, message: str) -> None:
        if message not in self._logged:
            self._logged.add(message)
            logger.info(message)


def count_validation_samples(config: DetectorConfig, cached_count: int) -> int:
    is_paid = config.is_service
    return min(cached_count, PAID_VALIDATION_SAMPLE_COUNT if is_paid else VALIDATION_SAMPLE_COUNT)
