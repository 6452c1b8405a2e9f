import csv
import json
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import aigc_bench
from aigc_bench_detectors import synth
from aigc_bench_detectors.synth import synthesize
from aigc_bench_detectors.trainable.dual_tower.detector import DualTower
from aigc_bench_detectors.trainable.dual_tower.views import TowerInput, make_views
from support import load_sample_photos, make_image, make_plugin, save_image, write_text


def test_photos_become_a_matched_dataset(cli, run, tiny_autoencoder):
    tiny_autoencoder("sd-vae-ft-mse")
    for index in range(12):
        save_image(make_image(index, (45, 30)), Path(f"photos/{index}.jpg"))
    write_text(Path("photos/bad.jpg"), "")
    command = ["data", "synth", "photos", "--out", "data", "--autoencoder", "sd-vae-ft-mse"]
    status, _, err = cli(*command)
    assert status == 0 and "bad.jpg" in err
    rows = list(csv.DictReader(Path("data/manifest.csv").read_text().splitlines()))
    assert len(rows) == 24 and len({row["group"] for row in rows}) == 12
    assert {(row["label"], row["lineage"]) for row in rows} == {("real", ""), ("fake", "sd_vae")}
    assert {
        (i.format, i.size) for i in (Image.open(Path("data", row["path"])) for row in rows)
    } == {("PNG", (40, 24))}

    result = run("splits: {by: group}\ndetectors: [{use: aeroblade, autoencoders: sd-vae-ft-mse}]")
    assert "own output" in result.standings[0]["marks"]
    assert result.leaderboard[0]["n_real"] == result.leaderboard[0]["n_fake"]
    assert cli(*command)[0] == 0 and cli(*command, "--size", "16")[0] == 2


@pytest.fixture
def lossless(monkeypatch, tiny_autoencoder):
    """Two autoencoders that only flip the lowest bit. Returns a list of their batch sizes."""
    batches = []

    def reconstruct(files, photos, runtime):
        batches.append(len(photos))
        return photos ^ 1

    tiny_autoencoder("sd-vae-ft-mse"), tiny_autoencoder("sdxl-vae")
    monkeypatch.setattr(synth, "_reconstruct", reconstruct)
    return batches


@pytest.mark.parametrize(("options", "area"), [([], 48 * 32), (["--fraction", "0.5"], 64 * 48)])
def test_partial_images_differ_from_their_photo_only_under_the_mask(
    lossless, cli, run, options, area
):
    for index in range(12):
        save_image(make_image(index, (96, 64)), Path(f"photos/{index}.png"))
    command = ["data", "synth", "photos", "--out", "data", "--autoencoder", "sdxl-vae"]
    assert cli(*command, "--partial", *options)[0] == 0
    rows, masks = list(csv.DictReader(Path("data/manifest.csv").read_text().splitlines())), set()
    for real_row, fake_row in zip(rows[::2], rows[1::2], strict=True):
        paths = real_row["path"], fake_row["path"], fake_row["mask"]
        real, fake, mask = (np.asarray(Image.open(Path("data", path))) for path in paths)
        assert np.array_equal((real != fake).any(axis=-1), mask == 255)
        # The width is rounded to whole cells of 8 px, on at most 64 rows.
        assert abs(np.count_nonzero(mask) - area) <= 4 * 64 and not real_row["mask"]
        masks.add(mask.tobytes())
    assert len(masks) > 2
    assert run().leaderboard[0]["n_fake"] == 12
    assert "other settings" in cli(*command)[2]
    assert "only with --partial" in cli(*command, "--fraction", "0.5")[2]
    assert "below 1, got 25.0" in cli(*command, "--partial", "--fraction", "25")[2]


def test_partial_regions_do_not_favour_the_central_window():
    rng, coverage = np.random.default_rng(0), np.zeros((384, 512))
    for _ in range(500):
        coverage[synth.select_region(coverage.shape, 0.25, rng)] += 1 / 500
    assert coverage.mean() == pytest.approx(0.25, abs=0.005)
    assert coverage[192, 256] < 0.45 and coverage[0].min() > 0


def build_arguments(*extra_settings):
    settings = ["data.autoencoders=[sd-vae-ft-mse, sdxl-vae]", "data.size=32", *extra_settings]
    return ["from-photos", "--data", "photos", "--workers", "0", *(f"--set={s}" for s in settings)]


