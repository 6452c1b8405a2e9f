"""A warm cache gives the scores of an empty one, whatever has changed."""

import math
import random
import sys
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

import aigc_bench
import aigc_bench.sdk
from aigc_bench import Detector
from aigc_bench.cache.keys import CacheKeyBuilder
from aigc_bench.cache.validation import is_within_rounding, select_across_range
from aigc_bench.data.dataset import load_dataset
from aigc_bench.engine.run import start_engine
from aigc_bench.engine.runner import DetectorRunner
from aigc_bench.runtime import hardware
from aigc_bench.suite.load import load_suite
from support import PLUGINS, count_computed, get_scores, make_dataset, make_plugin, write_text

PLUGIN = """
import os, sys, importlib
from pathlib import Path
import numpy as np
from aigc_bench import Degradation, Detector, hookimpl

HERE = Path(__file__).parent
CODE = %s
NOTEBOOK = sys.modules["notebook"]

class Hidden(Detector):
    gain: float
    named: Path

    def setup(self, runtime):
        sys.modules.pop("repository", None)
        self.inputs = [
            self.gain, CODE, NOTEBOOK.VALUE, float(os.environ["HIDDEN"]),
            float(self.named.read_text()), float((HERE / "best.pt").read_text()),
            importlib.import_module("repo" + "sitory").VALUE,
        ]

    def score(self, batch):
        return [np.prod(self.inputs) * image.double().std().item() for image in batch.images]

class Learns(Hidden):
    def fit(self, data):
        self.level = np.prod(self.inputs) * np.mean([np.std(each.image()) for each in data.train])
        print(file=open("fits.log", "a"))

    def save(self, folder):
        np.save(folder / "level.npy", self.level)

    def load(self, folder):
        self.level = np.load(folder / "level.npy")

    def score(self, batch):
        return [score - self.level for score in super().score(batch)]

class Dim(Degradation):
    variable: str

    def apply(self, image, rng):
        return image.point(lambda value: value / (1 + 20 * (float(os.environ[self.variable]) - 1)))

@hookimpl
def aigc_bench_detectors():
    return {"hidden": Hidden, "learns": Learns}

@hookimpl
def aigc_bench_degradations():
    return {"dim": Dim}
"""
SUITE = """
splits: {by: lineage}
prepare: [{use: dim, variable: PREPARE}]
conditions: [clean, {use: blur, sigma: 1}, {use: dim, as: dim, variable: CONDITION}]
detectors:
  - {use: hidden, gain: %(gain)s, named: named.pt}
  - {use: learns, gain: %(gain)s, named: named.pt}
  - {use: rigid, backbone: tiny, prepare: []}
"""
INPUTS = ("gain", "code", "global", "HIDDEN", "named.pt", "best.pt", "repository.py")
INPUTS += ("PREPARE", "CONDITION")


@pytest.fixture
def model(tmp_path, monkeypatch, run, tiny_backbone):
    """Runs the suite with each input at 1, or at the value given."""
    make_dataset(tmp_path / "data", real_count=12, images_per_generator=3)
    tiny_backbone()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setitem(sys.modules, "notebook", type(sys)("notebook"))

    def run_with(changed=(), call=run, **options):
        values = dict.fromkeys(INPUTS, 1) | dict(changed)
        for name in ("HIDDEN", "PREPARE", "CONDITION"):
            monkeypatch.setenv(name, str(values[name]))
        for name in ("named.pt", "best.pt"):
            write_text(tmp_path / name, str(values[name]))
        write_text(tmp_path / "repository.py", f"VALUE = {values['repository.py']}")
        sys.modules["notebook"].VALUE = values["global"]
        plugin = write_text(tmp_path / "p.py", PLUGIN % values["code"])
        return call(SUITE % values, plugins=[plugin], **options)

    return run_with


def make_shard_runner(part):
    def score_shard(text, **options):
        return aigc_bench.score_shard(
            write_text(Path("suite.yaml"), text), part, data="data", **options
        )

    return score_shard


def test_whichever_input_changes_a_warm_cache_gives_the_scores_of_an_empty_one(model):
    rng, values = random.Random(0), {}
    before = get_scores(model())
    for number, name in enumerate(rng.sample(INPUTS, len(INPUTS))):
        # Far less than bf16's rounding, as after a little more training.
        values[name] = 1 + rng.uniform(0.001, 0.003)
        warm = get_scores(model(values, precision="bf16" if number > 4 else "auto"))
        empty = model(values, precision="bf16" if number > 4 else "auto", cache=f"empty{number}")
        assert warm == pytest.approx(get_scores(empty), rel=1e-9, abs=1e-4), name
        assert warm != before and not empty.failed, name
        before = warm


