"""Reads checkpoints in their common layouts, without executing pickled code."""

import io
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import torch
from safetensors.torch import load_file
from torch import nn

from aigc_bench.sdk import PluginError
from aigc_bench_detectors.models.old_checkpoints import is_old_checkpoint, read_old_checkpoint

Tensors = dict[str, torch.Tensor]
CONTAINERS = ("model", "state_dict", "model_state_dict", "net")
MAX_EXPANSION_RATIO = 100
_TRAINING_ONLY_KEY = re.compile(r"(^|\.)\w*(loss|criterion|metric)\w*\.")


class _IgnoredArray:
    """Replaces a NumPy value that was saved beside the weights."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _IgnoredObject:
    """Replaces a trainer's settings, a path, or any other object beside the weights."""

    def __new__(cls, *arguments: object) -> Any:
        # torch's weights-only unpickler sets both items and attributes only on this type.
        return OrderedDict()


def read_checkpoint(path: Path, member: str | None = None) -> Tensors:
    return extract_state_dict(read_saved(path, member), path)


def read_saved(path: Path, member: str | None = None) -> Any:
    """Returns the file's contents. Objects other than tensors and plain values are empty.

    `member` is the name of a torch file, in any directory of the zip archive at `path`.
    """
    try:
        with path.open("rb") as file:
            if member:
                return _unpickle(_read_named_member(file, path, member))
            # A safetensors file starts with 8 bytes of length, and then JSON.
            is_safetensors = file.read(9)[8:] == b"{"
            return load_file(path) if is_safetensors else _unpickle(file)
    except pickle.UnpicklingError:
        raise PluginError(
            f"{path} is not a file of plain tensors, and loading it could run code. "
            "Save its weights as safetensors or, if it was downloaded, delete it and try again."
        ) from None
    except (MemoryError, PluginError):
        raise
    except Exception as error:
        raise PluginError(
            f"{path} is damaged, or is not a checkpoint ({_format_briefly(error)}). Replace it."
        ) from None


def _read_named_member(file: IO[bytes], path: Path, name: str) -> IO[bytes]:
    with zipfile.ZipFile(file) as archive:
        members = [info for info in archive.infolist() if Path(info.filename).name == name]
        if len(members) != 1:
            raise PluginError(
                f"{path} must be a zip archive with one file named {name}, and has "
                f"{len(members)}. Use the authors' archive, or zip your files under their names."
            )
        return _read_member(archive, members[0])


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if member.file_size > MAX_EXPANSION_RATIO * member.compress_size:
        raise ValueError(f"it expands over {MAX_EXPANSION_RATIO} times")
    return io.BytesIO(archive.read(member))


def _unpickle(file: IO[bytes]) -> Any:
    if not is_old_checkpoint(file):
        with zipfile.ZipFile(file) as archive:
            # torch's own format is an archive too, but of several files.
            if len(members := archive.infolist()) == 1:
                file = _read_member(archive, members[0])
    if is_old_checkpoint(file):
        return read_old_checkpoint(file)
    global_names = torch.serialization.get_unsafe_globals_in_checkpoint(file)
    file.seek(0)
    stubs: list[Any] = [
        (_IgnoredArray if name.startswith("numpy") else _IgnoredObject, name)
        for name in global_names
    ]
    with torch.serialization.safe_globals(stubs):
        return torch.load(file, "cpu", weights_only=True)


def extract_state_dict(saved: Any, origin: Path) -> Tensors:
    """Returns the tensors at the top level, or under one of `CONTAINERS`."""
    saved = saved if isinstance(saved, Mapping) else {}
    containers = [key for key in CONTAINERS if isinstance(saved.get(key), Mapping) and saved[key]]
    if len(containers) > 1:
        raise PluginError(
            f"{origin} holds both '{containers[0]}' and '{containers[1]}'. Save only one."
        )
    if containers:
        return extract_state_dict(saved[containers[0]], origin)
    tensors = {
        str(name): value
        for name, value in saved.items()
        if isinstance(value, torch.Tensor) and not _TRAINING_ONLY_KEY.search(str(name))
    }
    if not tensors:
        raise PluginError(
            f"{origin} holds no weights, at its top or under {', '.join(CONTAINERS)}. "
            "Save the network's state_dict()."
        )
    return tensors


def strip_key_prefix(state: Mapping[str, torch.Tensor], expected: str) -> Tensors:
    """Removes a common key prefix, such as `module.`, if that gives the `expected` key."""
    for name in state:
        prefix = name.removesuffix(expected)
        if name.endswith(f".{expected}") and all(other.startswith(prefix) for other in state):
            return {other.removeprefix(prefix): value for other, value in state.items()}
    return dict(state)


def load_strictly(network: nn.Module, state: Mapping[str, torch.Tensor], origin: Path) -> None:
    """A network on the `meta` device is assigned the tensors, which skips random initialisation."""
    first_name, first = next(iter(network.state_dict().items()))
    state = {
        name: value.float() if value.is_floating_point() else value
        for name, value in strip_key_prefix(state, first_name).items()
    }
    try:
        network.load_state_dict(state, assign=first.is_meta)
    except RuntimeError as error:
        raise PluginError(
            f"{origin} does not fit this network ({_format_briefly(error)}). Check the settings."
        ) from None


def _format_briefly(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
