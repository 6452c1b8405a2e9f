"""Lists the members of zip, tar and npz files, which are then read in place."""

import gzip
import math
import os
import posixpath
import shlex
import struct
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from aigc_bench.data.image_ref import ImageRef
from aigc_bench.io.errors import InputError, is_disk_full
from aigc_bench.io.files import write_file_atomically
from aigc_bench.io.hashing import compute_digest

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".npz")
MAX_EXPANSION_RATIO = 100
MIN_EXPANSION_LIMIT_BYTES = 2**28
MAX_NPZ_IMAGES = 2_000_000
_MAX_ZIP_END_RECORD_BYTES = 2**16 + 22
_ZIP_UTF8_FLAG = 0x800
Members = Iterator[tuple[str, ImageRef]]


def list_archive(file: str, cache: Path) -> list[tuple[str, ImageRef]]:
    """Returns each member's path inside the archive, and the location of its bytes."""
    list_members = {".zip": _list_zip, ".npz": _list_npz}.get(Path(file).suffix.lower(), _list_tar)
    try:
        status = os.stat(file)
        entry = cache / "unpacked" / compute_digest(file, status.st_size, status.st_ctime_ns)
        with open(file, "rb") as stream:
            return list(list_members(stream, entry))
    except Exception as error:
        # The standard library raises a dozen types of error on damaged archives.
        if isinstance(error, InputError | PermissionError) or is_disk_full(error):
            raise
        raise InputError(f"{file} is damaged or incomplete ({error}). Download it again.") from None


def _check_expansion(file: str, compressed_bytes: int, expanded_bytes: int) -> None:
    if expanded_bytes > max(MIN_EXPANSION_LIMIT_BYTES, MAX_EXPANSION_RATIO * compressed_bytes):
        raise InputError(
            f"{file}: {compressed_bytes:,} bytes expand to {expanded_bytes:,}, which is over the "
            f"limit of {MAX_EXPANSION_RATIO} times. If you trust it, extract it yourself."
        )


def _reject_split_zip(stream: IO[bytes]) -> None:
    """Python reads only the last volume of NAME.z01 ... NAME.zip, which alone looks damaged."""
    path = Path(stream.name)
    stream.seek(max(0, path.stat().st_size - _MAX_ZIP_END_RECORD_BYTES))
    _, signature, end_record = stream.read().rpartition(b"PK\x05\x06")
    # The record starts with the index of this volume.
    is_later_volume = signature and end_record[:2] not in (b"\0\0", b"\xff\xff")
    if is_later_volume or path.with_suffix(".z01").exists():
        raise InputError(
            f"{path} is the last part of a split zip, which cannot be read in place. Keep all "
            f"its parts, and unpack it with 7-Zip: 7z x {shlex.quote(stream.name)} "
            f"{shlex.quote(f'-o{path.parent}')}\nThen run this again. If that creates no "
            f"directory called {path.stem}, first move the parts elsewhere."
        )


def _list_zip(stream: IO[bytes], verified_marker: Path) -> Members:
    _reject_split_zip(stream)
    archive, file = zipfile.ZipFile(stream), stream.name
    entries = archive.infolist()
    _check_expansion(file, os.path.getsize(file), sum(entry.file_size for entry in entries))
    if not verified_marker.exists():
        # The central directory has no checksum. `open` compares an entry with its local header.
        for entry in entries:
            if entry.flag_bits & 1:
                raise InputError(f"{file} is encrypted. Extract it with its password.")
            if b"PK\x01\x02" in entry.extra + entry.comment:
                raise ValueError(f"the entry {entry.filename} overlaps the next one")
            archive.open(entry).close()
        verified_marker.parent.mkdir(parents=True, exist_ok=True)
        verified_marker.touch()
    for entry in entries:
        name = entry.filename
        if not (entry.flag_bits & _ZIP_UTF8_FLAG or name.isascii()):
            # macOS and Info-ZIP write UTF-8 without the flag.
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        if not entry.is_dir():
            yield name.replace("\\", "/"), ImageRef(file, f"zip:{entry.filename}")


def _list_tar(stream: IO[bytes], unpacked_file: Path) -> Members:
    file = stream.name
    if not file.lower().endswith(".tar"):
        file = _unpack(stream, gzip.open(stream), unpacked_file)  # noqa: SIM115
    locations: dict[str, str] = {}
    with open(file, "rb") as tar_stream, tarfile.open(mode="r:", fileobj=tar_stream) as archive:
        for entry in archive:
            location = f"bytes:{entry.offset_data}:{entry.size}"
            if entry.isfile():
                locations[posixpath.normpath(entry.name)] = location
                yield entry.name, ImageRef(file, location)
        for entry in archive:
            if entry.islnk() or entry.issym():
                base = posixpath.dirname(entry.name) if entry.issym() else ""
                target = posixpath.normpath(posixpath.join(base, entry.linkname))
                yield entry.name, ImageRef(file, locations.get(target, "bytes:0:0"))
        # tarfile silently stops at the first invalid or zero header. In a complete archive only
        # the end marker follows, padded to a whole record.
        tar_stream.seek(archive.offset)
        tail = tar_stream.read(2 * tarfile.RECORDSIZE)
        if any(tail) or not 0 < len(tail) <= tarfile.RECORDSIZE + tarfile.BLOCKSIZE:
            raise ValueError(f"no header or end marker at byte {archive.offset:,}")


def _list_npz(stream: IO[bytes], unpacked_file: Path) -> Members:
    """Lists the first array of shape (images, height, width, 3), as guided-diffusion writes it."""
    archive, file = zipfile.ZipFile(stream), stream.name
    for entry in (entry for entry in archive.infolist() if entry.filename.endswith(".npy")):
        _check_expansion(file, os.path.getsize(file), entry.file_size)
        with archive.open(entry) as array:
            is_version_1 = npy.read_magic(array) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
            shape, is_fortran, dtype = read_header(array)
            start = array.tell()
        if len(shape) == 4 and shape[3] == 3 and dtype == np.uint8 and not is_fortran:
            break
    else:
        return
    count, height, width, _ = shape
    if count > MAX_NPZ_IMAGES:
        raise InputError(f"{file} declares {count:,} images; the limit is {MAX_NPZ_IMAGES:,}.")
    if min(shape) < 0 or start + math.prod(shape) != entry.file_size:
        raise ValueError(f"{entry.file_size:,} bytes do not match the shape {shape}")
    if entry.compress_type == zipfile.ZIP_STORED:
        # A zip's local header is 30 bytes, and ends with the lengths of two more fields.
        stream.seek(entry.header_offset + 26)
        start += entry.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4)))
    else:
        file = _unpack(stream, archive.open(entry), unpacked_file)
    for index in range(count):
        offset = start + index * height * width * 3
        yield f"{index}.ppm", ImageRef(file, f"rgb:{offset}:{height}:{width}")


def _unpack(compressed: IO[bytes], expanded: IO[bytes] | gzip.GzipFile, target: Path) -> str:
    """A compressed stream has no random access, so it is unpacked into the cache once."""
    if not target.exists():
        with write_file_atomically(target) as temporary_path, temporary_path.open("wb") as output:
            while output.write(expanded.read(2**20)):
                _check_expansion(compressed.name, compressed.tell(), output.tell())
    return str(target)
