"""Declares where a dataset's files are published, and downloads the missing ones."""

import json
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from aigc_bench.data.walk import walk
from aigc_bench.io.downloads import DownloadError, download, fetch_download_size
from aigc_bench.io.errors import InputError, format_truncated_list
from aigc_bench.io.files import hash_file, write_file_atomically
from aigc_bench.io.hashing import compute_digest
from aigc_bench.io.http import call_with_retries
from aigc_bench.io.hub import describe_hub_error, download_from_hub, link_identical_file
from aigc_bench.io.log import escape_control_characters, logger
from aigc_bench.io.progress import format_bytes, track_progress

MAX_UNCONFIRMED_BYTES = 10**9
MAX_PARALLEL_FILE_BYTES = 20 * 10**6
"""Smaller files are downloaded several at a time, under one progress bar."""
THREAD_COUNT = 8
MAX_REVISION_SEGMENTS = 4


class MissingFile(NamedTuple):
    size: int | None
    fetch: Callable[..., Path]
    """Takes the keyword `quiet`."""


class DatasetLocation(NamedTuple):
    """A directory that contains `files` (None: all in it) once `missing` are downloaded."""

    folder: Path
    files: frozenset[str] | None = None
    missing: Sequence[MissingFile] = ()
    note: str = ""


class _HubListing(NamedTuple):
    commit: str
    files: dict[str, tuple[int, str | None, str]]
    """By path: the size, the SHA-256 if the hub has it, and a digest of the Git blob's id."""

    @property
    def is_masked(self) -> bool:
        """Without access to a gated repository, the hub lists asterisks for hashes."""
        return any(h and not re.fullmatch("[0-9a-f]{64}", h) for _, h, _ in self.files.values())


@dataclass(frozen=True, kw_only=True)
class Part:
    """A separately downloadable part of a benchmark."""

    splits: tuple[str, ...] = ("test",)
    """It is downloaded only if the command needs one of these."""

    def locate(self, name: str, cache: Path) -> DatasetLocation:
        raise NotImplementedError


@dataclass(frozen=True)
class Address(Part):
    """One file at a URL, which may be a Google Drive link."""

    url: str
    md5: str | None = None
    sha256: str | None = None
    name: str | None = None
    """Its path in the benchmark's directory. Default: the URL's last segment."""

    def locate(self, name: str, cache: Path) -> DatasetLocation:
        directory = cache / "downloads" / "benchmarks" / name
        path = self.name or PurePosixPath(unquote(urlsplit(self.url).path)).name
        missing = []
        if not (directory / path).is_file():
            missing = [
                MissingFile(fetch_download_size(self.url), partial(self._fetch, directory / path))
            ]
        return DatasetLocation(directory, frozenset([path]), missing)

    def _fetch(self, target: Path, quiet: bool) -> Path:
        download(self.url, target, md5=self.md5, sha256=self.sha256, quiet=quiet)
        if not (self.md5 or self.sha256):
            logger.info(
                f"No checksum is known for {target.name}. Its SHA-256 is {hash_file(target)}."
            )
        return target


@dataclass(frozen=True)
class ByHand(Part):
    """Files that need a manual download, such as those provided on request."""

    what: str
    """What to get and where, as a sentence without its full stop."""
    folder: str = ""
    """Its subdirectory, if the benchmark has other parts."""

    def locate(self, name: str, cache: Path) -> DatasetLocation:
        root = cache / "downloads" / "benchmarks" / name
        directory = root / self.folder
        if not directory.is_dir() or not any(names for _, names in walk(directory)):
            raise InputError(
                f"bench:{name} cannot be downloaded by a program. {self.what}. Put the files in "
                f"{directory} and run this again, or name your copy: --data bench:{name}=DIRECTORY."
            )
        return DatasetLocation(root)


