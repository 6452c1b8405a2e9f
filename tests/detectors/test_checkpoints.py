"""Checkpoint layouts, and the rejection of pickled code."""

import argparse
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from aigc_bench.sdk import PluginError
from aigc_bench_detectors.models.checkpoints import load_strictly, read_checkpoint

FILE = Path("w.pth")
STATE = {"0.weight": torch.tensor([[1.0, 2.0]]), "0.bias": torch.tensor([3.0])}


class AttributeDict(dict):
    """As Lightning's class for `hyper_parameters`."""


class CodePayload:
    def __reduce__(self):
        return exec, ("open('executed', 'w')",)


def add_prefix(prefix):
    return {prefix + name: value for name, value in STATE.items()}


def compute_loaded_output():
    network = torch.nn.Sequential(torch.nn.Linear(2, 1))
    load_strictly(network, read_checkpoint(FILE), FILE)
    return network(torch.ones(2)).item()


@pytest.mark.parametrize(
    "saved",
    [
        STATE,
        {name: value.half() for name, value in STATE.items()},
        {"state_dict": add_prefix("module._orig_mod.")},
        {"model": "resnet", "model_state_dict": STATE},
        {"model": STATE, "args": argparse.Namespace(out=Path("a")), "best": np.float64(0.9)},
        {
            "state_dict": add_prefix("net.") | {"loss_fn.pos_weight": torch.ones(1)},
            "hyper_parameters": AttributeDict(lr=0.1, means=np.ones(3)),
        },
        {"model": STATE, "extra": CodePayload()},
    ],
)
@pytest.mark.parametrize("is_zip", [True, False])
def test_the_common_layouts_are_read_and_no_code_runs(saved, is_zip):
    torch.save(saved, FILE, _use_new_zipfile_serialization=is_zip)
    assert compute_loaded_output() == 6 and not os.path.exists("executed")


def test_the_format_is_detected_from_the_content():
    save_file(STATE, FILE)
    assert compute_loaded_output() == 6
    saved = {"model": STATE, "args": argparse.Namespace(lr=1)}
    torch.save(saved, FILE, _use_new_zipfile_serialization=False)
    assert compute_loaded_output() == 6
    content = FILE.read_bytes()
    with zipfile.ZipFile(FILE, "w") as archive:
        archive.writestr("inner.pth", content)
    assert compute_loaded_output() == 6


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ({"model": STATE, "state_dict": STATE}, "both 'model' and 'state_dict'"),
        (add_prefix("net.") | add_prefix("ema."), "does not fit"),
        (STATE | {"scale": torch.ones(1)}, "does not fit"),
        (torch.nn.Linear(2, 1), "state_dict"),
        ([1, 2], "holds no weights"),
    ],
)
def test_ambiguous_contents_are_rejected(saved, message):
    torch.save(saved, FILE)
    with pytest.raises(PluginError, match=message):
        compute_loaded_output()


def test_a_call_that_cannot_be_ignored_is_refused_and_not_run():
    torch.save(STATE, "whole.pth")
    # Pickle's INST instruction calls a function without the GLOBAL that torch's scan looks for.
    call = b"(Vopen('executed', 'w')\nibuiltins\nexec\n."
    with zipfile.ZipFile("whole.pth") as whole, zipfile.ZipFile(FILE, "w") as changed:
        for name in whole.namelist():
            changed.writestr(name, call if name.endswith("data.pkl") else whole.read(name))
    with pytest.raises(PluginError, match="loading it could run code"):
        compute_loaded_output()
    assert not os.path.exists("executed")


def test_an_old_file_keeps_types_shared_storage_and_strides():
    whole = torch.arange(24.0).view(4, 6)
    state = {"a": whole.T, "b": whole[1:, 2::2], "c": torch.nn.Parameter(whole.half())}
    state |= {"count": torch.tensor(7), "mask": whole > 9, "none": torch.empty(0, 3)}
    torch.save(state, FILE, _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_checkpoint(FILE), state, rtol=0, atol=0)


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("length", [0, 200, -1, -13])
def test_a_truncated_file_is_named(length, is_zip):
    torch.save(STATE, FILE, _use_new_zipfile_serialization=is_zip)
    FILE.write_bytes(FILE.read_bytes()[:length])
    with pytest.raises(PluginError, match=r"w\.pth is damaged"):
        compute_loaded_output()


@pytest.mark.parametrize(
    "opcode",
    [b"r\xff\xff\xff\x7f", b"\x96" + (2**50).to_bytes(8, "little")],
    ids=["memo", "length"],
)
def test_a_corrupt_size_in_an_old_file_is_rejected_before_allocation(opcode):
    torch.save(STATE, FILE, _use_new_zipfile_serialization=False)
    FILE.write_bytes(FILE.read_bytes().replace(b"q\x00", opcode, 1))
    with pytest.raises(PluginError, match=r"w\.pth is damaged"):
        read_checkpoint(FILE)


def test_a_zip_bomb_is_rejected():
    with zipfile.ZipFile(FILE, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner.pth", bytes(10**6))
    with pytest.raises(PluginError, match="expands over 100 times"):
        read_checkpoint(FILE)


def test_a_named_member_is_read_from_any_directory_of_an_archive():
    with zipfile.ZipFile(FILE, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("a/head.pth", "a/twice.pth", "b/twice.pth"):
            with archive.open(name, "w") as member:
                torch.save({"model": STATE, "extra": CodePayload()}, member)
        archive.writestr("__MACOSX/a/._head.pth", b"resource fork")
        archive.writestr("bomb.pth", bytes(10**6))
    assert read_checkpoint(FILE, "head.pth")["0.bias"] == 3 and not os.path.exists("executed")
    messages = {"twice.pth": "has 2", "missing.pth": "has 0", "bomb.pth": "expands over 100 times"}
    for name, message in messages.items():
        with pytest.raises(PluginError, match=rf"w\.pth .*{message}"):
            read_checkpoint(FILE, name)
