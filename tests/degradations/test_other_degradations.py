import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import aigc_bench
from aigc_bench.plugins.registry import load_registry
from support import PLUGINS, get_scores, make_image, save_image, write_text

CLASSES = load_registry().degradations
IMAGE = make_image(0, (41, 31))
PIXELS = np.asarray(IMAGE)


def apply(use, image=IMAGE, seed=0, **settings):
    return np.asarray(CLASSES[use](**settings).apply(image, np.random.default_rng(seed))).astype(
        float
    )


def test_filters_equal_scipy():
    assert np.array_equal(
        apply("median", size=3), ndimage.median_filter(PIXELS, (3, 3, 1), mode="nearest")
    )
    sharpened = 2.0 * PIXELS - ndimage.gaussian_filter(PIXELS.astype(float), (1, 1, 0))
    assert np.abs(apply("sharpen", amount=1) - sharpened.clip(0, 255)).max() <= 0.51


@pytest.mark.parametrize("seed", range(4))
def test_a_point_spreads_to_a_line_or_a_disc(seed):
    point = Image.new("RGB", (41, 41))
    point.putpixel((20, 20), (255,) * 3)
    grid = np.mgrid[:41, :41].reshape(2, -1)
    line, disc = apply("motion-blur", point, seed, length=13), apply("lens-blur", point, radius=3)
    across, along = np.linalg.eigvalsh(np.cov(grid, aweights=line[..., 0].ravel(), bias=True))
    assert across < 0.3 and along == pytest.approx(13**2 / 12, rel=0.15)
    assert np.cov(grid, aweights=disc[..., 0].ravel(), bias=True) == pytest.approx(
        np.eye(2) * 9 / 4, abs=0.25
    )


def test_noise_statistics():
    grey = Image.new("RGB", (200, 200), (102,) * 3)
    assert apply("shot-noise", grey, photons=100).std() == pytest.approx(2.55 * 40**0.5, rel=0.02)
    speckled = apply("impulse-noise", grey, share=0.1)
    assert [(speckled == value).mean() for value in (0, 255)] == pytest.approx(
        [0.05] * 2, abs=0.005
    )


def test_simple_transforms_match_hand_calculations():
    assert np.array_equal(apply("flip"), PIXELS[:, ::-1])
    assert np.array_equal(apply("rotate", degrees=180), PIXELS[::-1, ::-1])
    assert np.array_equal(apply("perspective", strength=0), PIXELS)
    assert np.abs(apply("perspective", strength=0.2) - PIXELS).mean() > 5
    assert np.abs(apply("greyscale") - (PIXELS @ [0.299, 0.587, 0.114])[..., None]).max() <= 0.51
    assert np.abs(apply("pixelate", block=4)[4:8, :4] - PIXELS[4:8, :4].mean((0, 1))).max() <= 0.51
    assert [apply("shrink", long_side=side).shape for side in (20, 99)] == [
        (15, 20, 3),
        (31, 41, 3),
    ]
    assert apply("screenshot", width=82).shape[:2] > (62, 82)
    assert 0 < (apply("text-overlay", height=0.3) != PIXELS).mean() < 0.5


def test_lossy_formats():
    file = io.BytesIO()
    IMAGE.save(file, "WEBP", quality=30)
    assert np.array_equal(apply("webp", quality=30), Image.open(file))
    avif = [np.abs(apply("avif", quality=quality) - PIXELS).mean() for quality in (90, 10)]
    repeated = [np.abs(apply("repeated-jpeg", times=times) - PIXELS).mean() for times in (1, 20)]
    assert avif[0] < avif[1] and repeated[0] < repeated[1]


def test_a_random_chain_differs_by_image_and_repeats(data, run):
    text = "conditions: [clean, flip, greyscale, {length: 1, random: [flip, greyscale]}]"
    text += "\ndetectors: [checksum]"
    actual = get_scores(run(text))
    selections = [
        next(name for name in ("flip", "greyscale") if actual[detector, name, image] == score)
        for (detector, condition, image), score in actual.items()
        if condition == "random"
    ]
    assert 15 < selections.count("flip") < 45
    assert get_scores(run(text, cache="other", workers=2, batch_size=5)) == actual


def test_reposts_shrink_the_whole_image_before_the_window():
    image = save_image(make_image(0, (1200, 600)), Path("wide.png"))
    sheet = aigc_bench.preview("redistribution", image, conditions=["thumbnail"])
    content_mask = (np.asarray(sheet)[22:] != 255).any(axis=2)
    assert (content_mask.any(axis=0).sum(), content_mask.any(axis=1).sum()) == (128, 128)


def test_every_repost_chain_runs_and_can_be_previewed(data, run, cli):
    result = run("extends: redistribution\ndetectors: [checksum]", limit=10)
    assert len(set(get_scores(result).values())) >= 9 * len(result.matrix.images)
    assert "200 px window" in result.export("md")
    suite = write_text(Path("s.yaml"), "extends: robustness")
    assert (
        cli("preview", suite, data / "real/0.png", "--out", "sheet.png", "--plugin", PLUGINS)[0]
        == 0
    )
    assert Image.open("sheet.png").size == (6 * 228, 3 * 246)
