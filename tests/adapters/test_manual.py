"""Runs the manual's examples and the templates of `plugin new` unchanged."""

import re
import runpy
import shlex
import venv
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torchvision import transforms

import aigc_bench
from support import ROOT, SAMPLER, write_text

VENDOR_URL = "https://vendor.example"


def read_examples(page, heading):
    """The code blocks between this heading and the next."""
    text = (ROOT / "docs" / page).read_text().split(f"# {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", text, re.S)


def redirect_to_loopback(code, vendor):
    assert VENDOR_URL in code
    return code.replace(VENDOR_URL, f"http://127.0.0.1:{vendor.server_port}")


@pytest.fixture
def run_commands(cli):
    def run_lines(text, last_status=0):
        results = [cli(*shlex.split(line)[1:]) for line in text.splitlines()]
        assert [status for status, _, _ in results] == [0] * len(results[1:]) + [last_status], (
            results
        )
        return [" ".join(out.split()) for _, out, _ in results]

    return run_lines


@pytest.fixture
def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 1))


def get_ranked_detectors(directory="runs/robustness-001"):
    return {row["detector"] for row in aigc_bench.open_run(directory).standings if row["rank"]}


def test_the_notebook_example(network):
    (code,) = read_examples("adapters.md", "Benchmark your own model")
    exec(code, notebook := {"model": network, "transform": transforms.ToTensor()})
    assert get_ranked_detectors() == {"mine"}
    assert re.search(r"^\|.* mine", notebook["run"]._repr_markdown_(), re.M)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_onnx_example_and_template(network, run_commands):
    directory = aigc_bench.new_plugin("mine", kind="onnx")
    torch.onnx.export(
        network, (torch.zeros(1, 3, 224, 224),), directory / "model.onnx", dynamo=False
    )
    write_text(directory / "manual.yaml", *read_examples("adapters.md", "An ONNX file"))
    for suite in ("manual", "suite"):
        run_commands(
            f"aigc-bench run mine/{suite}.yaml --detector mine --condition clean --out {suite}"
        )
        assert get_ranked_detectors(suite) == {"mine"}


def test_the_example_of_another_environment(run_commands):
    serve, plugin, commands = read_examples("adapters.md", "A model in another environment")
    venv.create("research/.venv", symlinks=True)
    write_text(Path("research/model.py"), "from os.path import getsize as predict")
    write_text(Path("research/serve.py"), serve)
    write_text(Path("old_model.py"), plugin)
    run_commands(commands)
    assert get_ranked_detectors() == {"old-model"}


def test_the_api_example(run_commands, vendor):
    plugin, commands = read_examples("adapters.md", "An HTTP API")
    write_text(Path("vendor.py"), redirect_to_loopback(plugin, vendor))
    check_output, _ = run_commands(commands)
    assert (
        f"vendor would make {len(vendor.arrivals)} calls" in check_output
        and get_ranked_detectors() == {"vendor"}
    )


def test_the_trainable_example(run_commands):
    plugin, commands = read_examples("plugins.md", "A trainable detector")
    write_text(Path("nearest_mean.py"), plugin)
    run_commands(commands, last_status=1)
    means = np.load("my-model/means.npy")
    assert get_ranked_detectors() == {"nearest-mean"} and means.sum(axis=1) == pytest.approx([3, 3])
    row = aigc_bench.open_run("runs/robustness-001").scores.to_pylist()[0]
    (detection,) = aigc_bench.detect(
        [SAMPLER / row["path"]], model="my-model", plugins=["nearest_mean.py"]
    )
    assert detection.score == pytest.approx(row["score"])


@pytest.mark.parametrize("kind", ["trainable", "command", "api"])
def test_a_template_keeps_the_contract(kind, run_commands, vendor, monkeypatch):
    run_commands(f"aigc-bench plugin new my-{kind} --kind {kind}")
    plugin = Path(f"my-{kind}/my_{kind}.py")
    options = f"--plugin {plugin}"
    run_commands(f"aigc-bench check my-{kind}/suite.yaml {options}")
    if kind == "api":
        monkeypatch.setenv("MY_API_API_KEY", vendor.environment["VENDOR_KEY"])
        write_text(
            plugin,
            redirect_to_loopback(plugin.read_text(), vendor).replace("ai_generated", "score"),
        )
        options += " --set requests_per_second=1000"
    (out,) = run_commands(f"aigc-bench plugin test my-{kind} {options}")
    assert "ok mixed sizes" in out


def test_the_template_of_a_module():
    script = runpy.run_path(aigc_bench.new_plugin("mine", kind="module") / "mine.py")
    assert get_ranked_detectors(script["run"].folder) == {"mine"}
