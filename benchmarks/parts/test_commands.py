"""Whole processes, with an empty cache and a detector that costs nothing."""

import itertools
import os
import shlex
from pathlib import Path

import pytest

import aigc_bench
import aigc_bench.sdk
from aigc_bench.cli import COMMANDS
from aigc_bench.plugins.registry import load_plugin_commands
from inputs import write_photos, write_suite
from measuring import measure

PLUGIN = Path(__file__).parents[1] / "trivial_plugin.py"
ARGUMENTS = {
    "run": "suite.yaml --plugin {plugin} --cache {new}",
    "check": "suite.yaml --plugin {plugin} --cache {new}",
    "report": "run",
    "compare": "run run",
    "merge": "run other --out {new}",
    "errors": "run",
    "weights download": "suite.yaml --plugin {plugin}",
    "weights verify": "ferretnet --set ferretnet.variant=s",
    "train": "suite.yaml --detector trivial --out {new} --plugin {plugin} --cache {new}c",
    "detect": "data --model model --plugin {plugin} --cache {new}",
    "explain": "data/fake/adm --out {new} --set rigid.backbone=./tiny",
    "landscape": "--data data --limit {limit} --out {new} --backbone tiny",
    "list": "",
    "export": "suite.yaml --out {new}",
    "preview": "suite.yaml data/real/0.jpg --out {new}.png",
    "cache info": "",
    "cache prune": "",
    "plugin new": "{new}",
    "plugin test": "trivial --plugin {plugin}",
    "data index": "data --out {new}.csv --cache {new}",
    "data audit": "data --cache {new}",
    "data synth": "data/fake/adm --out {new} --autoencoder ./vae --size 32",
}


@pytest.fixture(scope="module", params=[16, 256])
def data(request, tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("data"), request.param, (500, 375), "jpg")


@pytest.mark.parametrize("name", [*COMMANDS, *load_plugin_commands()])
def test_command(benchmark, data, tiny_backbone, tiny_autoencoder, name):
    count = len(aigc_bench.sdk.list_image_files(data))
    benchmark.group = f"commands, {count} images"
    Path("data").symlink_to(data)
    # `errors` needs a threshold, and so real validation images.
    splits = "{train: 0, val: 0.25, test: 0.75}" if name == "errors" else "null"
    write_suite(Path(), "detectors: trivial", splits)
    if name == "weights verify" and not os.environ.get("AIGC_BENCH_WEIGHTS"):
        pytest.skip("set AIGC_BENCH_WEIGHTS to a directory that holds FerretNet-S")
    tiny_backbone(), tiny_autoencoder()
    if name in ("report", "compare", "merge", "errors", "cache info", "cache prune"):
        aigc_bench.run("suite.yaml", out="run", plugins=[PLUGIN])
    if name == "merge":
        aigc_bench.run("suite.yaml", out="other", detectors={"b": "trivial"}, plugins=[PLUGIN])
    if name == "detect":
        aigc_bench.train("suite.yaml", detector="trivial", out="model", plugins=[PLUGIN])
    indices, placeholders = (
        itertools.count(),
        {"plugin": shlex.quote(str(PLUGIN)), "limit": count // 8},
    )

    def run_command():
        words = ARGUMENTS[name].format(new=f"new{next(indices)}", **placeholders)
        return measure("-m", "aigc_bench", *name.split(), *shlex.split(words))

    _, peak = benchmark.pedantic(run_command)
    assert peak > 0
