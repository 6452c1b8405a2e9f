"""The `windows` setting of a suite's detector."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import aigc_bench
from aigc_bench import Assessment, Detector, InputError, InputRule
from aigc_bench.plugins.windows import list_window_positions
from aigc_bench.sdk import crop_centre
from support import count_computed, make_image, make_plugin, save_image, write_text


class Brightness(Detector):
    def score(self, batch):
        return [image.double().mean().item() for image in batch.images]


def crop_16(image):
    return np.asarray(crop_centre(image, (16, 16)))


class Cropping(Detector):
    reads_images = False

    def input_rule(self):
        return InputRule(description="the centre 16 px", crop_side=16)

    def preprocessors(self):
        return [crop_16]

    def score(self, batch):
        return [pixels.mean() for pixels in batch.prepared(crop_16)]


def compute_mean_brightness(path, side, count, seed=0):
    pixels = np.asarray(Image.open(path))
    margins = np.subtract(pixels.shape[1::-1], side)
    corners = (np.array(list_window_positions(count, seed)) * margins).astype(int)
    return np.mean([pixels[y : y + side, x : x + side] for x, y in corners])


@pytest.mark.parametrize("seed", range(20))
def test_positions_start_at_the_centre_and_are_spread_out(seed):
    positions = np.array(list_window_positions(3, seed))
    assert positions[0].tolist() == [0.5, 0.5] and ((positions >= 0) & (positions < 1)).all()
    assert np.linalg.norm(positions - np.roll(positions, 1, axis=0), axis=1).min() > 0.3
    assert list_window_positions(5, seed)[:3] == list_window_positions(3, seed)
    assert list_window_positions(3, seed + 1) != list_window_positions(3, seed)


@pytest.mark.parametrize(
    ("steps", "use", "workers"),
    [
        ("prepare: [{use: window, size: 16}]", "brightness", 0),
        ("finish: [{use: window, size: 16}]", "brightness", 0),
        ("prepare: []", "cropping", 2),
    ],
)
def test_the_score_is_the_mean_over_windows(data, run, steps, use, workers):
    suite = f"seed: 4\n{steps}\ndetectors: [{{use: {use}, as: d, windows: [1, 3]}}]"
    plugins = make_plugin(brightness=Brightness, cropping=Cropping)
    result = run(suite, plugins=plugins, workers=workers)
    rows = result.scores.to_pylist()
    assert {row["detector"] for row in rows} == {"d-1", "d-3"}
    for row in rows:
        expected = compute_mean_brightness(data / row["path"], 16, int(row["detector"][-1]), 4)
        assert row["score"] == pytest.approx(expected)
    assert "3 windows" in result.record.row("d-3").input.description


def test_cached_scores_are_not_reused_for_another_window_count(data, run):
    suite = "prepare: [{use: window, size: 16}]\ndetectors: [{use: smooth, windows: %d}]"
    counts = [count_computed(run(suite % windows))["smooth"] for windows in (1, 3, 3)]
    assert counts == [60, 60, 0]


def test_one_failed_window_fails_only_its_image(data, run):
    class RejectsBlack(Detector):
        def assess(self, batch):
            return [Assessment(1.0) if x.any() else ValueError("black") for x in batch.images]

        def score(self, batch):
            raise NotImplementedError

    image = Image.new("RGB", (400, 400))
    image.paste("white", (192, 192, 208, 208))
    save_image(image, data / "real" / "dot.png")
    suite = "prepare: [{use: window, size: 16}]\ndetectors: [{use: d, windows: 3}]"
    (unscorable,) = run(suite, plugins=make_plugin(d=RejectsBlack)).record.row("d").unscorable
    assert "dot.png" in unscorable


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{use: smooth, windows: 0}", "integer from 1 to 64, got 0"),
        ("{use: smooth, windows: true}", "integer from 1 to 64, got True"),
        ("{use: smooth, windows: 2}", "takes no native-resolution crop"),
        ("{use: metadata-only, windows: 2}", "'windows' must be 1"),
    ],
)
def test_an_unusable_window_count_is_refused(data, run, entry, message):
    with pytest.raises(InputError, match=message):
        run(f"detectors: [{entry}]")


def test_a_plugin_keeps_its_own_windows_setting(data, run):
    class Own(Detector):
        windows: int = 1

        def score(self, batch):
            return [self.windows] * len(batch)

    result = run("detectors: [{use: own, windows: 100}]", plugins=make_plugin(own=Own))
    assert set(result.scores["score"].to_pylist()) == {100}


@pytest.mark.parametrize("depth", [0, 1])
def test_the_dual_tower_is_calibrated_on_the_mean(tiny_backbone, run, monkeypatch, depth):
    from aigc_bench_detectors.trainable.dual_tower import fit

    def calibrate(logits, evidence, examples, val_count, *arguments):
        calibration = original(logits, evidence, examples, val_count, *arguments)
        clean = calibration.assess(logits[:val_count, 0], evidence[:val_count, 0])
        expected.update((e.sha256, a.score) for e, a in zip(examples, clean, strict=False))
        return calibration

    original, expected = fit.calibrate, {}
    monkeypatch.setattr(fit, "calibrate", calibrate)
    tiny_backbone(patch=8)
    for index in range(60):
        image = make_image(index, (64, 48), roughness=30 - 20 * (index % 2))
        save_image(image, Path("data", ("real", "fake")[index % 2], f"{index}.png"))
    settings = f"towers: tiny, depth: {depth}, taps: every, window: 16, views: 2, epochs: 1"
    suite = (
        "prepare: [{use: window, size: 16}]\nsplits: {by: group}\n"
        f"detectors: [{{use: dual-tower, {settings}, penalty: 10, windows: 3}}]"
    )
    aigc_bench.train(write_text(Path("s.yaml"), suite), data="data", out="model", workers=0)
    result = run("detectors: [{model: model}]")
    actual = {row["sha256"]: row["score"] for row in result.scores.to_pylist()}
    assert len(expected) >= 10
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=1e-3)
