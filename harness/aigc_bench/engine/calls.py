"""Counts the calls that a run would make to each service, with no call and no model."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from aigc_bench.cache.keys import CacheKeyBuilder
from aigc_bench.cache.score_cache import DetectorPlan, ScoreCache, count_validation_samples
from aigc_bench.engine.plan import build_attack_mask, build_required_mask
from aigc_bench.engine.resolve import resolve_detector
from aigc_bench.plugins.capabilities import Service, call_optional
from aigc_bench.suite.model import DetectorConfig, Suite


@dataclass(frozen=True)
class CallEstimate:
    """A run's calls to one service, apart from retries."""

    missing: int
    """One for each sample that has no cached score."""
    checks: int
    """Cached samples that are requested again, to verify that the service has not changed."""
    stored: int
    budget: int | None

    @property
    def total(self) -> int:
        return self.missing + self.checks

    def describe(self, name: str) -> str:
        text = f"{name} would make {self.total:,} calls, and more for any retries."
        if self.stored:
            text += (
                f" {self.missing:,} are for new samples, and {self.checks:,} validate its "
                f"{self.stored:,} cached scores, which are requested again if they have changed."
            )
        if self.budget is not None and self.total > self.budget:
            text += f" Its budget of {self.budget:,} would stop it early, with no rank."
        return text


def count_calls(suite: Suite, images: pa.Table, cache: Path) -> dict[str, CallEstimate]:
    keys = CacheKeyBuilder(cache, suite.options.seed)
    return {
        c.name: _estimate_calls(c, suite, images, keys) for c in suite.detectors if c.is_service
    }


def _estimate_calls(
    config: DetectorConfig, suite: Suite, images: pa.Table, keys: CacheKeyBuilder
) -> CallEstimate:
    # Neither the precision nor the device is part of a service's key.
    resolved, conditions = resolve_detector(config, keys, precision=""), suite.all_conditions
    condition_keys = [keys.hash_steps(condition.steps) for condition in conditions]
    required = build_required_mask(resolved, suite, images)
    plan = DetectorPlan(
        config, resolved.key, conditions, condition_keys, images["sha256"], required, ""
    )
    hits, missing = ScoreCache(keys.cache).lookup(plan)
    counts = [len(hit.scores.indices) for hit in hits]
    checks = sum(count_validation_samples(config, count) for count in counts)
    # An upper bound: the keys of attacked images are known only once their source is fitted.
    shared_attacks = (c for c in suite.attacks if not c.attack or c.attack.source)
    attack_count = sum(int(build_attack_mask(c, images).sum()) for c in shared_attacks)
    budget = call_optional(config.detector, Service.call_budget)
    return CallEstimate(int(missing.sum()) + attack_count, checks, sum(counts), budget)
