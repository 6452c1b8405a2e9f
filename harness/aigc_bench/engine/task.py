"""The unit of work that an executor takes, and its result."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from aigc_bench.cache.score_store import Mask
from aigc_bench.data.image_ref import RowGroupCopies
from aigc_bench.engine.results import DetectorFailedError, ResolvedDetector
from aigc_bench.runs.records.cost import InferenceCost
from aigc_bench.suite.model import Condition

ProgressCallback = Callable[[int], None]
"""Takes the number of newly finished samples."""


def ignore_progress(count: int) -> None:
    pass


@dataclass(frozen=True)
class Task:
    """Samples to score, for detectors that are loaded together."""

    detectors: Sequence[ResolvedDetector]
    masks: Mapping[str, Mask]
    """By detector. A detector with no mask has no work, but may stay loaded."""
    images: pa.Table
    """In the order of scoring."""
    conditions: Sequence[Condition]
    directories: Mapping[str, Path] | None = None
    """Where each detector's scores are written. With None, they are returned instead."""
    is_batched: bool = True
    keeps_unused_images: bool = False
    """If True, the chunks are those of a run with an empty cache, and so is the rounding."""
    compiles: bool = False
    measures_cost: bool = False
    """If True, the result has `costs` for the first image, and no scores."""
    copies: RowGroupCopies = field(default_factory=RowGroupCopies)

    def select_images(self, indices: Any) -> "Task":
        masks = {name: mask[:, indices] for name, mask in self.masks.items()}
        return replace(self, masks=masks, images=self.images.take(indices))

    def drop_unused_images(self) -> "Task":
        if self.keeps_unused_images:
            return self
        is_used = np.any([mask.any(axis=0) for mask in self.masks.values()], axis=0)
        return self.select_images(np.flatnonzero(is_used))


@dataclass
class TaskResult:
    """The keys are detector names, unless a field says otherwise."""

    failures: dict[str, str] = field(default_factory=dict)
    unscorable: dict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    scores: dict[str, dict[str, float]] = field(default_factory=lambda: defaultdict(dict))
    """By sample id, for a task with no directories."""
    costs: dict[str, InferenceCost | None] = field(default_factory=dict)
    postponed: set[str] = field(default_factory=set)
    """Detectors that did not fit in memory beside the others."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """By SHA-256, why an image did not decode."""
    decoding_seconds: float = 0
    degrading_seconds: float = 0

    def require_success(self, name: str) -> None:
        if name in self.failures:
            raise DetectorFailedError(self.failures[name])

    def merge(self, other: "TaskResult") -> None:
        self.failures = other.failures | self.failures
        self.costs |= other.costs
        self.postponed |= other.postponed
        self.unreadable |= other.unreadable
        for name, images in other.unscorable.items():
            self.unscorable[name] |= images
        for name, scores in other.scores.items():
            self.scores[name] |= scores


class Executor(Protocol):
    def score(self, task: Task, advance: ProgressCallback = ignore_progress) -> TaskResult: ...
