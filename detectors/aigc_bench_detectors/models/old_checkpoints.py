"""Reads the checkpoints of torch before 1.6, which today's torch opens only by running their code.

Such a file is five pickles, and then the bytes of each storage. No name in it is ever imported:
the pickles give inert records, and tensors are built from those afterwards.
"""

import io
import pickle
import pickletools
import struct
from typing import IO, Any

import torch

MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
PICKLE_COUNT = 5
TYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _Record(dict[Any, Any]):
    """Replaces any class or function, and only records its arguments."""

    arguments: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], types: dict[str, torch.dtype]) -> None:
        super().__init__(file, encoding="latin1")
        self._types = types

    def find_class(self, module: str, name: str) -> Any:
        return type(name, (_Record,), {})

    def persistent_load(self, saved: Any) -> str:
        if saved[0] != "storage" or saved[5] is not None:
            raise ValueError("it holds a whole network, or a view of a storage")
        self._types[saved[2]] = TYPES[saved[1].__name__]
        return saved[2]


def is_old_checkpoint(file: IO[bytes]) -> bool:
    """Leaves the file at its start."""
    file.seek(0)
    start = file.read(32)
    file.seek(0)
    return MAGIC in start


def read_old_checkpoint(file: IO[bytes]) -> Any:
    types: dict[str, torch.dtype] = {}
    # A file's read(n) allocates n bytes for any corrupt n; BytesIO's is bounded by its data.
    file = io.BytesIO(file.read())
    # The unpickler allocates memory by the lengths and memo indices in its input: check them first.
    for _ in range(PICKLE_COUNT):
        for opcode, argument, position in pickletools.genops(file):
            if opcode.name.endswith("PUT") and not 0 <= (argument or 0) <= (position or 0):
                raise ValueError(f"invalid memo index {argument} at byte {position}")
    file.seek(0)
    try:
        *_, saved, keys = (_Unpickler(file, types).load() for _ in range(PICKLE_COUNT))
    except pickle.UnpicklingError as error:
        raise ValueError(error) from None
    storages = {}
    for key in keys:
        size = struct.unpack("<Q", file.read(8))[0] * types[key].itemsize
        if len(content := bytearray(file.read(size))) < size:
            raise ValueError("it is truncated")
        storages[key] = torch.frombuffer(content or bytearray(8), dtype=types[key])
    built: dict[int, Any] = {}

    def resolve(value: Any) -> Any:
        """Each record is built once, however often the file refers to it."""
        if isinstance(value, dict) and id(value) not in built:
            built[id(value)] = build(value)
        return built.get(id(value), value)

    def build(record: dict[Any, Any]) -> Any:
        match type(record).__name__, getattr(record, "arguments", ()):
            case "_rebuild_tensor" | "_rebuild_tensor_v2", (key, offset, shape, strides, *_):
                return storages[key].as_strided(shape, strides, offset)
            case "_rebuild_parameter", (tensor, *_):
                return resolve(tensor)
            case "OrderedDict", (pairs,):
                # As Python 2 wrote it.
                record = dict(pairs)
        return {name: resolve(value) for name, value in record.items()}

    return resolve(saved)
