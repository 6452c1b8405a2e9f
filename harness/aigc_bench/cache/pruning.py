"""`cache info` and `cache prune`: what the cache holds, and how to shrink it."""

import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from aigc_bench.io.cache_directory import (
    LEASES_DIRECTORY,
    MARKER_FILE,
    PRUNE_LOCK,
    acquire_lock,
    create_file_lock,
    resolve_cache_path,
)
from aigc_bench.io.errors import InputError
from aigc_bench.runtime.hardware import GB

KINDS = (
    "scores",
    "fits",
    "checkpoints",
    "features",
    "samples",
    "matched",
    "unpacked",
    "files",
    "digests",
    "leaderboard",
)
SECONDS_PER_DAY = 86_400
DEFAULT_DAYS = 30
# Only entries named by a digest are pruned: --cache may name a directory with other files.
_ENTRY_NAME = re.compile(
    r"\.?[0-9a-f]{64}(\.(phash\.parquet|parquet|npz|ppm|lock))?(\.\w{8}\.(tmp|old))?"
)


@dataclass(frozen=True)
class CacheEntry:
    kind: str
    path: Path
    bytes: int
    last_used: float


def cache_entries(cache: str | Path | None = None) -> list[CacheEntry]:
    """All that the cache holds, the least recently used first."""
    if not ((directory := resolve_cache_path(cache)) / MARKER_FILE).exists():
        return []
    paths = [(kind, p) for kind in KINDS for p in (directory / kind).glob("*")]
    entries = [
        _measure_entry(kind, path) for kind, path in paths if _ENTRY_NAME.fullmatch(path.name)
    ]
    return sorted(entries, key=lambda entry: entry.last_used)


def _measure_entry(kind: str, path: Path) -> CacheEntry:
    size, used = 0, 0.0
    for file in (path, *path.rglob("*")):
        try:
            status = file.lstat()
        except FileNotFoundError:
            # A temporary file of a live run.
            continue
        used = max(used, status.st_mtime)
        if not file.is_dir():
            size, used = size + status.st_size, max(used, status.st_atime)
    return CacheEntry(kind, path, size, used)


def prune_cache(
    cache: str | Path | None = None,
    *,
    older_than: float | None = None,
    max_size: float | None = None,
) -> list[CacheEntry]:
    """Deletes what was unused for `older_than` days, then the oldest down to `max_size` GB.

    With neither, it deletes what was unused for 30 days. Returns what it deleted.
    """
    if not all(limit is None or limit >= 0 for limit in (older_than, max_size)):
        raise InputError("--older-than and --max-size must be >= 0.")
    if older_than is None and max_size is None:
        older_than = DEFAULT_DAYS
    directory, deleted = resolve_cache_path(cache), list[CacheEntry]()
    if not (directory / MARKER_FILE).exists():
        if not directory.exists() or not any(directory.iterdir()):
            return []
        raise InputError(
            f"{directory} has no {MARKER_FILE}, so it may not be a cache, and nothing was deleted. "
            "Check --cache. A cache from an older release gets that file on its next run."
        )
    with acquire_lock(directory / LEASES_DIRECTORY / PRUNE_LOCK, "`cache prune`"):
        _require_idle(directory)
        entries, now = cache_entries(directory), time.time()
        remaining_bytes = sum(entry.bytes for entry in entries)
        for entry in entries:
            is_old = (
                older_than is not None and now - entry.last_used >= older_than * SECONDS_PER_DAY
            )
            if is_old or (max_size is not None and remaining_bytes > max_size * GB):
                if entry.path.is_dir() and not entry.path.is_symlink():
                    shutil.rmtree(entry.path)
                else:
                    entry.path.unlink(missing_ok=True)
                remaining_bytes -= entry.bytes
                deleted.append(entry)
    return deleted


def _require_idle(directory: Path) -> None:
    for lease in (directory / LEASES_DIRECTORY).glob("*.lock"):
        if _ENTRY_NAME.fullmatch(lease.name):
            try:
                with create_file_lock(lease).acquire(blocking=False):
                    lease.unlink(missing_ok=True)
            except TimeoutError:
                raise InputError(
                    f"{directory}: a run is using this cache. Prune it later."
                ) from None
