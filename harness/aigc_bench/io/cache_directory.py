"""The cache directory, its locks, and memoised digests of large files."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import Any

import platformdirs

from aigc_bench.io.errors import InputError
from aigc_bench.io.files import hash_file, write_file_atomically
from aigc_bench.io.hashing import compute_digest
from aigc_bench.io.log import logger

# File timestamps are coarse: a file modified this recently could change and keep its stamp.
SETTLING_NS = 2_000_000_000
LEASES_DIRECTORY, PRUNE_LOCK = "running", "pruning"
MARKER_FILE = "aigc-bench-cache.txt"
_is_read_only = ContextVar("is_cache_read_only", default=False)


def resolve_cache_path(cache: str | Path | None) -> Path:
    default = os.environ.get("AIGC_BENCH_CACHE") or platformdirs.user_cache_path("aigc-bench")
    return Path(cache or default).expanduser().absolute()


@contextmanager
def use_read_only_cache() -> Iterator[None]:
    """Within the block, this thread neither creates the cache nor memoises digests in it."""
    token = _is_read_only.set(True)
    try:
        yield
    finally:
        _is_read_only.reset(token)


def create_cache_directory(cache: str | Path | None) -> Path:
    """Creates the directory, and marks it as a cache."""
    directory = resolve_cache_path(cache)
    if _is_read_only.get():
        return directory
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if not (directory / MARKER_FILE).exists():
            (directory / MARKER_FILE).write_text(
                "`aigc-bench cache prune` works only beside this file.\n"
            )
    except OSError as error:
        raise InputError(
            f"{directory}: cannot be used as the cache ({error.strerror}). Pass another as --cache."
        ) from None
    return directory


@contextmanager
def use_cache_directory(cache: str | Path | None) -> Iterator[Path]:
    """Yields the cache directory, under a lease that blocks `cache prune` until exit or kill."""
    directory = create_cache_directory(cache)
    lease_file = directory / LEASES_DIRECTORY / f"{compute_digest(uuid.uuid4().hex)}.lock"
    with acquire_lock(directory / LEASES_DIRECTORY / PRUNE_LOCK, "`cache prune`"):
        lock = create_file_lock(lease_file)
        lock.acquire()
    try:
        yield directory
    finally:
        lock.release()
        lease_file.unlink(missing_ok=True)


def create_file_lock(path: Path) -> Any:
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path)


@contextmanager
def acquire_lock(path: Path, holder: str) -> Iterator[None]:
    """Holds an inter-process lock, and logs a wait of over two seconds."""
    lock = create_file_lock(path)
    try:
        lock.acquire(timeout=2)
    except TimeoutError:
        logger.info(f"Waiting for {holder} in another process.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def mark_used(entry: Path) -> None:
    """Updates the last-use time that `cache prune` reads."""
    with suppress(OSError):
        os.utime(entry)


def get_file_stamp(file: str | Path) -> str | None:
    """Changes whenever the file does, even if its modification time is restored."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return None
    if time.time_ns() - status.st_ctime_ns < SETTLING_NS:
        return None
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def hash_path(path: Path, cache: Path) -> str:
    """The SHA-256 of a file, or a digest of a directory's visible files."""
    if path.is_dir():
        names = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
        visible = [name for name in names if not any(p.startswith(".") for p in name.parts)]
        return compute_digest(
            [(name.as_posix(), hash_path(path / name, cache)) for name in visible]
        )
    stamp = get_file_stamp(path)
    memo_file = cache / "digests" / compute_digest(str(path.resolve()), stamp)
    if stamp and memo_file.is_file() and len(sha256 := memo_file.read_text()) == 64:
        return sha256
    if stamp and _is_read_only.get():
        return _hash_unchanged_file(path.resolve(), stamp)
    sha256 = hash_file(path)
    if stamp:
        with write_file_atomically(memo_file) as temporary_path:
            temporary_path.write_text(sha256)
    return sha256


@lru_cache(maxsize=1024)
def _hash_unchanged_file(path: Path, stamp: str) -> str:
    return hash_file(path)
