import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter

from aigc_bench.plugins.registry import load_registry
from support import make_image

CLASSES = load_registry().degradations
FAMILIES = {
    "jpeg": {"quality": 10},
    "blur": {"sigma": 2},
    "downscale": {"factor": 0.25},
    "noise": {"sigma": 0.1},
    "jitter": {"brightness": 0.2, "contrast": 0.2, "saturation": 0.2},
    "crop": {"fraction": 0.8},
}


def apply(use, image, seed=0, **settings):
    return np.asarray(CLASSES[use](**settings).apply(image, np.random.default_rng(seed)))


@given(st.sampled_from(list(FAMILIES)), st.integers(1, 40), st.integers(1, 40))
def test_size_is_preserved_and_output_is_deterministic(use, width, height):
    image = make_image(0, (width, height))
    result = apply(use, image, **FAMILIES[use])
    assert (result.shape, result.dtype) == ((height, width, 3), np.uint8)
    assert np.array_equal(result, apply(use, image, **FAMILIES[use]))


@pytest.mark.parametrize("sigma", [0, 0.2, 0.5, 1, 2, 15])
def test_blur_equals_scipy_rounded(sigma):
    image = make_image(1, (60, 45))
    exact = gaussian_filter(np.asarray(image, float), (sigma, sigma, 0), mode="reflect")
    assert np.abs(apply("blur", image, sigma=sigma) - exact).max() <= 0.501


def test_jpeg_is_pillows_default():
    image, file = make_image(2), io.BytesIO()
    image.save(file, "JPEG", quality=50, subsampling="4:2:0")
    assert np.array_equal(apply("jpeg", image, quality=50), np.asarray(Image.open(file)))


def test_noise_has_its_deviation_and_no_bias():
    change = apply("noise", Image.new("RGB", (300, 300), (128,) * 3), sigma=0.02) - 128.0
    assert change.mean() == pytest.approx(0, abs=0.05)
    assert change.std() == pytest.approx(5.1, abs=0.05)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("brightness", {(82, 40, 160), (124, 60, 240)}),
        ("contrast", {(106, 64, 184), (100, 36, 216)}),  # about the mean, 117.67
        ("saturation", {(99, 57, 177), (107, 43, 223)}),  # about the luma, 82.95
    ],
)
def test_jitter_uses_both_signs(setting, expected):
    image = Image.new("RGB", (2, 2), (103, 50, 200))
    actual = {tuple(apply("jitter", image, seed, **{setting: 0.2})[0, 0]) for seed in range(12)}
    assert actual == expected


def test_downscale_averages_areas():
    stripes = np.tile(np.array([0, 0, 0, 200], np.uint8)[None, :, None], (16, 4, 3))
    assert (apply("downscale", Image.fromarray(stripes), factor=0.25) == 50).all()


def test_crop_keeps_exactly_the_centre():
    image = Image.new("RGB", (20, 10))
    image.paste("white", (2, 1, 18, 9))
    assert apply("crop", image, fraction=0.8).min() == 255
    assert apply("crop", image, fraction=0.9).min() == 0


def test_window_takes_native_pixels_and_never_pads():
    large, small = make_image(3, (205, 300)), make_image(3, (50, 30))
    assert np.array_equal(apply("window", large), np.asarray(large)[50:250, 2:202])
    assert np.array_equal(apply("window", small), np.asarray(small)[:, 10:40])
