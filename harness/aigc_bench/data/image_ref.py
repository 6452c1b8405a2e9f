"""Locates an image's bytes: in its own file, or inside an archive or a Parquet file."""

import hashlib
import os
import shutil
import uuid
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from PIL import Image

from aigc_bench.data.columns import factorize
from aigc_bench.data.decode import UnreadableImageError, decode
from aigc_bench.io.cache_directory import create_file_lock
from aigc_bench.io.errors import is_disk_full
from aigc_bench.io.hashing import compute_digest
from aigc_bench.runtime.workers import FILES_PER_TASK

MAX_IMAGE_BYTES = 2**31
PARQUET_BATCH_BYTES = 2**27


@dataclass(frozen=True)
class ImageRef:
    file: str
    member: str = ""
    """`zip:NAME`, `bytes:OFFSET:SIZE`, `rgb:OFFSET:HEIGHT:WIDTH` or `parquet:GROUP:ROW:COLUMN`."""
    sha256: str = ""
    """The digest that the bytes had when the dataset was scanned."""
    copy: "_RowGroupCopy | None" = field(default=None, compare=False, repr=False)

    def read(self) -> bytes:
        try:
            return self._read()
        except UnreadableImageError:
            raise
        except Exception as error:
            if is_disk_full(error):
                raise
            raise UnreadableImageError(getattr(error, "strerror", None) or str(error)) from None

    def decode(self) -> Image.Image:
        data = self.read()
        if self.sha256 and hashlib.sha256(data).hexdigest() != self.sha256:
            raise UnreadableImageError("the file changed during the run")
        return decode(data)

    def _read(self) -> bytes:
        kind, _, address = self.member.partition(":")
        status = os.stat(self.file)
        # Open files are cached per process, since forked workers would share a file position.
        version = (os.getpid(), status.st_ctime_ns, status.st_size)
        if not kind:
            return self._read_range(0, status.st_size)
        if kind == "bytes":
            return self._read_range(*map(int, address.split(":")))
        if kind == "rgb":
            offset, height, width = map(int, address.split(":"))
            return b"P6 %d %d 255\n" % (width, height) + self._read_range(
                offset, height * width * 3
            )
        if kind == "zip":
            archive = _open_zip(self.file, version)
            _check_size(archive.getinfo(address).file_size)
            return archive.read(address)
        if kind == "parquet":
            group, row, column = address.split(":", 2)

            def read_row(row: int) -> bytes:
                return _open_row_group(self.file, int(group), column, version).read(row)

            return self.copy.read(int(row), read_row) if self.copy else read_row(int(row))
        raise UnreadableImageError(f"unknown kind of member '{kind}'")

    def _read_range(self, offset: int, size: int) -> bytes:
        _check_size(size)
        if not size:  # Opening a FIFO would block.
            return b""
        with open(self.file, "rb") as file:
            file.seek(offset)
            return file.read(size)


def decode_file(path: str | Path) -> tuple[Image.Image, str]:
    """Returns an unscanned file's pixels, and the SHA-256 that seeds its random draws."""
    data = ImageRef(str(path)).read()
    return decode(data), hashlib.sha256(data).hexdigest()


def _check_size(size: int) -> None:
    if size >= MAX_IMAGE_BYTES:
        raise UnreadableImageError("the file is over 2 GB; shrink it")


@lru_cache(maxsize=256)
def _open_zip(file: str, version: object) -> zipfile.ZipFile:
    return zipfile.ZipFile(file)


class _RowGroupReader:
    """Reads a column of a Parquet row group forwards, holding one batch at a time."""

    def __init__(self, file: str, group: int, column: str) -> None:
        self._file = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        self._group, self._column = group, column
        self._rewind()

    def _rewind(self) -> None:
        metadata = self._file.metadata.row_group(self._group)
        rows = max(
            1,
            metadata.num_rows
            * PARQUET_BATCH_BYTES
            // max(PARQUET_BATCH_BYTES, metadata.total_byte_size),
        )
        self._batches = self._file.iter_batches(rows, [self._group], [self._column], False)
        self._batch, self._start = pa.nulls(0), 0

    def read(self, row: int) -> bytes:
        if row < self._start:
            self._rewind()
        while row >= self._start + len(self._batch):
            # Release the previous batch first, so that two are never in memory.
            self._batch, self._start = pa.nulls(0), self._start + len(self._batch)
            self._batch = next(self._batches)[self._column]
        value = self._batch[row - self._start].as_py()
        return (value["bytes"] if isinstance(value, dict) else value) or b""


