"""Stopping early, the provisional ranking, forks, and the expected time."""

import os
import re
import signal
from statistics import NormalDist

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import aigc_bench
from aigc_bench import Detector
from aigc_bench.api import timing
from aigc_bench.api.early_stop import compute_next_size
from aigc_bench.cache import score_store
from aigc_bench.engine import provisional
from support import count_computed, get_scores, make_plugin, save_image


class Noisy(Detector):
    """Generated images are one pixel wider, and score `gap` standard deviations higher."""

    declares_all_inputs = True
    gap: float = 1.2

    def score(self, batch):
        return [
            NormalDist().inv_cdf((seed + 0.5) / 2**32) + self.gap * (image.shape[2] - 4)
            for image, seed in zip(batch.images, batch.seeds, strict=True)
        ]


@pytest.fixture(scope="module")
def large_dataset(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("many"), np.random.default_rng(0)
    for name, count in {"real": 800, "fake/sdxl": 600, "fake/adm": 200}.items():
        for number in range(count):
            pixels = rng.integers(0, 256, (4, 4 + (name != "real"), 3), np.uint8)
            save_image(Image.fromarray(pixels), directory / name / f"{number}.png")
    return {"data": directory, "plugins": make_plugin(noisy=Noisy)}


def test_a_margin_stops_all_detectors_once_the_widest_interval_is_narrow(large_dataset, run):
    text = "conditions: [clean, flip]\ndetectors: [{use: noisy, gap: [1.2, 4]}]"
    wide_margin = run(text, margin=0.04, **large_dataset)
    lines = [line for line in wide_margin.leaderboard if line["slice"] == "all"]
    assert 0.06 < max(line["auc_high"] - line["auc_low"] for line in lines) <= 0.08
    used = wide_margin.record.early_stop.images
    assert used < 800 and set(count_computed(wide_margin).values()) == {2 * used}
    sizes = {line["slice"]: line["n_fake"] for line in wide_margin.leaderboard}
    assert sizes["generator:adm"] == pytest.approx(used / 8, abs=1)
    assert f"{used:,} of 1,600" in " ".join(wide_margin.answer)

    narrow_margin = run(text, margin=0.001, **large_dataset)
    assert (
        not narrow_margin.record.early_stop.is_reached
        and get_scores(wide_margin).items() < get_scores(narrow_margin).items()
    )
    assert set(count_computed(narrow_margin).values()) == {2 * (1600 - used)}
    assert set(count_computed(run(text, **large_dataset)).values()) == {0}


def test_stopping_does_not_depend_on_which_way_a_detector_points(large_dataset, run):
    class Inverted(Noisy):
        def score(self, batch):
            return [-score for score in super().score(batch)]

    options = large_dataset | {"plugins": make_plugin(noisy=Noisy, upside=Inverted), "margin": 0.04}
    stops = [run(f"detectors: [{row}]", **options).record.early_stop for row in ("noisy", "upside")]
    assert stops[0].images == stops[1].images


def test_the_next_sample_follows_the_square_root_law():
    assert compute_next_size(1000, width=0.04, margin=0.01, total=10**6) == 4120
    assert compute_next_size(1000, width=0.04, margin=0.01, total=3000) == 3000


def test_a_margin_needs_both_classes(large_dataset, run):
    with pytest.raises(aigc_bench.InputError, match="needs real and generated"):
        run(
            "detectors: [noisy]",
            margin=0.01,
            **large_dataset | {"data": large_dataset["data"] / "real"},
        )


def test_the_provisional_ranking_ends_at_the_final_auc(large_dataset, run, monkeypatch, capsys):
    monkeypatch.setattr(provisional, "MIN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(provisional, "MAX_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(score_store, "FLUSH_INTERVAL_SECONDS", 0)
    scores = run("detectors: [noisy]", limit=200, **large_dataset).scores
    shown = re.findall(r"on (\d+) images so far: noisy (\S+)", capsys.readouterr().err)
    auc = roc_auc_score(np.array(scores["label"]) == "fake", scores["score"])
    assert len(shown) > 5 and shown[-1] == ("200", f"{auc:.2f}")


def test_an_interrupt_prints_the_auc_of_the_images_scored_so_far(large_dataset, run, capsys):
    labels, scores = [], []

    class Interrupted(Noisy):
        def score(self, batch):
            if len(scores) >= 80:
                raise KeyboardInterrupt
            labels.extend(image.shape[2] == 5 for image in batch.images)
            scores.extend(super().score(batch))
            return scores[-len(batch) :]

    with pytest.raises(KeyboardInterrupt):
        run("detectors: [noisy]", **large_dataset | {"plugins": make_plugin(noisy=Interrupted)})
    expected = f"on 80 images so far: noisy {roc_auc_score(labels, scores):.2f}"
    assert expected in capsys.readouterr().err


class Forked(Detector):
    declares_all_inputs = True
    dies: bool = False

    def setup(self, runtime):
        self.parent = os.getpid()

    def can_be_forked(self):
        return True

    def score(self, batch):
        self.calls = getattr(self, "calls", 0) + 1
        if self.dies and self.calls > 1 and os.getpid() != self.parent:
            os.kill(os.getpid(), signal.SIGKILL)
        with open("scored.log", "a") as log:
            log.write(f"{os.getpid()}\n" * len(batch))
        return batch.seeds


@pytest.mark.parametrize("dies", [False, True])
def test_forks_give_the_scores_of_one_process_even_if_they_die(data, run, tmp_path, dies):
    text, plugins = f"detectors: [{{use: forked, dies: {dies}}}]", make_plugin(forked=Forked)
    forked = run(text, plugins=plugins, workers=2)
    processes = set(map(int, (tmp_path / "scored.log").read_text().split()))
    assert (os.getpid() in processes) == dies and processes - {os.getpid()}
    assert count_computed(forked) == {"forked": 60}
    assert get_scores(forked) == get_scores(run(text, plugins=plugins, cache="other"))


def test_the_expected_time_is_scaled_from_a_few_samples(
    large_dataset, check, monkeypatch, tmp_path
):
    clock = [0.0]

    class Slow(Noisy):
        seconds: float

        def score(self, batch):
            clock[0] += self.seconds * len(batch)
            return batch.seeds

    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[0])
    options = large_dataset | {
        "plugins": make_plugin(slow=Slow),
        "detectors": [],
        "time": True,
        "workers": 0,
    }
    actual = check(
        "conditions: [clean, flip]\ndetectors: [{use: slow, seconds: [0.1, 0.3]}]", **options
    )
    expected = {name: row.scoring_seconds for name, row in actual.timing.rows.items()}
    assert expected == pytest.approx({"slow-0.1": 320, "slow-0.3": 960})
    assert clock[0] < 30 and not (tmp_path / "cache/scores").exists()


def test_a_detectors_time_includes_its_own_preprocessors_only(data, run, monkeypatch):
    clock = [0.0]

    def preprocess_slowly(image):
        clock[0] += 0.25
        return np.zeros(1)

    class Preprocessing(Noisy):
        def preprocessors(self):
            return [preprocess_slowly]

    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[0])
    plugins = make_plugin(slow=Preprocessing, noisy=Noisy)
    records = run("detectors: [slow, noisy]", plugins=plugins).record.rows
    assert [record.seconds_per_view for record in records] == pytest.approx([0.25, 0])
