import csv
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import aigc_bench
from aigc_bench import Detector
from aigc_bench.api.train_on_each import train_on_each
from aigc_bench.data.training_generator import keep_training_generator
from latex_check import compile_latex, needs_latex
from support import PLUGINS, make_image, make_plugin, save_image, write_text

CHANNELS = {"sd15": 0, "ldm": 1, "biggan": 2}
"""Each generator brightens one colour channel. The first two share a lineage."""


class ChannelLearner(Detector):
    def fit(self, data):
        examples = [*data.train, *data.val]
        real, fake = (
            np.mean([np.asarray(e.image()) for e in examples if e.is_fake == label], (0, 1, 2))
            for label in (False, True)
        )
        self.direction = fake - real

    def score(self, batch):
        return [image.numpy().mean(axis=(1, 2)) @ self.direction for image in batch.images]


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    root = tmp_path_factory.mktemp("cross")
    for index, name in enumerate(["real", *CHANNELS]):
        directory = root / "data" / ("real" if name == "real" else f"fake/{name}")
        for number in range(24):
            bands = list(make_image(100 * index + number).split())
            if name in CHANNELS:
                bands[CHANNELS[name]] = bands[CHANNELS[name]].point(lambda value: value + 50)
            save_image(Image.merge("RGB", bands), directory / f"{number}.png")
    suite = write_text(root / "suite.yaml", "data: data\ndetectors: [channels, smooth]")
    plugins = [PLUGINS, *make_plugin(channels=ChannelLearner)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIGC_BENCH_CACHE", str(root / "cache"))
        return train_on_each(suite, out=root / "out", plugins=plugins, workers=0, limit=90)


def test_each_cell_equals_scikit_learn_on_one_test_set(series, cli):
    text = cli("report", series.folder, "--table", "cross-generator", "--format", "csv")[1]
    keys = "detector", "training_generator", "generator"
    rows = {tuple(map(row.get, keys)): row for row in csv.DictReader(text.splitlines())}
    test_sets = set()
    for trained in CHANNELS:
        run = aigc_bench.open_run(series.folder / trained)
        assert {c.generator for c in run.record.data.counts if c.split != "test"} == {"", trained}
        scores = [s for s in run.scores.to_pylist() if s["detector"] == "channels"]
        scores = [s for s in scores if s["split"] == "test"]
        test_sets.add(frozenset(s["sha256"] for s in scores))
        aucs = {}
        for tested in CHANNELS:
            pairs = [(s["label"], s["score"]) for s in scores if s["generator"] in ("", tested)]
            aucs[tested] = roc_auc_score([x == "fake" for x, _ in pairs], [x for _, x in pairs])
        assert aucs[trained] == 1 > np.mean(list(aucs.values()))
        unseen = ["sd15", "ldm"] if trained == "biggan" else ["biggan"]
        means = {"mean": CHANNELS, "mean of unseen": unseen}
        aucs |= {key: np.mean([aucs[name] for name in names]) for key, names in means.items()}
        actual = {key: float(rows["channels", trained, key]["auc"]) for key in aucs}
        assert actual == pytest.approx(aucs)
    assert len(test_sets) == 1
    assert {trained for name, trained, _ in rows if name == "smooth"} == {""}


def test_the_heat_map_is_on_the_page_and_a_figure(series, cli):
    assert (series.folder / "report.html").read_text().count("--strength: 65%") >= 3
    arguments = "--figures", "figures", "--detector", "channels", "--format", "svg"
    assert cli("report", series.folder, *arguments)[0] == 0
    (figure,) = Path("figures").glob("auc-*.svg")
    assert figure.read_text().count("tested on: ldm; trained on: ldm; percent: 100") == 2


@needs_latex
def test_the_latex_compiles(series):
    compile_latex([series.export("tex")])


def test_a_benchmark_keeps_its_own_test_set():
    directories = product(("ADM", "BigGAN"), ("train", "val"), ("ai", "nature"), range(10))
    for seed, (*names, number) in enumerate(directories):
        save_image(make_image(seed), Path("images", *names, f"{number}.png"))
    suite = write_text(Path("s.yaml"), "detectors: [learner]")
    options = {"plugins": [PLUGINS], "workers": 0}
    with pytest.raises(aigc_bench.InputError, match="2 named generators in train"):
        train_on_each(suite, data="bench:genimage=images", **options)
    runs = train_on_each(suite, data="bench:genimage/all=images", **options).runs
    assert list(runs) == ["ADM", "BigGAN"]
    for run in runs.values():
        counts = run.record.data.counts
        assert sum(count.images for count in counts if count.split == "test") == 40
        assert sum(count.images for count in counts if count.split != "test") == 20


def test_training_keeps_only_the_real_images_paired_with_the_generator():
    rows = [
        ("train", "fake", "a", "", True),
        ("train", "fake", "b", "", False),
        ("val", "fake", "", "", False),
        ("train", "real", "", "a", True),
        ("val", "real", "", "b", False),
        ("train", "real", "", "", True),
        ("test", "real", "", "b", True),
        ("test", "fake", "b", "", True),
    ]
    names = "split", "label", "generator", "paired", "is_expected"
    images = pa.table(dict(zip(names, zip(*rows, strict=True), strict=True)))
    assert keep_training_generator(images, "a", [], 0) == images.filter(images["is_expected"])


@pytest.mark.parametrize(
    ("suite", "message"),
    [
        ("detectors: [smooth]", "no detector to train"),
        ("detectors: [learner]\nsplits: {hold_out: sdxl}", "any lineages or `hold_out`"),
    ],
)
def test_a_suite_that_cannot_give_the_matrix_is_refused(data, cli, suite, message):
    arguments = write_text(Path("s.yaml"), suite), "--data", data, "--plugin", PLUGINS
    status, _, log = cli("run", *arguments, "--train-on-each")
    assert status == 2 and message in " ".join(log.split())