def test_only_declared_detectors_are_reused_and_the_log_says_how_to_opt_in(model, capsys):
    first = count_computed(model())
    capsys.readouterr()
    second = model()
    # RIGID is declared, but one of its three conditions is a plugin's undeclared degradation.
    dim_count = sum(key[:2] == ("rigid", "dim") for key in get_scores(second))
    assert count_computed(second) == first | {"rigid": dim_count}
    assert Path("fits.log").read_text() == "\n\n" and not list(Path("cache/fits").glob("*/*"))
    hints = [line for line in capsys.readouterr().err.splitlines() if "declares_all_inputs" in line]
    assert len(hints) == 3 and "Hidden, Dim" in hints[0]


def test_fresh_replaces_a_declared_detectors_scores_and_fit(data, run):
    text = "splits: {by: lineage}\ndetectors: [smooth, learner]"
    first = count_computed(run(text))
    assert count_computed(run(text, batch_size=5)) == {"smooth": 0, "learner": 0}
    assert count_computed(run(text, fresh=["learner"])) == first | {"smooth": 0}
    assert count_computed(run(text, fresh=["all"])) == first
    with pytest.raises(aigc_bench.InputError, match="--fresh: unknown detector 'smoth'"):
        run(text, fresh=["smoth"])


def test_gpu_shards_are_gathered_once_and_declared_ones_need_no_model(model, monkeypatch):
    choose = hardware.Hardware.choose
    with monkeypatch.context() as gpu:
        gpu.setattr(hardware.Hardware, "kind", "cuda")
        gpu.setattr(hardware.Hardware, "choose", lambda *a: replace(choose(*a), name="cuda (A1)"))
        for value in (1, 2):
            for part in ("1/2", "2/2"):
                model({"HIDDEN": value}, make_shard_runner(part))
    gathered = model({"HIDDEN": 2})
    assert not gathered.failed and set(count_computed(gathered).values()) == {0}
    assert {tuple(row.devices) for row in gathered.record.rows} == {("cuda (A1)",)}
    expected = model({"HIDDEN": 2}, cache="empty")
    assert get_scores(gathered) == pytest.approx(get_scores(expected), abs=1e-4)
    assert count_computed(model({"HIDDEN": 2}))["hidden"] == count_computed(expected)["hidden"]
    monkeypatch.setattr(DetectorRunner, "__init__", lambda *_: 1 / 0)
    assert count_computed(model(detectors=["rigid"], conditions=["clean"])) == {"rigid": 0}


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_shards_that_disagree_are_never_mixed(model, capsys, precision):
    options = {"precision": precision, "detectors": ["hidden", "learns"]}
    model({"best.pt": 1.002}, make_shard_runner("1/2"), **options)
    model({}, make_shard_runner("2/2"), **options)
    actual = get_scores(model(**options))
    assert "Cache validation failed for detector 'hidden'" in capsys.readouterr().err
    assert actual == pytest.approx(get_scores(model(cache="empty", **options)), rel=1e-9)


class RarePositives(Detector):
    """Outputs 1 for about one image in ten, and can be interrupted."""

    cutoff: ClassVar[float] = 0.1
    max_calls: ClassVar[float] = math.inf

    def score(self, batch):
        self.batch_count = getattr(self, "batch_count", 0) + (len(batch) > 1)
        if self.batch_count > self.max_calls:
            raise KeyboardInterrupt
        return [float(seed / 2**32 < self.cutoff) for seed in batch.seeds]


@pytest.mark.parametrize(("cutoff", "computed_count"), [(0.1, 60 - 48), (0.05, 60)])
def test_an_interrupted_run_resumes_only_if_its_scores_hold(
    data, run, monkeypatch, cutoff, computed_count
):
    options = {"text": "detectors: [rare]", "plugins": make_plugin(rare=RarePositives)}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RarePositives, "max_calls", 3)
        run(**options)
    monkeypatch.setattr(RarePositives, "cutoff", cutoff)
    resumed = run(**options)
    assert count_computed(resumed) == {"rare": computed_count}
    assert get_scores(resumed) == get_scores(run(cache="empty", **options))
    assert count_computed(run(**options)) == {"rare": 60}


def test_a_concurrent_runs_undeclared_scores_are_not_resumed(data, run, monkeypatch):
    options = {"text": "detectors: [rare]", "plugins": make_plugin(rare=RarePositives)}
    with start_engine(
        load_suite(
            write_text(Path("suite.yaml"), options["text"]), data=data, plugins=options["plugins"]
        ),
        {"workers": 0},
    ) as engine:
        detectors, dataset = engine.resolve_detectors(load_dataset(engine.suite, engine.keys.cache))
        engine.score(detectors, dataset.images)
        assert count_computed(run(**options)) == {"rare": 60}


def test_a_file_that_only_fit_reads_cannot_go_stale(data, run):
    class ReadsConfig(Detector):
        def fit(self, data):
            self.gain = float(Path("gain.txt").read_text())

        def save(self, directory):
            write_text(directory / "gain", str(self.gain))

        def load(self, directory):
            self.gain = float((directory / "gain").read_text())

        def score(self, batch):
            return [self.gain] * len(batch)

    for gain in (1, -1):
        write_text(Path("gain.txt"), str(gain))
        result = run(
            "splits: {by: group}\ndetectors: [reads]", plugins=make_plugin(reads=ReadsConfig)
        )
        assert set(get_scores(result).values()) == {gain}


