"""The order of scoring, and what is in memory together."""

import io
import os
import weakref
from collections import Counter
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import aigc_bench
from aigc_bench import Detector
from aigc_bench.api import clean_first
from aigc_bench.data import image_ref
from aigc_bench.engine import loader, plan
from support import (
    count_computed,
    get_scores,
    make_dataset,
    make_image,
    make_plugin,
    save_image,
    write_text,
)


def write_parquet(path, groups):
    """Each row group holds one class, as in a table that was sorted by label."""
    labels, images = [label for label, size in groups for _ in range(size)], []
    for number in range(len(labels)):
        make_image(number, (16, 16)).save(buffer := io.BytesIO(), "PNG")
        images.append({"bytes": buffer.getvalue(), "path": f"{number}.png"})
    table = pa.table({"image": images, "label": labels})
    pq.write_table(table, path, row_group_size=groups[0][1])
    return path


class Counting(Detector):
    """Stands for anything that drifts during a run."""

    declares_all_inputs = True

    def score(self, batch):
        self.calls = getattr(self, "calls", 0) + 1
        return [self.calls] * len(batch)


@pytest.mark.parametrize("packaging", ["files", "parquet"])
def test_the_order_of_scoring_does_not_follow_the_label(tmp_path, run, packaging):
    if packaging == "files":
        data = make_dataset(tmp_path / "data", real_count=200, images_per_generator=40)
    else:
        data = write_parquet(tmp_path / "t.parquet", [("real", 200), ("fake", 200)])
    scores = run("detectors: [counting]", data=data, plugins=make_plugin(counting=Counting)).scores
    auc = roc_auc_score(np.array(scores["label"]) == "fake", scores["score"])
    assert auc == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("size", [40, 400])
def test_each_row_group_is_read_once_in_a_pass(tmp_path, run, monkeypatch, size):
    data = write_parquet(tmp_path / "t.parquet", [("real", size), ("fake", size), ("real", size)])
    rewind = image_ref._RowGroupReader._rewind

    def log_rewind(reader):
        with open(tmp_path / "reads.log", "a") as log:
            log.write(f"{reader._group}\n")
        rewind(reader)

    monkeypatch.setattr(image_ref._RowGroupReader, "_rewind", log_rewind)
    monkeypatch.setattr(image_ref, "PARQUET_BATCH_BYTES", 10_000)
    distributed = run(data=data, workers=4)
    # One pass reads the headers, one computes perceptual hashes, and one scores.
    assert Counter(Path("reads.log").read_text().split()) == {"0": 3, "1": 3, "2": 3}
    assert len(distributed.scores) == 3 * size and not any(Path("cache/unpacked").iterdir())
    assert get_scores(distributed) == get_scores(run(data=data, cache="other"))


class Model:
    alive = weakref.WeakSet()


class Heavy(Detector):
    file: Path | None = None
    number: int = 0
    events: ClassVar[list] = []

    def setup(self, runtime):
        self.model = runtime.shared(self.file or self.number, Model)
        Model.alive.add(self.model)

    def score(self, batch):
        Heavy.events.append(len(Model.alive))
        return batch.seeds

    def close(self):
        Heavy.events.append("closed")


@pytest.fixture
def events(monkeypatch):
    monkeypatch.setattr(Heavy, "events", [])
    return Heavy.events


@pytest.mark.parametrize(("megabytes", "max_loaded_count"), [(0.5, 1), (2.5, 2), (9, 3)])
def test_only_the_models_that_fit_are_loaded_together(
    data, run, events, megabytes, max_loaded_count
):
    for name in "abc":
        write_text(Path(name), name * 1_000_000)
    text = "detectors: [{use: heavy, file: [a, b, c], number: [1, 2]}]"
    result = run(text, plugins=make_plugin(heavy=Heavy), memory=megabytes / 1000)
    assert len(result.scores) == 6 * 60 and events.count("closed") == 6 and not Model.alive
    assert max(event for event in events if event != "closed") == max_loaded_count


def test_detectors_that_name_no_weights_are_measured_as_they_load(data, run, events, monkeypatch):
    monkeypatch.setattr(
        "aigc_bench.engine.executors.local.get_used_memory", lambda _: 10**9 * len(Model.alive)
    )
    result = run(
        "detectors: [{use: heavy, number: [1, 2, 3, 4, 5]}]",
        plugins=make_plugin(heavy=Heavy),
        memory=2.5,
    )
    assert len(result.scores) == 5 * 60
    assert max(event for event in events if event != "closed") == 2


@pytest.mark.parametrize(("sample_count", "compiles"), [(60, True), (61, False)])
def test_compiling_is_decided_before_the_first_batch(
    data, run, monkeypatch, sample_count, compiles
):
    class Compiled(Detector):
        def setup(self, runtime):
            self.compiles = runtime.compiles

        def score(self, batch):
            return [float(self.compiles)] * len(batch)

    monkeypatch.setitem(plan.MIN_SAMPLES_TO_COMPILE, "cpu", sample_count)
    result = run("detectors: [compiled]", plugins=make_plugin(compiled=Compiled))
    assert set(result.scores["score"].to_pylist()) == {compiles}


