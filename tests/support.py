"""Small datasets and suites for the tests."""

import subprocess
import sys
import time
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from PIL import Image

from aigc_bench import hookimpl
from aigc_bench.sdk import choose_runtime

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
SAMPLER = ROOT / "suites" / "sampler"
PLUGINS = Path(__file__).with_name("toy_plugins.py")
SLOW_PLUGIN = Path(__file__).with_name("slow_plugin.py")
GENERATORS = ("sd15", "sdxl", "flux", "biggan", "adm")

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")
# Emulated bf16 is up to 30 times slower, which suits only tiny networks.
NATIVE_PRECISION = choose_runtime("cpu").precision


def make_image(seed, size=(40, 32), roughness=40):
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(60, 196, (6, 6, 3), np.uint8)).resize(size)
    grain = rng.normal(0, roughness * rng.uniform(0.5, 1.5), (size[1], size[0], 3))
    return Image.fromarray((np.asarray(coarse) + grain).clip(0, 255).astype(np.uint8))


def save_image(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def make_dataset(directory, real_count=30, images_per_generator=6, generators=GENERATORS):
    """Generated images are smoother than real ones, with some overlap."""
    for number in range(real_count):
        save_image(make_image(number, roughness=30), directory / "real" / f"{number}.png")
    for index, generator in enumerate(generators):
        for number in range(images_per_generator):
            image = make_image(1000 * (index + 1) + number, roughness=18)
            save_image(image, directory / "fake" / generator / f"{number}.png")
    return directory


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def make_plugin(**detectors):
    """For `plugins=`: a module that registers these classes."""
    module = ModuleType("in_memory")
    module.aigc_bench_detectors = hookimpl(lambda: detectors)
    return [module]


def get_scores(run):
    return {
        (row["detector"], row["condition"], row["sha256"]): row["score"]
        for row in run.scores.to_pylist()
    }


def count_computed(run):
    return {row.name: row.views_computed for row in run.record.rows}


def load_sample_photos(count=4):
    return [
        Image.open(path).convert("RGB") for path in sorted(SAMPLER.rglob("*.webp"))[::13][:count]
    ]


def read_scoring_pids():
    """The process behind each view that the slow plugin has scored."""
    log = Path("scored.log")
    return list(map(int, log.read_text().split())) if log.exists() else []


def wait_until(predicate, seconds=120):
    deadline = time.monotonic() + seconds
    while not predicate():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def start_cli(*arguments, before="pass", **options):
    """The command line in a process group of its own, after the Python statement `before`."""
    code = f"from aigc_bench.cli import main; {before}; main()"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, **pipes, text=True, start_new_session=True, **options)


def build_with_example_settings(degradation):
    values = {"quality": 50, "sigma": 0.5, "factor": 0.5, "fraction": 0.8, "times": 2, "length": 5}
    values |= {"radius": 2, "size": 3, "amount": 1, "photons": 50, "share": 0.1, "block": 16}
    values |= {"long_side": 64, "degrees": 5, "strength": 0.1}
    fields = degradation.model_fields
    return degradation(**{key: values[key] for key in fields if fields[key].is_required()})
