import io
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageFilter

from aigc_bench_detectors.trainable.dual_tower.schedule import Schedule
from aigc_bench_detectors.trainable.dual_tower.settings import Settings
from aigc_bench_detectors.trainable.dual_tower.views import (
    FAMILIES,
    PixelQuality,
    compute_severities,
    sample_chain,
)
from support import load_sample_photos, make_image


def test_100_000_views_never_enter_a_withheld_band():
    chains = [sample_chain(0, str(image), view) for image in range(10_000) for view in range(1, 11)]
    qualities = {chain["jpeg"]["quality"] for chain in chains if "jpeg" in chain}
    sigmas = np.array([chain["blur"]["sigma"] for chain in chains if "blur" in chain])
    assert qualities == {*range(30, 65), *range(76, 99)}
    assert not ((sigmas >= 0.85) & (sigmas <= 1.15)).any()
    assert 0.2 <= sigmas.min() < 0.21 and 2.19 < sigmas.max() <= 2.2
    assert set(map(len, chains)) == {1, 2, 3} and {next(iter(c)) for c in chains} == set(FAMILIES)
    assert np.array_equal((compute_severities(chains) > 0).sum(axis=1), list(map(len, chains)))


def test_severities_match_hand_calculation():
    chain = {"jpeg": {"quality": 44}, "blur": {"sigma": 2.2}, "crop": {"fraction": 0.9}}
    assert compute_severities([chain])[0] == pytest.approx([0.8, 1, 0, 0, 0, 0.5])


def test_classes_and_lineages_are_sampled_evenly():
    lineages = [""] * 500 + ["big"] * 90 + ["small"] * 3
    train = [
        SimpleNamespace(photo=str(n), is_fake=bool(x), lineage=x) for n, x in enumerate(lineages)
    ]
    schedule = Schedule(Settings(batch_size=64, epochs=3), SimpleNamespace(train=train, seed=0))
    steps = [schedule.sample_step(index) for index in range(40)]
    counts = Counter(lineages[image] for step in steps for image in step.images)
    assert [counts[x] / 2560 for x in ("", "big", "small")] == pytest.approx(
        [0.5, 0.25, 0.25], abs=0.03
    )
    assert all(row[0] == 0 and len(set(row)) == 3 for step in steps for row in step.views)
    assert (schedule.compute_lr_factor(0), schedule.compute_lr_factor(schedule.step_count - 1)) == (
        1,
        pytest.approx(0.01),
    )


def test_matched_pair_shares_its_step_and_degradations():
    train = [
        SimpleNamespace(photo=str(n // 2), is_fake=n % 2 == 1, lineage="vae") for n in range(400)
    ]
    schedule = Schedule(Settings(), SimpleNamespace(train=train, seed=0))
    assert (schedule.batch_size, schedule.step_count) == (16, 250)
    for step in map(schedule.sample_step, range(20)):
        assert np.array_equal(step.images[::2] ^ 1, step.images[1::2])
        assert np.array_equal(step.severities[::2], step.severities[1::2])


def test_pixel_quality_follows_the_degradation():
    photo, quality, file = load_sample_photos(1)[0], PixelQuality(200), io.BytesIO()
    photo.save(file, "JPEG", quality=10)
    assert quality(Image.open(file))[0] < quality(photo)[0] - 30
    assert quality(photo.filter(ImageFilter.GaussianBlur(2)))[1] < quality(photo)[1] / 3
    assert quality(make_image(0, (200, 200), 30))[2] > 3 * quality(make_image(0, (200, 200), 3))[2]
    assert np.isfinite(quality(make_image(0, (1, 1)))).all()
