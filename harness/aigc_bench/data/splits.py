"""Assigns lineages, and then images, to train, val and test."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from aigc_bench.data.columns import (
    count_values,
    factorize,
    hash_to_uniform,
    is_equal,
    map_unique,
    set_column,
)
from aigc_bench.data.exclusions import record_exclusions
from aigc_bench.data.groups import get_group_anchors
from aigc_bench.data.lineages import Lineages
from aigc_bench.data.names import FAKE
from aigc_bench.io.errors import InputError, format_unknown_choice
from aigc_bench.io.hashing import compute_digest, derive_seed
from aigc_bench.runs.records.data import AssignmentRecord, ExclusionRecord
from aigc_bench.runs.records.run import RunRecord
from aigc_bench.suite.model import SPLITS, SplitRule

ALL_TEST = {"train": 0.0, "val": 0.0, "test": 1.0}
FRACTION_TOLERANCE = 0.06
MAX_ATTEMPTS = 50
SEED_NAMES = {"unknown:dalle": "unknown:dalle3", "unknown:kling": "unknown:kling3"}
"""The former names that seed these lineages' draws, so that renaming them changed no split."""
TRAIN, VAL, TEST, UNSET = 0, 1, 2, -1
CARVED_VAL_FRACTION = 0.2
Sizes = Mapping[str, int]
"""The image count of each lineage."""


def assign_splits(
    images: pa.Table, rule: SplitRule, seed: int, lineages: Lineages
) -> AssignmentRecord:
    """The images of a source with `split: val` stay in val, and `rule` applies to the others."""
    if rule.source_run:
        return _load_assignment(rule.source_run, lineages)
    is_fake, is_val = is_equal(images, "label", FAKE), _is_declared(images, "val")
    fakes = images.select(["lineage", "split"]).filter(is_fake & ~is_val)
    sizes = {lineage: size for (lineage,), size in count_values(fakes, "lineage").items()}
    own_splits = set(images["split"].filter(~is_val).unique().to_pylist())
    targets = [split for split in SPLITS if rule.shares[split]]
    fractions, note = rule.shares, ""
    if rule.named:
        assigned = _assign_by_name(sizes, rule, lineages)
        fractions = _compute_fractions(assigned, sizes)
    elif rule.hold_out:
        held_out = _require_lineage(rule.hold_out, "hold_out", sizes, lineages)
        assigned = _assign_leave_one_out(held_out, sizes, fractions, seed)
    elif rule.by == "group":
        note = "The split is by group, so test has the lineages of train: they count as seen."
        return AssignmentRecord("group", seed, fractions, note=note)
    # A train split alone implies no test split, unless other images remain to be test.
    elif rule.own and (
        own_splits & {"val", "test"}
        or own_splits == {"train", ""}
        or (is_val.any() and _is_declared(images, "train").any())
    ):
        return _adopt_own_splits(fakes, own_splits, seed, bool((is_fake & is_val).any()))
    elif targets != ["test"] and (is_fake.all() or len(sizes) < len(targets)):
        assigned, fractions = dict.fromkeys(sizes, "test"), ALL_TEST
        note = f"Every {'other ' if is_val.any() else ''}image is in test: " + (
            "with no real images, nothing can be fitted."
            if is_fake.all()
            else f"{len(targets)} splits need {len(targets)} lineages, and the data has "
            f"{len(sizes)}. `by: group` splits it anyway, with seen lineages."
        )
        note = "Sources with `split: val` are in val. " * bool(is_val.any()) + note
    else:
        assigned = _assign_by_fraction(sizes, fractions, seed)
    return AssignmentRecord("lineage", seed, fractions, assigned, note=note)


def _is_declared(images: pa.Table, split: str) -> NDArray[np.bool_]:
    """Which images a source's `split` setting puts in this split."""
    return is_equal(images, "split", split) & np.asarray(images["is_split_declared"])


