"""Text input, and atomic writes of files and directories."""

import glob
import hashlib
import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aigc_bench.io.errors import InputError


def decode_text(data: bytes, origin: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{origin}: this is not UTF-8 text. Save it again as UTF-8.") from None


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _make_hidden_path(path: Path, suffix: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.{suffix}")


@contextmanager
def write_file_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path that becomes `path` once the block has finished."""
    temporary_path = _make_hidden_path(path, "tmp")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def write_directory_atomically(path: Path, obsolete: Collection[str] = ()) -> Iterator[Path]:
    """Yields a temporary directory that replaces `path`, whose other entries are kept.

    Entries named in `obsolete` are dropped.
    """
    path = path.resolve()
    temporary_path, backup = _make_hidden_path(path, "tmp"), _make_hidden_path(path, "old")
    restore_interrupted(path)
    temporary_path.mkdir()
    try:
        yield temporary_path
        if path.exists():
            written = [*os.listdir(temporary_path), *obsolete]
            shutil.copytree(
                path,
                temporary_path,
                symlinks=True,
                dirs_exist_ok=True,
                ignore=lambda directory, _: written if Path(directory) == path else [],
            )
            path.rename(backup)
        temporary_path.rename(path)
        # Rename before deleting, so that a partly deleted backup is never restored.
        with suppress(FileNotFoundError):
            backup.rename(temporary_path)
    finally:
        restore_interrupted(path)
        shutil.rmtree(temporary_path, ignore_errors=True)


def restore_interrupted(path: Path) -> None:
    """Restores the backup of `path` if the process was killed between the two renames."""
    path = path.resolve()
    if not path.exists():
        for backup in list(path.parent.glob(f".{glob.escape(path.name)}.{'?' * 8}.old"))[:1]:
            backup.rename(path)


def require_replaceable(directory: Path, marker: str, kind: str) -> None:
    """Raises InputError unless `directory` is new, empty, or contains our `marker` file."""
    restore_interrupted(directory)
    nearest = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a writable directory. Choose another --out.")
    if not directory.exists():
        return
    has_marker = (directory / marker).is_file() and b'"aigc-bench"' in (
        directory / marker
    ).read_bytes()
    if not has_marker and any(directory.iterdir()):
        raise InputError(
            f"{directory} holds other files and is not a {kind}. Choose another --out."
        )
    if directory.resolve() == Path.cwd():
        raise InputError(f"{directory} is the current directory. Pass a subdirectory as --out.")
