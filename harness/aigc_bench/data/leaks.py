"""Checks that test is held out: by lineage, and by exact copies."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from aigc_bench.data.columns import count_values, is_equal, set_column
from aigc_bench.data.exclusions import record_exclusions
from aigc_bench.data.lineages import UNKNOWN
from aigc_bench.data.names import FAKE, PAIRED_SEPARATOR
from aigc_bench.io.errors import format_truncated_list
from aigc_bench.runs.records.data import AssignmentRecord, ExclusionRecord, LeakRecord
from aigc_bench.suite.model import SPLITS


def check_lineages(
    images: pa.Table, assignment: AssignmentRecord, unconfirmed: Collection[str], is_strict: bool
) -> LeakRecord:
    """A lineage in several splits is a leak if `is_strict`, and otherwise only unverified."""
    generators: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    uncertain: dict[str, set[str]] = defaultdict(set)
    for lineage, split, generator in count_values(images, "lineage", "split", "generator"):
        if lineage:
            original_split = "train" if assignment.carves_val and split == "val" else split
            generators[lineage][original_split].add(generator or "unnamed")
            if generator in unconfirmed and not lineage.startswith(UNKNOWN):
                uncertain[lineage].add(generator or "unnamed")
    shared = [
        f"{lineage} ("
        + "; ".join(f"{s}: {format_truncated_list(sorted(names[s]))}" for s in SPLITS if s in names)
        + ")"
        for lineage, names in generators.items()
        if len(names) > 1
    ]
    unknown = [lineage for lineage in generators if lineage.startswith(UNKNOWN)] + [
        f"{lineage} (unconfirmed for {format_truncated_list(sorted(names), 3)})"
        for lineage, names in uncertain.items()
    ]
    if shared and is_strict:
        return LeakRecord(outcome="leaking", shared=shared, unknown=unknown)
    is_clean = not (shared or unknown)
    return LeakRecord(outcome="clean" if is_clean else "unverified", shared=shared, unknown=unknown)


def deduplicate_images(images: pa.Table) -> tuple[pa.Table, tuple[ExclusionRecord, ...]]:
    """Sorts by SHA-256. Of copies in several splits, it keeps the one in test, else in val."""
    priority = pc.index_in(images["split"], pa.array(["test", "val", "train", ""]))
    keys = set_column(images.select(["sha256", "generator", "path"]), "priority", priority)
    sort_keys = [(name, "ascending") for name in ("sha256", "priority", "generator", "path")]
    images = images.take(pc.sort_indices(keys, sort_keys))
    is_first = np.ones(len(images), bool)
    is_first[1:] = pc.not_equal(images["sha256"][1:], images["sha256"][:-1])
    if is_first.all():
        return images, ()
    codes = np.cumsum(is_first) - 1
    fake_fraction = np.bincount(codes, is_equal(images, "label", FAKE)) / np.bincount(codes)
    has_both_labels = ((fake_fraction > 0) & (fake_fraction < 1))[codes]
    is_copy = ~is_first & ~has_both_labels
    copies, original_indices = images.filter(is_copy), np.flatnonzero(is_first)[codes[is_copy]]
    originals = images.take(original_indices)
    crosses = np.asarray(pc.not_equal(copies["split"], originals["split"]), dtype=bool)
    reasons = pc.binary_join_element_wise("a copy of", originals["path"], " ")
    records = [
        (images.filter(has_both_labels), "labelled both ways", "the same file is real and fake"),
        (copies.filter(crosses), "duplicate across splits", reasons.filter(crosses)),
        (copies.filter(~crosses), "duplicate", reasons.filter(~crosses)),
    ]
    images = _merge_paired(images, copies, original_indices).filter(is_first & ~has_both_labels)
    return images, sum((record_exclusions(*record) for record in records), ())


def _merge_paired(images: pa.Table, copies: pa.Table, indices: NDArray[np.intp]) -> pa.Table:
    """A real image that several generators share counts once, and stays paired with all."""
    column = images["paired"].to_pylist()
    for index, paired in zip(indices.tolist(), copies["paired"].to_pylist(), strict=True):
        if paired:
            names = {*column[index].split(PAIRED_SEPARATOR), *paired.split(PAIRED_SEPARATOR)}
            column[index] = PAIRED_SEPARATOR.join(sorted(names - {""}))
    return set_column(images, "paired", column)
