"""The one check of whether results are comparable, and of what they have in common."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from aigc_bench.data.columns import factorize, is_equal
from aigc_bench.data.names import EXTRA, FAKE
from aigc_bench.io.errors import format_truncated_list
from aigc_bench.runs.directory import StoredRun
from aigc_bench.runs.records.run import ConditionRecord, RunRecord

Steps = list[dict[str, Any]]
MismatchKind = Literal["images", "labels", "metadata", "conditions", "prepare", "ranking"]
_MESSAGES: dict[MismatchKind, str] = {
    "images": "test images of {} that another run lacks",
    "labels": "test images of {} that another run labels differently",
    "metadata": "columns by which {} divides the images differently from another run",
    "conditions": "conditions of {} that another run lacks or defines differently",
    "prepare": "`prepare` and `finish` steps of {}",
    "ranking": "generated images that {} is ranked on and another run is not",
}


class Pipeline(NamedTuple):
    """The steps around a condition that one detector's samples pass through."""

    prepare: Steps
    finish: Steps
    skips_window: bool = False
    is_saved_model: bool = False

    def follows(self, prepare: Steps, finish: Steps) -> bool:
        """Whether a suite with these steps would have given the detector its own."""
        if self.skips_window:
            prepare = [step for step in prepare if step["use"] != "window"]
        return (self.prepare, self.finish) == (prepare, finish)

    def __str__(self) -> str:
        return f"prepare: {self.prepare}" + (f", finish: {self.finish}" if self.finish else "")


@dataclass(frozen=True)
class Setup:
    """What a run or a leaderboard's protocol measures."""

    name: str
    images: pa.Table
    """The test images, sorted by SHA-256."""
    is_ranked: NDArray[np.bool_]
    conditions: Sequence[ConditionRecord]
    pipelines: Sequence[Pipeline]


@dataclass(frozen=True)
class Evaluation:
    """A run with its test images, sorted by SHA-256, and a mask of those it is ranked on."""

    run: StoredRun
    images: pa.Table
    is_ranked: NDArray[np.bool_]

    @property
    def setup(self) -> Setup:
        record = self.run.record
        pipelines = list(get_pipelines(record).values())
        name = str(self.run.folder)
        return Setup(name, self.images, self.is_ranked, record.suite.conditions, pipelines)


@dataclass(frozen=True)
class Mismatch:
    kind: MismatchKind
    directory: str
    items: Sequence[str]

    def __str__(self) -> str:
        subject = _MESSAGES[self.kind].format(self.directory)
        return f"{subject} ({len(self.items):,}): {format_truncated_list(self.items)}"


@dataclass(frozen=True)
class Comparability:
    images: Sequence[pa.Table]
    """Each run's rows for the test images that all have with the same label, in one order."""
    conditions: Sequence[Sequence[str]]
    """Each run's names for the conditions that all define alike, in one order."""
    mismatches: Sequence[Mismatch]
    """Empty if the runs' metrics are comparable as they are."""

    def select_mismatches(self, *kinds: MismatchKind) -> list[Mismatch]:
        return [mismatch for mismatch in self.mismatches if mismatch.kind in kinds]


def check_comparability(evaluations: Sequence[Evaluation | Setup]) -> Comparability:
    """Matches images by content and conditions by definition, whatever their names."""
    setups = [e if isinstance(e, Setup) else e.setup for e in evaluations]
    tables = [setup.images for setup in setups]
    common = _find_common(tables, lambda table: table["sha256"])
    shared = _find_common(
        tables, lambda t: pc.binary_join_element_wise(t["sha256"], t["label"], "")
    )
    images = [table.filter(mask) for table, mask in zip(tables, shared, strict=True)]
    ranked = [setup.is_ranked[mask] for setup, mask in zip(setups, shared, strict=True)]
    conditions, has_shared_steps = _match_conditions(setups), _has_shared_steps(setups)
    mismatches = []
    for index, (table, setup) in enumerate(zip(tables, setups, strict=True)):
        items: dict[MismatchKind, list[str]] = {
            "images": table["path"].filter(~common[index]).to_pylist(),
            "labels": table["path"].filter(common[index] & ~shared[index]).to_pylist(),
            "metadata": list(_find_conflicting_columns(images[index], images[:index])),
            "conditions": [c.name for c in setup.conditions if c.name not in conditions[index]],
            "prepare": [] if has_shared_steps else list(dict.fromkeys(map(str, setup.pipelines))),
            "ranking": images[index]["path"].filter(ranked[index] > np.all(ranked, 0)).to_pylist(),
        }
        mismatches += [Mismatch(kind, setup.name, names) for kind, names in items.items() if names]
    return Comparability(images, conditions, mismatches)


def get_pipelines(record: RunRecord) -> Mapping[str, Pipeline]:
    """For each detector that has scores and is no control."""
    pipelines = {}
    for detector in record.rows:
        if detector.status in ("ok", "partial") and not detector.is_control:
            entry = record.suite.get_settings(detector.name)
            pipelines[detector.name] = Pipeline(
                entry.get("prepare", []),
                entry.get("finish", []),
                detector.skips_window,
                detector.is_saved_model,
            )
    return pipelines


def _find_common(tables: Sequence[pa.Table], get_keys: Any) -> list[NDArray[np.bool_]]:
    keys = [get_keys(table) for table in tables]
    common = keys[0]
    for other in keys[1:]:
        common = common.filter(pc.is_in(common, other))
    return [np.asarray(pc.is_in(own, common), bool) for own in keys]


def _match_conditions(setups: Sequence[Setup]) -> list[list[str]]:
    chains = [condition.chain for setup in setups for condition in setup.conditions]
    names = []
    for setup in setups:
        # Conditions that repeat a chain match one to one, so that none is counted twice.
        indices = [chains.index(condition.chain) for condition in setup.conditions]
        keys = [(index, indices[:position].count(index)) for position, index in enumerate(indices)]
        names.append({key: c.name for key, c in zip(keys, setup.conditions, strict=True)})
    shared = [key for key in names[0] if all(key in other for other in names)]
    return [[own[key] for key in shared] for own in names]


def _find_conflicting_columns(images: pa.Table, others: Sequence[pa.Table]) -> Iterator[str]:
    """Renamed values are no conflict, since they give the same slices."""

    def encode_partition(table: pa.Table, column: str) -> NDArray[np.int64]:
        is_unnamed = is_equal(table, column, "") & is_equal(table, "label", FAKE)
        return np.where(is_unnamed, -1, factorize(table[column])[0])

    for name in images.column_names:
        if (name in ("generator", "lineage", "paired", "domain") or name.startswith(EXTRA)) and any(
            not np.array_equal(encode_partition(images, name), encode_partition(other, name))
            for other in others
            if name in other.column_names
        ):
            yield name.removeprefix(EXTRA)


def _has_shared_steps(setups: Sequence[Setup]) -> bool:
    """Whether every run has a detector with the steps that one suite would have given it.

    Only each detector's steps are stored. A saved model brings its own, so it is no evidence.
    """
    by_run = [[p for p in setup.pipelines if not p.is_saved_model] for setup in setups]

    def is_in_every_run(prepare: Steps, finish: Steps) -> bool:
        return all(any(p.follows(prepare, finish) for p in run) for run in by_run if run)

    return not any(by_run) or any(is_in_every_run(*p[:2]) for run in by_run for p in run)