def _load_assignment(run: Path, lineages: Lineages) -> AssignmentRecord:
    stored = RunRecord.read(run / "run.json").data.assignment
    note = f"The split is pinned to the run {run.name}."
    assigned: dict[str, str] = {}
    for name, split in sorted(stored.lineages.items(), key=lambda pair: SPLITS.index(pair[1])):
        # Lineages that the table has since merged need one split. Test keeps its images.
        if assigned.get(merged := lineages.normalise(name), split) != split:
            note += f" {merged} now includes {name}, so all of it is in {split}."
        assigned[merged] = split
    return replace(stored, lineages=assigned, is_pinned=True, note=note)


def _adopt_own_splits(
    fakes: pa.Table, own_splits: set[str], seed: int, has_declared_val: bool
) -> AssignmentRecord:
    renamed = {"val": "test"} if "val" in own_splits and "test" not in own_splits else {}
    has_val = has_declared_val or {"val", "test"} <= own_splits
    carves_val = "train" in own_splits and not has_val
    sizes = dict.fromkeys(SPLITS, 0)
    for (split,), size in count_values(fakes, "split").items():
        sizes[renamed.get(split, split) or "test"] += size
    unsplit = "Generated images with no split are in test; real ones follow the same fractions."
    notes = {
        "The data's own split is used.": True,
        "Its val serves as test.": renamed,
        "A fifth of its train serves as val.": carves_val,
        unsplit: "" in own_splits,
    }
    note = " ".join(note for note, applies in notes.items() if applies)
    shares = {split: n / len(fakes) for split, n in sizes.items()} if len(fakes) else ALL_TEST
    return AssignmentRecord("data", seed, shares, renamed=renamed, carves_val=carves_val, note=note)


def _assign_leave_one_out(
    held_out: str, sizes: Sizes, fractions: Mapping[str, float], seed: int
) -> dict[str, str]:
    others = {lineage: size for lineage, size in sizes.items() if lineage != held_out}
    total = fractions["train"] + fractions["val"]
    if len(others) < 2 or not total:
        raise InputError(
            "splits.hold_out needs a train fraction above 0, and two other lineages for train and "
            f"val. The data has {len(sizes)} in all."
        )
    rescaled = {split: fractions[split] / total for split in SPLITS} | {"test": 0.0}
    return _assign_by_fraction(others, rescaled, seed) | {held_out: "test"}


def _require_lineage(name: str, key: str, sizes: Sizes, lineages: Lineages) -> str:
    if (lineage := lineages.normalise(name)) not in sizes:
        problem = format_unknown_choice("lineage", name, sizes)
        raise InputError(f"splits.{key}: for this data, {problem}")
    return lineage


def _assign_by_name(sizes: Sizes, rule: SplitRule, lineages: Lineages) -> dict[str, str]:
    assigned: dict[str, str] = {}
    for split, names in rule.named.items():
        for name in (_require_lineage(name, split, sizes, lineages) for name in names):
            if assigned.setdefault(name, split) != split:
                raise InputError(f"splits: {name} is in {assigned[name]} and {split}. Choose one.")
    if rule.remainder:
        return dict.fromkeys(sizes, rule.remainder) | assigned
    if unlisted := sorted(sizes.keys() - assigned.keys()):
        raise InputError(f"splits: no split lists {', '.join(unlisted)}. Add them, or omit train.")
    return assigned


def _compute_fractions(assigned: Mapping[str, str], sizes: Sizes) -> dict[str, float]:
    total = max(1, sum(sizes.values()))
    return {s: sum(sizes[name] for name in assigned if assigned[name] == s) / total for s in SPLITS}


def _assign_by_fraction(sizes: Sizes, fractions: Mapping[str, float], seed: int) -> dict[str, str]:
    """The first seeded assignment within `FRACTION_TOLERANCE`, or else the closest."""
    targets, total = [split for split in reversed(SPLITS) if fractions[split]], sum(sizes.values())

    def assign_greedily(attempt: int) -> dict[str, str]:
        capacity, assigned = {split: fractions[split] * total for split in targets}, {}
        order = sorted(sizes, key=lambda n: compute_digest(seed, attempt, SEED_NAMES.get(n, n)))
        for index, name in enumerate(order):
            # The first round gives every split a lineage.
            emptiest = max(capacity, key=capacity.__getitem__)
            assigned[name] = targets[index] if index < len(targets) else emptiest
            capacity[assigned[name]] -= sizes[name]
        return assigned

    def compute_error(assigned: Mapping[str, str]) -> float:
        actual = _compute_fractions(assigned, sizes)
        return max(FRACTION_TOLERANCE, *(abs(actual[split] - fractions[split]) for split in SPLITS))

    return min(map(assign_greedily, range(MAX_ATTEMPTS)), key=compute_error)