@lru_cache(maxsize=1)
def _open_row_group(file: str, group: int, column: str, version: object) -> _RowGroupReader:
    return _RowGroupReader(file, group, column)


def _parse_row_group(file: str, member: str) -> tuple[str, int, str] | None:
    if not member.startswith("parquet:"):
        return None
    _, group, _, column = member.split(":", 3)
    return file, int(group), column


def get_row_group_indices(images: pa.Table) -> NDArray[np.int64]:
    """Numbers each image's Parquet row group from 1. An image outside Parquet gets 0."""
    group = pc.extract_regex(images["member"], r"^parquet:(?P<group>\d+):")
    keys = pc.binary_join_element_wise(images["file"], pc.struct_field(group, "group"), " ")
    return np.where(np.asarray(group.is_valid()), factorize(keys.fill_null(""))[0] + 1, 0)


def split_into_read_batches(refs: Sequence[ImageRef]) -> list[list[ImageRef]]:
    """Batches images in order, so that one worker reads each row group."""
    batches = []
    for group, members in groupby(refs, lambda ref: _parse_row_group(ref.file, ref.member)):
        group_refs = list(members)
        size = len(group_refs) if group else FILES_PER_TASK
        batches += [group_refs[start : start + size] for start in range(0, len(group_refs), size)]
    return batches


@dataclass(frozen=True)
class _RowGroupCopy:
    """Some images of a row group as files, written by the first process that needs one of them."""

    directory: Path
    rows: Sequence[int]
    read_once: bool
    """Whether a file may be deleted once it is read."""

    def read(self, row: int, read_row: Callable[[int], bytes]) -> bytes:
        marker, file = self.directory / "done", self.directory / str(row)
        if not marker.exists():
            with create_file_lock(self.directory / "lock"):
                if not marker.exists():
                    for index in self.rows:
                        (self.directory / str(index)).write_bytes(read_row(index))
                    marker.touch()
                    _open_row_group.cache_clear()
        if not file.exists():
            return read_row(row)
        data = file.read_bytes()
        if self.read_once:
            file.unlink()
        return data


@dataclass(frozen=True)
class RowGroupCopies:
    """Lets any worker read images from Parquet in any order, with one read of each row group."""

    directory: Path | None = None
    rows: Mapping[tuple[str, int, str], Sequence[int]] = field(default_factory=dict)
    """The required rows of each row group."""

    def build_refs(self, images: pa.Table, read_once: bool = False) -> list[ImageRef]:
        copies = {
            group: _RowGroupCopy(self.directory / compute_digest(group), rows, read_once)
            for group, rows in self.rows.items()
            if self.directory
        }
        columns = (images[name].to_pylist() for name in ("file", "member", "sha256"))
        return [
            ImageRef(file, member, sha256, (g := _parse_row_group(file, member)) and copies.get(g))
            for file, member, sha256 in zip(*columns, strict=True)
        ]


@contextmanager
def open_row_group_copies(images: pa.Table, cache: Path) -> Iterator[RowGroupCopies]:
    """The copies are stored in the cache, and deleted on exit."""
    rows = defaultdict(list)
    in_parquet = images.filter(pc.starts_with(images["member"], "parquet:"))
    for file, member in zip(*(in_parquet[n].to_pylist() for n in ("file", "member")), strict=True):
        if group := _parse_row_group(file, member):
            rows[group].append(int(member.split(":")[2]))
    directory = cache / "unpacked" / compute_digest(uuid.uuid4().hex)
    try:
        yield RowGroupCopies(directory, {group: sorted(rows[group]) for group in rows})
    finally:
        shutil.rmtree(directory, ignore_errors=True)
