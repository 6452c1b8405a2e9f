"""The checks of an entry that need no detector. Both `verify` and `build` make them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from aigc_bench.analysis.entry_metrics import Arrays, EntryMetrics, ProtocolSubsets
from aigc_bench.analysis.entry_ranking import CheckedEntry
from aigc_bench.cache.source_digest import hash_harness_source
from aigc_bench.io.cache_directory import hash_path, mark_used
from aigc_bench.io.errors import InputError
from aigc_bench.io.files import write_file_atomically
from aigc_bench.io.hashing import compute_digest
from aigc_bench.runs.leaderboard.entry import SCORES_FILE, Entry, read_entry

CACHE_DIRECTORY = "leaderboard"


class InvalidEntry(NamedTuple):
    id: str
    reason: str


def check_entries(
    directories: Iterable[Path], subsets: ProtocolSubsets, cache: Path
) -> Iterator[CheckedEntry | InvalidEntry]:
    """One invalid entry does not affect the others."""
    for directory in directories:
        try:
            entry = read_entry(directory, subsets.protocol)
            metrics = EntryMetrics(subsets, _load_arrays(entry, subsets, cache))
            _require_stated_metrics(entry, metrics)
            yield CheckedEntry(entry, metrics, entry.read_verification())
        except InputError as error:
            yield InvalidEntry(directory.name, str(error))


def _load_arrays(entry: Entry, subsets: ProtocolSubsets, cache: Path) -> Arrays:
    """Metrics are cached on this machine by content, and never read from the repository."""
    if hash_path(entry.directory / SCORES_FILE, cache) != entry.record.scores_sha256:
        raise InputError(f"{SCORES_FILE} was changed after `submit`: its SHA-256 differs.")
    key = compute_digest(entry.record.scores_sha256, entry.record.protocol, hash_harness_source())
    if (path := cache / CACHE_DIRECTORY / f"{key}.npz").is_file():
        mark_used(path)
        with np.load(path) as stored:
            return dict(stored)
    arrays = subsets.compute_arrays(entry.read_scores())
    with write_file_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
    return arrays


def _require_stated_metrics(entry: Entry, metrics: EntryMetrics) -> None:
    for condition, values in metrics.by_condition.items():
        for name, value in values.items():
            stated = entry.record.metrics.get(condition, {}).get(name)
            if stated is None or abs(stated - value) > 1e-9:
                raise InputError(
                    f"its scores give {name} {value:.6g} under {condition}, but it states {stated}."
                )