def test_a_preprocessor_may_come_from_the_loaded_model(data, run):
    class Late(Detector):
        reads_images = False

        def setup(self, runtime):
            self.transform = lambda image: np.array([os.getpid(), image.width])

        def preprocessors(self):
            return [self.transform]

        def score(self, batch):
            return [
                width + (pid == os.getpid()) / 1e9 for pid, width in batch.prepared(self.transform)
            ]

    result = run("detectors: [late]", plugins=make_plugin(late=Late), workers=2)
    assert set(result.scores["score"].to_pylist()) == {40}


def test_small_images_are_counted_as_they_reach_the_detector(data, run):
    class NeedsLargeInput(Counting):
        def input_rule(self):
            return aigc_bench.InputRule(description="32 px", smallest_side=32)

    plugins = make_plugin(wants=NeedsLargeInput)
    assert run("detectors: [wants]", plugins=plugins).record.rows[0].small_test_images == {}
    shrunk = run("prepare: [{use: shrink, long_side: 20}]\ndetectors: [wants]", plugins=plugins)
    assert shrunk.record.rows[0].small_test_images == {"real": 30, "fake": 30}


def test_the_control_cannot_memorise_near_duplicates(tmp_path, run):
    rng = np.random.default_rng(0)
    for number in range(60):
        pixels = np.array(make_image(number, tuple(rng.integers(40, 120, 2)), roughness=0))
        for copy in range(5):
            pixels[0, copy] ^= 1
            file = tmp_path / "data" / ("real", "fake")[number % 2] / f"{number}-{copy}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(file)
    assert run("detectors: [metadata-only]").standings[0]["clean_auc"] < 0.7


@pytest.mark.parametrize("extra", ["exif", "icc_profile"])
def test_the_control_sees_exif_and_colour_profiles(tmp_path, run, extra):
    class Reads(aigc_bench.FactDetector):
        def predict(self, known, is_fake, asked):
            return asked["has_exif" if extra == "exif" else "has_colour_profile"]

    exif = Image.Exif()
    exif[271] = "camera"
    for number in range(20):
        options = {extra: exif.tobytes()} if number % 2 else {}
        name = f"{('real', 'fake')[number % 2]}/{number}.{('jpg', 'png', 'webp')[number % 3]}"
        save_image(make_image(number), tmp_path / "data" / name, **options)
    assert (
        run("detectors: [reads]", plugins=make_plugin(reads=Reads)).standings[0]["clean_auc"] == 1
    )


@pytest.mark.parametrize(("is_native", "expected"), [(False, {16, 12}), (True, {2})])
def test_batches_follow_the_models_input_and_not_the_file(
    data, run, monkeypatch, is_native, expected
):
    def preprocess(image):
        return np.asarray(image if is_native else image.resize((2, 2)))

    class BatchSize(Detector):
        reads_images = False

        def preprocessors(self):
            return [preprocess]

        def score(self, batch):
            return [len(batch)] * len(batch)

    monkeypatch.setattr(loader, "MAX_HELD_PIXELS", 40 * 32)
    monkeypatch.setattr(loader, "MAX_PENDING_BYTES", 40 * 32 * 3)
    result = run("detectors: [size]", plugins=make_plugin(size=BatchSize))
    assert set(result.scores["score"].to_pylist()) == expected


def test_the_clean_ranking_is_printed_first_and_nothing_is_scored_twice(
    data, run, monkeypatch, capsys
):
    monkeypatch.setattr(clean_first, "MIN_WEIGHT_BYTES", 0)
    text = "conditions: [flip, clean]\ndetectors: [smooth, metadata-only]"
    result = run(text)
    clean_auc = next(row["clean_auc"] for row in result.standings if row["detector"] == "smooth")
    assert f"{clean_auc:.3f}" in capsys.readouterr().err.partition("Clean images")[2]
    assert count_computed(result)["smooth"] == 120
    run(text)
    assert "Clean images" not in capsys.readouterr().err


def test_random_draws_come_from_the_workers_once_for_all_conditions(data, run):
    def draw(seed):
        with open("draws.log", "a") as log:
            log.write(f"{os.getpid()}\n")
        return np.array([seed])

    class Drawing(Detector):
        def list_random_draws(self):
            return [draw]

        def score(self, batch):
            return (batch.draws(draw, None)[:, 0].numpy() == batch.seeds).astype(float)

    Drawing.declares_all_inputs = True
    text = "conditions: [clean, flip]\ndetectors: [drawing]"
    result = run(text, plugins=make_plugin(drawing=Drawing), workers=2)
    pids = Path("draws.log").read_text().split()
    assert set(get_scores(result).values()) == {1}
    assert len(pids) == 60 and str(os.getpid()) not in pids
