"""Gets a model card's files from the user's directory, an earlier download, or their URL."""

import hashlib
import os
import re
import zipfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from aigc_bench.io.cache_directory import create_cache_directory, hash_path
from aigc_bench.io.downloads import (
    DRIVE_URL_PREFIX,
    TIMEOUT_SECONDS,
    DownloadError,
    download,
    download_atomically,
    get_download_path,
)
from aigc_bench.io.errors import PluginError
from aigc_bench.io.hub import download_from_hub
from aigc_bench.io.log import logger
from aigc_bench.plugins.model_card import PinnedFile

WEIGHTS_VARIABLE = "AIGC_BENCH_WEIGHTS"
MAX_GIT_BLOB_BYTES = 100 * 2**20
DRIVE_FOLDER_URL_PREFIX = f"{DRIVE_URL_PREFIX}drive/folders/"
_HUB_URL = re.compile(r"https://huggingface\.co/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


def fetch_pinned_file(file: PinnedFile, licence: str = "") -> Path:
    """Returns the verified file. `licence` is logged before a download."""
    if path := _find_in_weights_directory(file):
        return path
    # Members of one archive may share their base name.
    key = file.sha256 or file.git_blob or (file.member and f"{file.address}#{file.member}")
    path = _find_in_hub_cache(file) or get_download_path(file.address, key)
    path = path.with_name(Path(file.member).name) if file.member else path
    if not path.is_file():
        _download_to(path, file, licence)
        if not file.has_checksum:
            logger.info(f"No checksum is known for {path.name}. Its SHA-256 is {_hash_file(path)}.")
    if file.has_checksum and not is_pinned_file(path, file):
        raise PluginError(
            f"{path.resolve()} does not have the checksum of {file.address}. Delete it and run "
            "again. If it fails again, the file changed at its source."
        )
    return path


def is_pinned_file(path: Path, file: PinnedFile) -> bool:
    """Whether a checksum shows that `path` is a copy of the file."""
    size = path.stat().st_size
    if file.bytes not in (None, size):
        return False
    if file.sha256:
        return _hash_file(path) == file.sha256
    if file.git_blob and size <= MAX_GIT_BLOB_BYTES:
        return hashlib.sha1(b"blob %d\0" % size + path.read_bytes()).hexdigest() == file.git_blob
    return False


def _hash_file(path: Path) -> str:
    return hash_path(path, create_cache_directory(None))


def _find_in_weights_directory(file: PinnedFile) -> Path | None:
    if not os.environ.get(WEIGHTS_VARIABLE):
        return None
    directory = Path(os.environ[WEIGHTS_VARIABLE]).expanduser().absolute()
    if not directory.is_dir():
        raise PluginError(f"{WEIGHTS_VARIABLE}={directory} is not a directory. Correct it.")
    readable = (p for p in sorted(directory.rglob("*")) if p.is_file() and os.access(p, os.R_OK))
    return next((path for path in readable if is_pinned_file(path, file)), None)


def _find_in_hub_cache(file: PinnedFile) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    match = _HUB_URL.fullmatch(file.address)
    cached = match and try_to_load_from_cache(match[1], match[3], revision=match[2])
    return Path(cached) if isinstance(cached, str) and not file.member else None


def _download_to(target: Path, file: PinnedFile, licence: str) -> None:
    from huggingface_hub import constants

    alternative = "Or name a copy in the detector's settings."
    if file.has_checksum:
        alternative = f"Or put a copy in the directory that {WEIGHTS_VARIABLE} names."
    if constants.HF_HUB_OFFLINE:
        raise PluginError(
            f"{file.address} is not on this machine, and HF_HUB_OFFLINE is set. "
            f"Run `aigc-bench weights download` with a connection. {alternative}"
        )
    if licence:
        logger.info(f"The licence of {file.address}: {licence}.")
    try:
        if file.member and file.address.startswith(DRIVE_FOLDER_URL_PREFIX):
            download(_find_in_drive_folder(file), target, sha256=file.sha256)
        elif file.member:
            download_atomically(partial(_extract_member, file), file.address, target, {})
        else:
            _download_url(file.address, target, file.sha256)
    except DownloadError as error:
        raise PluginError(f"{error} {alternative}") from None


def _download_url(url: str, target: Path, sha256: str | None = None) -> Path:
    if match := _HUB_URL.fullmatch(url):
        return download_from_hub(match[1], match[3], match[2], target, sha256=sha256)
    return download(url, target, sha256=sha256)


def _extract_member(file: PinnedFile, directory: Path) -> Path:
    kept_file = file.archive_bytes and get_download_path(file.address)
    archive_file = _download_url(file.address, kept_file or directory / "archive.zip")
    try:
        with zipfile.ZipFile(archive_file) as archive:
            member = _find_member(archive.namelist(), file)
            return Path(archive.extract(member, directory / "members"))
    except zipfile.BadZipFile:
        archive_file.unlink()
        raise DownloadError(f"{file.address} is not a zip archive.") from None


def _find_member(names: Iterable[str], file: PinnedFile) -> str:
    """Returns the one path that ends in `file.member`, which need not start at the root."""
    matches = [name for name in names if f"/{name}".endswith(f"/{file.member}")]
    if len(matches) != 1:
        raise DownloadError(
            f"{file.address} holds {len(matches)} files named {file.member}, not 1."
        )
    return matches[0]


def _find_in_drive_folder(file: PinnedFile) -> str:
    """Returns the member's own URL."""
    import gdown
    from requests import RequestException

    try:
        entries: Any = gdown.download_folder(
            file.address, quiet=True, use_cookies=False, skip_download=True, timeout=TIMEOUT_SECONDS
        )
    except (gdown.DownloadError, RequestException) as error:
        cause = type(error).__name__
        raise DownloadError(f"cannot list {file.address} ({cause}). Run it again later.") from None
    ids = {Path(entry.path).as_posix(): entry.id for entry in entries}
    return f"{DRIVE_URL_PREFIX}uc?id={ids[_find_member(ids, file)]}"
