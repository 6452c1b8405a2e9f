"""What the steps of one run share: cache, hardware and executors."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from aigc_bench.cache.keys import CacheKeyBuilder
from aigc_bench.cache.score_cache import ScoreCache
from aigc_bench.engine.executors.local import LocalExecutor
from aigc_bench.engine.results import ResolvedDetector
from aigc_bench.engine.task import Executor, Task, TaskResult
from aigc_bench.runs.records.model import ReferenceScores
from aigc_bench.runtime.hardware import Hardware
from aigc_bench.suite.model import CLEAN, Condition


@dataclass(frozen=True)
class RunContext:
    keys: CacheKeyBuilder
    score_cache: ScoreCache
    executor: Executor
    hardware: Hardware
    """That of `executor`."""
    local_executor: LocalExecutor
    """Fits run in this process, whatever scores."""
    job_key: str
    """A digest of the suite without its detectors, which a resumed or gathering run shares."""
    gathers_shards: bool
    temporary_fits: list[Path] = field(default_factory=list)
    """Deleted when the run ends, since no later run may reuse them."""
    gathered_fits: list[Path] = field(default_factory=list)
    """Fits that shards shared, which are deleted once the run succeeds."""

    def get_reference_scores(self, result: TaskResult, name: str) -> ReferenceScores:
        return ReferenceScores(
            machine=self.hardware.numerics_fingerprint,
            precision=self.hardware.precision,
            scores=result.scores.get(name, {}),
        )

    def score_clean(
        self, resolved: ResolvedDetector, images: pa.Table, is_batched: bool = False
    ) -> ReferenceScores:
        """Scores a few images under no degradation, without the cache."""
        masks = {resolved.name: np.ones((1, len(images)), bool)}
        task = Task([resolved], masks, images, [Condition(CLEAN)], is_batched=is_batched)
        result = self.executor.score(task)
        result.require_success(resolved.name)
        return self.get_reference_scores(result, resolved.name)