def apply_splits(
    images: pa.Table, assignment: AssignmentRecord
) -> tuple[pa.Table, AssignmentRecord, tuple[ExclusionRecord, ...]]:
    """Also returns the assignment with each group's split, and the images that conflict with it."""
    anchors = images["sha256"].take(get_group_anchors(images))
    draws = hash_to_uniform(anchors, derive_seed(assignment.seed, "split"))
    required = np.where(_is_declared(images, "val"), VAL, _get_required_splits(images, assignment))
    weights = np.tile([assignment.shares[split] for split in SPLITS], (len(images), 1))
    is_grouped = ~is_equal(images, "group", "")
    group_names = images["group"].filter(is_grouped)
    weights[is_grouped] = _compute_group_weights(group_names, required[is_grouped], assignment)
    cuts = np.cumsum(weights, axis=1)
    drawn = (draws[:, None] * cuts[:, -1:] >= cuts[:, :-1]).sum(axis=1)
    splits = np.where(is_grouped | (required == UNSET), drawn, required)
    in_conflict = (required != UNSET) & (required != splits)
    pairs = zip(group_names.to_pylist(), (SPLITS[i] for i in splits[is_grouped]), strict=True)
    groups = dict(pairs) if assignment.by != "data" else {}
    if assignment.carves_val:
        draws = hash_to_uniform(anchors, derive_seed(assignment.seed, "val"))
        splits[(splits == TRAIN) & (draws < CARVED_VAL_FRACTION)] = VAL
    reason = "its group is in one split, and its lineage or own split in another"
    return (
        set_column(images, "split", pa.array(SPLITS).take(splits)).filter(~in_conflict),
        replace(assignment, groups=groups),
        record_exclusions(images.filter(in_conflict), "in conflict with its group", reason),
    )


def _get_required_splits(images: pa.Table, assignment: AssignmentRecord) -> NDArray[np.int64]:
    """The split that the data or a lineage requires of each image, or `UNSET`."""
    if assignment.by == "group":
        return np.full(len(images), UNSET)
    by_lineage = map_unique(images["lineage"], lambda name: assignment.lineages.get(name, "test"))
    names = pc.if_else(is_equal(images, "label", FAKE), by_lineage, "")
    if assignment.by == "data":
        own = map_unique(images["split"], lambda name: assignment.renamed.get(name, name))
        names = pc.if_else(pc.equal(own, ""), names, own)
    return np.asarray(pc.index_in(names, pa.array(SPLITS)).fill_null(UNSET), dtype=np.int64)


def _compute_group_weights(
    group_names: pa.ChunkedArray, required: NDArray[np.int64], assignment: AssignmentRecord
) -> NDArray[np.float64]:
    """For each grouped image, the unnormalised probability of each split for its group."""
    groups, names = factorize(group_names)
    allowed = np.zeros((len(names), len(SPLITS)), bool)
    allowed[groups[required != UNSET], required[required != UNSET]] = True
    if assignment.by == "data":
        # The dataset's test split stays complete, so the latest split wins.
        allowed[allowed[:, TEST], :TEST] = False
        allowed[allowed[:, VAL], TRAIN] = False
    elif assignment.is_pinned:
        # A new generated image never moves a real image to another split.
        allowed[groups[required == UNSET]] = False
        for index, name in enumerate(names):
            if name in assignment.groups:
                allowed[index] = np.equal(SPLITS, assignment.groups[name])
    fractions = np.array([assignment.shares[split] for split in SPLITS])
    is_constrained = allowed.any(axis=1, keepdims=True)
    return np.where(is_constrained, allowed * np.maximum(fractions, 1e-9), fractions)[groups]