def load_pairs(directory):
    for fake in sorted(Path(directory, "fake").rglob("*.png")):
        yield [np.asarray(Image.open(p), float) for p in (Path(directory, "real", fake.name), fake)]


def test_jpeg_blocks_and_greyscale_do_not_leak_the_label(monkeypatch, tiny_autoencoder):
    def blur_and_tint(files, photos, runtime):
        return ((photos / 2 + np.roll(photos, (1, 1), (1, 2)) / 2) * [0.95, 1, 1]).astype(np.uint8)

    def measure_blockiness(pixels):
        steps = np.abs(np.diff(pixels.mean(axis=-1), axis=1)).mean(axis=0)
        return steps[7::8].mean() / steps.mean()

    tiny_autoencoder("vae")
    monkeypatch.setattr(synth, "_reconstruct", blur_and_tint)
    for index, photo in enumerate(load_sample_photos(3)):
        save_image(photo.crop((0, 0, 333, 310)), Path(f"jpegs/{index}.jpg"), quality=15)
        save_image(photo.convert("L"), Path(f"grey/{index}.png"))
    for name in ("jpegs", "grey"):
        synthesize(name, out=f"{name}-out", autoencoders=["vae"], size=200)
    real_values, fake_values = np.array(
        [list(map(measure_blockiness, pair)) for pair in load_pairs("jpegs-out")]
    ).T
    assert real_values.min() > 1.4 and (fake_values > 0.9 * real_values).all()
    assert [np.ptp(fake, axis=-1).max() for _, fake in load_pairs("grey-out")] == [0, 0, 0]


def test_a_pair_gets_the_same_windows_and_degradations(lossless, run):
    views = {}

    class Spy(aigc_bench.Detector, aigc_bench.Trainable):
        training_degradations: ClassVar = DualTower.training_degradations

        def fit(self, data):
            for example in data.train:
                pixels = make_views(data, example, range(6), TowerInput(16, resize=False))
                views.setdefault(example.photo, []).append(pixels.astype(float))

        def score(self, batch):
            return [0] * len(batch)

    for index in range(20):
        save_image(make_image(index, (70, 40)), Path(f"photos/{index}.png"))
    data = "{use: matched-fakes, autoencoders: [sd-vae-ft-mse, sdxl-vae], size: 32, windows: 2}"
    suite = f"data: {data}\nsplits: {{by: group}}\nprepare: [{{use: window, size: 24}}]"
    result = run(f"{suite}\ndetectors: [spy]", data="photos", plugins=make_plugin(spy=Spy))
    assert len(views) > 4 and len(views) % 2 == 0
    assert all(np.abs(real - fake).mean() < 5 for real, fake in views.values())
    sizes = [count.images for count in result.record.data.counts if count.label == "fake"]
    assert sum(sizes) == sum(lossless) == 40 and max(lossless) == 8


def test_from_photos_resumes_and_refuses_a_labelled_dataset(lossless, cli, tiny_backbone):
    tiny_backbone(patch=8)
    for index in range(30):
        save_image(make_image(index, (70, 40)), Path(f"photos/{index}.png"))
    settings = ["from-photos.towers=tiny", "from-photos.window=32", "from-photos.views=2"]
    command = ["train", *build_arguments(*settings, "data.windows=2"), "--out", "model"]
    status, out, _ = cli(*command)
    record = json.loads(Path("model/model.json").read_text())
    assert status == 1 and "Saved" in out and not record["val_check"]["beats_guessing"]
    assert {"sd_vae", "sdxl_vae"} <= set(record["seen_lineages"])
    # Each photo was seen as two crops, and as the file that they came from.
    real_count = pq.read_table("model/seen.parquet")["label"].to_pylist().count("real")
    assert record["threshold_reals"] == real_count / 3 > 20 and record["row"]["windows"] == 3

    next(Path("cache/matched").rglob("fake/*/*.png")).unlink()
    lossless.clear()
    cli(*command)
    assert lossless == [1]

    save_image(make_image(0), Path("photos/fake/0.png"))
    status, _, err = cli(*command)
    assert status == 2 and "would be learned as photos" in err
    assert "Pass --data" in cli("train", "from-photos", "--out", "model")[2]
