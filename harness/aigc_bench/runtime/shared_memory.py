"""Sends a value's arrays to another process in anonymous shared memory, with no copy on receipt.

A memfd is not limited by the size of /dev/shm, which containers keep small.
"""

import ctypes
import mmap
import pickle
from collections.abc import Sequence
from multiprocessing.reduction import DupFd
from typing import Any

MIN_SHARED_BYTES = 2**18
"""Below this, a pipe costs less than passing a file descriptor."""
ALIGNMENT_BYTES = 64
MFD_CLOEXEC = 1


class SharedValue:
    """Unpickles as the value itself. Its arrays are then copy-on-write views of the memory."""

    def __init__(self, value: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        data = pickle.dumps(value, 5, buffer_callback=buffers.append)
        views, spans, offset = [buffer.raw() for buffer in buffers], [], 0
        for view in views:
            spans.append(slice(offset, offset + len(view)))
            offset += len(view) + -len(view) % ALIGNMENT_BYTES
        self._reduced: tuple[Any, ...]
        if offset >= MIN_SHARED_BYTES and (descriptor := _write_memory(views, spans, offset)):
            self._reduced = _load_shared, (data, descriptor, spans)
        else:
            self._reduced = _load_inline, (data, list(map(bytearray, views)))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def _write_memory(views: Sequence[memoryview], spans: Sequence[slice], size: int) -> Any:
    """None if a limit, such as `ulimit -f`, does not allow such a file."""
    # Through libc, since standalone builds of Python lack `os.memfd_create`.
    if (descriptor := ctypes.CDLL(None).memfd_create(b"aigc-bench", MFD_CLOEXEC)) < 0:
        return None
    with open(descriptor, "wb") as file:
        try:
            file.truncate(size)
        except OSError:
            return None
        for view, span in zip(views, spans, strict=True):
            file.seek(span.start)
            file.write(view)
        return DupFd(file.fileno())


def _load_shared(data: bytes, descriptor: Any, spans: Sequence[slice]) -> Any:
    with open(descriptor.detach(), "rb") as file:
        memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    return pickle.loads(data, buffers=[memory[span] for span in spans])


def _load_inline(data: bytes, buffers: Sequence[bytearray]) -> Any:
    return pickle.loads(data, buffers=buffers)