def test_validation_samples_cover_rare_scores():
    scores = np.array([0.0] * 995 + [1.0] * 5)
    assert scores[select_across_range(scores, 8)].tolist() == [0] * 4 + [1] * 4


def test_the_tolerance_follows_the_measured_rounding_noise():
    unbatched, cached = {"a": 1.0, "b": 2.0}, {"a": 1.02, "b": 2.0}
    assert not is_within_rounding(cached, unbatched, unbatched, std=1)
    assert is_within_rounding(cached, unbatched, {"a": 1.0, "b": 2.01}, std=1)
    assert not is_within_rounding({"a": 1.5}, unbatched, {"a": 9.0}, std=1)


def test_scores_from_another_kind_of_device_are_not_used(data, run, monkeypatch):
    run()
    monkeypatch.setattr(hardware.Hardware, "kind", "mps")
    assert count_computed(run()) == {"smooth": 60}


def test_classes_from_one_factory_keep_their_own_scores(data, run, tmp_path):
    plugin = """
from aigc_bench import Detector, hookimpl
def make(sign):
    class Made(Detector):
        declares_all_inputs = True
        def score(self, batch): return [sign * i.float().std().item() for i in batch.images]
    return Made
@hookimpl
def aigc_bench_detectors(): return {"up": make(1), "down": make(-1)}
"""
    plugins = [write_text(tmp_path / "p.py", plugin)]
    up, down = (run(f"detectors: [{name}]", plugins=plugins).scores for name in ("up", "down"))
    assert up["score"].to_pylist() == [-score for score in down["score"].to_pylist()]


@pytest.mark.parametrize(
    ("scores", "warning"),
    [
        ("[random.random() for _ in batch.seeds]", "is not deterministic"),
        ("[seed - sum(batch.seeds) / len(batch) for seed in batch.seeds]", "depends on its batch"),
    ],
)
def test_run_says_when_a_detector_cannot_be_repeated(data, run, tmp_path, capsys, scores, warning):
    code = f"import random\n{PLUGINS.read_text()}\nBroken.score = lambda self, batch: {scores}"
    result = run(
        "detectors: [{use: broken, how: x}]", plugins=[write_text(tmp_path / "p.py", code)]
    )
    assert warning in result.export("md") and warning in capsys.readouterr().err


def test_a_subclass_does_not_inherit_declares_all_inputs(model, run, monkeypatch):
    text = """
import os
from aigc_bench import hookimpl
from aigc_bench.plugins.registry import load_registry
class Mine(load_registry().detectors["rigid"]):
    def score(self, batch): return [float(os.environ["GAIN"]) * x for x in super().score(batch)]
@hookimpl
def aigc_bench_detectors(): return {"mine": Mine}
"""
    plugins = [write_text(Path("mine.py"), text)]
    for gain in "12":
        monkeypatch.setenv("GAIN", gain)
        assert count_computed(run("detectors: [{use: mine, backbone: tiny}]", plugins=plugins))[
            "mine"
        ]


def test_a_new_detector_or_typer_changes_no_key(tmp_path, monkeypatch):
    from aigc_bench.cache import source_digest

    followed, libraries = [], []
    hash_imported_file = source_digest._hash_imported_file
    monkeypatch.setattr(
        source_digest,
        "_hash_imported_file",
        lambda *a: followed.append(a[0]) or hash_imported_file(*a),
    )
    monkeypatch.setattr(
        source_digest, "_describe_library", lambda name: libraries.append(name) or "1"
    )
    for name in ("dual-tower", "linear-probe", "rigid"):
        CacheKeyBuilder(tmp_path, 0).hash_code(
            aigc_bench.plugins.registry.load_registry().detectors[name]
        )
    package = Path(sys.modules["aigc_bench_detectors"].__file__)
    assert len(followed) > 10 and package not in followed
    assert "torch" in libraries and "typer" not in libraries


def test_the_record_has_each_named_file_and_the_batch_size(data, run, tmp_path):
    file = write_text(tmp_path / "w.txt", "1")
    (row,) = run("detectors: [{use: offset, file: w.txt}]", batch_size=7).record.rows
    assert row.setting_files == {"file": aigc_bench.sdk.hash_file(file)}
    assert (row.batch_sizes, row.devices) == ([7], ["cpu"])


def test_shards_that_nobody_gathered_do_not_hide_a_change_from_train(model):
    def train(text, **options):
        suite = write_text(Path("suite.yaml"), text)
        return aigc_bench.train(suite, detector="hidden", out="m", data="data", **options).record

    model({}, make_shard_runner("1/1"), detectors=["hidden"])
    assert model({"HIDDEN": 2}, train).threshold == model({"HIDDEN": 2}, train, cache="b").threshold