@dataclass(frozen=True)
class HubFiles(Part):
    """Files of a Hugging Face dataset."""

    repository: str
    patterns: tuple[str, ...] = ("*",)
    """Files, directories, or patterns in which * also matches slashes."""
    revision: str | None = None
    """Default: the latest at the time of the first download, from then on."""
    without: tuple[str, ...] = ()
    follows_revision: bool = field(default=False, kw_only=True)
    """Whether to resolve `revision` on the hub each time."""

    def locate(self, name: str, cache: Path) -> DatasetLocation:
        from huggingface_hub import try_to_load_from_cache

        repository = self.repository
        root = cache / "downloads" / "hub" / repository.replace("/", "--")
        commit, files = listing = self._load_listing(root)
        if not (paths := list(filter(self.includes, files))):
            raise InputError(
                f"the dataset {repository} has nothing that matches "
                f"{format_truncated_list(self.patterns)}. It contains "
                f"{format_truncated_list(sorted(files), 8)}. Name a file, a directory or a pattern."
            )
        directory, missing, is_masked = self._get_directory(root, commit), [], listing.is_masked
        for path in paths:
            if (target := directory / path).exists():
                continue
            cached = try_to_load_from_cache(repository, path, revision=commit, repo_type="dataset")
            if not (isinstance(cached, str) and link_identical_file(Path(cached), target)):
                size, sha256, _ = files[path]
                arguments = (
                    repository,
                    path,
                    commit,
                    target,
                    "dataset",
                    None if is_masked else sha256,
                )
                missing.append(MissingFile(size, partial(download_from_hub, *arguments)))
        return DatasetLocation(
            directory, frozenset(paths), missing, f"{repository} is at revision {commit}."
        )

    def includes(self, path: str) -> bool:
        def matches(patterns: Sequence[str]) -> bool:
            return any(
                path == p or fnmatchcase(path, p) or fnmatchcase(path, f"{p}/*") for p in patterns
            )

        stays_inside = not path.startswith("/") and ".." not in re.split(r"[/\\]", path)
        return stays_inside and matches(self.patterns) and not matches(self.without)

    def _get_directory(self, root: Path, commit: str) -> Path:
        """It ends in the dataset's name, by which a benchmark may be recognised."""
        return root / commit / self.repository.rpartition("/")[2]

    def _load_listing(self, root: Path) -> _HubListing:
        listing_file = root / "listings" / f"{compute_digest(self.revision)[:16]}.json"
        cached = (
            _HubListing(**json.loads(listing_file.read_text())) if listing_file.exists() else None
        )
        cached = None if cached and cached.is_masked else cached
        if cached and not self.follows_revision:
            return cached
        try:
            listing = call_with_retries(lambda: self._fetch_listing(cached))
        except Exception as error:
            if not cached:
                raise DownloadError(
                    describe_hub_error(error, self.repository, "dataset")
                ) from error
            logger.info(f"The hub does not answer, so the cached {self.repository} is used.")
            return cached
        if listing is cached or listing.is_masked:
            return listing
        for path in filter(HubFiles(self.repository).includes, listing.files):
            if cached and tuple(cached.files.get(path, ())) == listing.files[path]:
                source, target = (self._get_directory(root, x.commit) for x in (cached, listing))
                link_identical_file(source / path, target / path)
        with write_file_atomically(listing_file) as temporary_path:
            temporary_path.write_text(json.dumps(listing._asdict()))
        return listing

    def _fetch_listing(self, cached: _HubListing | None) -> _HubListing:
        from huggingface_hub import HfApi, RepoFile

        api = HfApi()
        commit = str(api.dataset_info(self.repository, revision=self.revision).sha)
        if cached and cached.commit == commit:
            return cached
        entries = api.list_repo_tree(
            self.repository, repo_type="dataset", revision=commit, recursive=True
        )
        files = {
            file.path: (
                file.size,
                file.lfs.sha256 if file.lfs else None,
                compute_digest(file.blob_id),
            )
            for file in entries
            if isinstance(file, RepoFile)
        }
        return _HubListing(commit, files)


def locate_hub_address(address: str, cache: Path) -> tuple[DatasetLocation, str]:
    """Locates `hf://datasets/OWNER/NAME[@REVISION][/PATH]`. Also returns PATH, maybe a pattern."""
    from huggingface_hub import errors, snapshot_download

    segments = address.removeprefix("hf://").removeprefix("datasets/").strip("/").split("/")
    repository, _, prefix = "/".join(segments[:2]).partition("@")
    # A revision may contain slashes, so it is extended by one segment until the hub knows it.
    max_count = min(len(segments) - 2, MAX_REVISION_SEGMENTS - 1) if prefix else 0
    failures = []
    for count in range(min(2 if prefix == "refs" else 0, max_count), max_count + 1):
        revision = unquote("/".join([prefix, *segments[2 : 2 + count]])) or None
        path = "/".join(segments[2 + count :])
        part = HubFiles(repository, (path or "*",), revision, follows_revision=True)
        try:
            return part.locate("", cache), path
        except DownloadError as error:
            failures.append(error)
            if isinstance(error.__cause__, errors.RevisionNotFoundError):
                continue
        # With no connection, `hf download` may have left a copy in the hub's own cache.
        with suppress(OSError, ValueError):
            snapshot = snapshot_download(
                repository,
                repo_type="dataset",
                revision=revision,
                allow_patterns=[path, f"{path}/*"] if path else None,
                local_files_only=True,
            )
            paths = (
                "/".join((*parents, n)) for parents, names in walk(Path(snapshot)) for n in names
            )
            if files := frozenset(filter(part.includes, paths)):
                logger.info(f"The hub does not answer, so the cached {repository} is used.")
                return DatasetLocation(Path(snapshot), files), path
    raise InputError(f"{address}: {failures[0]}")


def fetch_missing(name: str, located: Sequence[DatasetLocation], cache: Path, yes: bool) -> None:
    """Logs the total size, asks for confirmation if it is large or unknown, and downloads."""
    if not (missing := [file for location in located for file in location.missing]):
        return
    total = sum(file.size or 0 for file in missing)
    is_unknown = any(file.size is None for file in missing)
    size = "unknown size" if is_unknown else format_bytes(total)
    files = "1 file" if len(missing) == 1 else f"{len(missing):,} files"
    plan = f"{name} needs a download of {size} ({files}), into {cache / 'downloads'}."
    cache.mkdir(parents=True, exist_ok=True)
    if total > (free := shutil.disk_usage(cache).free):
        plan += f" Only {format_bytes(free)} are free there; --cache sets another directory."
    if yes or not (is_unknown or total > MAX_UNCONFIRMED_BYTES):
        logger.info(plan)
    elif not _has_terminal():
        raise InputError(f"{plan} Pass --yes to start it.")
    else:
        print(
            escape_control_characters(plan), "Start it? [y/N] ", end="", file=sys.stderr, flush=True
        )
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise InputError(f"{name} was not downloaded.")
    small_files = [f for f in missing if f.size is not None and f.size < MAX_PARALLEL_FILE_BYTES]
    with (
        track_progress("Downloading", len(small_files), "files") as advance,
        ThreadPoolExecutor(THREAD_COUNT) as executor,
    ):
        # After an error, `map` cancels the calls that have not started.
        for _ in executor.map(lambda file: file.fetch(quiet=True), small_files):
            advance(1)
    for file in missing:
        if file.size is None or file.size >= MAX_PARALLEL_FILE_BYTES:
            file.fetch(quiet=False)


def _has_terminal() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()
