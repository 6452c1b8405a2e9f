import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import torch

from aigc_bench import Detector, assert_contract, check_contract
from aigc_bench.plugins.registry import load_registry
from aigc_bench_detectors.published.detectors import PUBLISHED
from support import PLUGINS, ROOT, build_with_example_settings, write_text
from tiny_onnx import linear_model

REGISTRY = load_registry()


# tests/attacks/test_runs.py tests the autoencoder, which is slow on a large image.
@pytest.mark.parametrize("name", sorted(REGISTRY.degradations.keys() - {"autoencoder"}))
def test_built_in_degradations(name):
    cls, attacks = REGISTRY.degradations[name], {"pgd": {"steps": 1}, "square": {"queries": 4}}
    assert_contract(
        cls(epsilon=2, **attacks[name]) if name in attacks else build_with_example_settings(cls)
    )


# tests/detectors/test_published.py checks the published detectors, with seeded weights.
@pytest.mark.parametrize("name", sorted(REGISTRY.detectors.keys() - PUBLISHED))
def test_built_in_detectors(name, request):
    def build_fixture(name, **options):
        return str(request.getfixturevalue(name)(**options))

    def get_backbone_settings():
        return {"backbone": build_fixture("tiny_backbone")}

    def get_autoencoder_settings():
        return {"autoencoders": build_fixture("tiny_autoencoder"), "crop": 16}

    short_training = {"architecture": "resnet18", "epochs": 1, "batch_size": 4}
    score_csv = "name,score\n" + "".join(f"{n},{n}\n" for n in range(40))
    settings = {
        **dict.fromkeys(("rigid", "minder", "warpad", "linear-probe"), get_backbone_settings),
        **dict.fromkeys(("aeroblade", "hfi"), get_autoencoder_settings),
        "classifier": lambda: {"source": build_fixture("tiny_backbone", labels=["real", "fake"])},
        "dire": lambda: {
            "pipeline": str(request.getfixturevalue("tiny_pipeline")),
            "size": 16,
            "steps": 2,
            **short_training,
        },
        "dual-tower": lambda: {
            "towers": build_fixture("tiny_backbone"),
            "depth": 1,
            "epochs": 1,
            "batch_size": 4,
        },
        "ensemble": lambda: {"rows": ["a", "b"]},
        "metadata-only": dict,
        "onnx": lambda: {"file": linear_model(), "size": 16, "normalisation": "unit"},
        "resnet-checkpoint": lambda: short_training,
        "scores": lambda: {"file": write_text(Path("s.csv"), score_csv)},
    }
    assert_contract(REGISTRY.detectors[name](**settings[name]()))


def compute_means(batch):
    return torch.tensor([image.float().mean() for image in batch.images])


@pytest.mark.parametrize(
    ("score", "failed_check"),
    [
        (lambda batch: compute_means(batch)[:-1], "one finite score per image"),
        (lambda batch: compute_means(batch) + 100 * torch.rand(len(batch)), "repeatable"),
        (
            lambda batch: compute_means(batch) - compute_means(batch).mean(),
            "independent of batch and order",
        ),
        (lambda batch: [float(image[0, 20, 20]) for image in batch.images], "tiny images"),
        (lambda batch: torch.stack(batch.images).float().mean((1, 2, 3)), "mixed sizes"),
        (
            lambda batch: [image.add_(1).sum() for image in batch.images],
            "leaves its input unchanged",
        ),
    ],
)
def test_each_contract_violation_is_detected(score, failed_check):
    class Faulty(Detector):
        def score(self, batch):
            return score(batch)

    assert next(f for f in check_contract(Faulty()) if f.outcome == "miss").check == failed_check


def test_a_failure_exits_1_and_the_direction_is_only_a_hint(cli):
    status, out, _ = cli("plugin", "test", "scribble", "--plugin", PLUGINS)
    assert status == 1 and "Copy the image" in out
    flipped = write_text(
        Path("flipped.py"), PLUGINS.read_text().replace("round(-image", "round(image")
    )
    results = [cli("plugin", "test", "smooth", "--plugin", file) for file in (PLUGINS, flipped)]
    assert [status for status, _, _ in results] == [0, 0]
    assert sum("hint" in out for _, out, _ in results) == 1


@pytest.fixture
def shell(tmp_path):
    """A shell whose installs go to a temporary environment on top of this one."""
    home = tmp_path / "environment"
    venv.create(home)
    (packages,) = home.glob("lib/*/site-packages")
    write_text(
        packages / "outer.pth", f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    )
    for command, module in {"pip": "pip", "aigc-bench": "aigc_bench", "pytest": "pytest"}.items():
        write_text(
            home / "bin" / command, f'#!/bin/sh\nexec "{home}/bin/python" -m {module} "$@"'
        ).chmod(0o755)

    def call(script):
        environment = os.environ | {"PATH": f"{home}/bin:{os.environ['PATH']}"}
        process = subprocess.run(
            ["sh", "-ec", script], env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    return call


@pytest.mark.skipif(sys.platform == "win32", reason="the tutorial is for a POSIX shell")
def test_the_tutorial(shell):
    commands = re.search(r"```sh\n(.*?)\n```", (ROOT / "docs/plugins.md").read_text(), re.S)[1]
    out = shell(f"{commands} --limit 16")
    assert re.search(r"^\d=? +my-detector", out, re.M) and re.search(
        r"^\d=? +rigid-dinov2-small", out, re.M
    )
    out = shell(
        "aigc-bench plugin new my-filter --kind degradation; pip install -q -e ./my-filter;"
        "aigc-bench check my-filter/suite.yaml; pytest -q my-detector my-filter"
    )
    assert "my-filter-6" in out and "2 passed" in out
