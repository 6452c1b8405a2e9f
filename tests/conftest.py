import sys

import pytest
from hypothesis import settings

import aigc_bench
from aigc_bench.cli import main
from support import PLUGINS, make_dataset, write_text

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no CUDA GPU")


@pytest.fixture(autouse=True)
def _isolate_directory_and_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Loading a plugin file adds its directory, which no later test should find.
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("AIGC_BENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("COLUMNS", "80")
    # Tests that call timm or the hub's client directly would fail on a timeout of over 24 days.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 300)


@pytest.fixture
def without_cost_measurement(monkeypatch):
    """For a test that counts a run's forward passes."""
    monkeypatch.setattr("aigc_bench.engine.executors.local.measure_cost", lambda *_: None)


@pytest.fixture
def data(tmp_path):
    return make_dataset(tmp_path / "data")


@pytest.fixture
def run(tmp_path):
    """Runs the text of a suite on tmp_path/data, with the toy plugins."""

    def run_text(text="detectors: [smooth]", **options):
        defaults = {"data": tmp_path / "data", "plugins": [PLUGINS], "workers": 0}
        return aigc_bench.run(write_text(tmp_path / "suite.yaml", text), **defaults | options)

    return run_text


@pytest.fixture
def check(tmp_path):
    def check_text(text="", **options):
        defaults = {"data": tmp_path / "data", "plugins": [PLUGINS], "detectors": ["smooth"]}
        return aigc_bench.check(
            write_text(tmp_path / "suite.yaml", text or "seed: 0"), **defaults | options
        )

    return check_text


@pytest.fixture
def cli(capsys):
    """Returns the exit status, stdout and stderr."""

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return stopped.value.code, *capsys.readouterr()

    return call
