"""The cached draws, lookup tables and skipped copies give the pixels of the direct formulas."""

import itertools

import numpy as np
import pytest
from PIL import Image

from aigc_bench.plugins.degradation import apply_degradation
from aigc_bench.plugins.registry import load_registry
from aigc_bench_degradations import noise
from support import build_with_example_settings, make_image

CLASSES = load_registry().degradations


class CountingGenerator(np.random.Generator):
    draw_count = 0

    def standard_normal(self, *arguments):
        self.draw_count += 1
        return super().standard_normal(*arguments)


@pytest.mark.parametrize("is_cached", [True, False])
def test_noise_is_drawn_once_per_image_and_state(is_cached, monkeypatch):
    monkeypatch.setattr(noise, "MAX_CACHED_PIXELS", 10_000 * is_cached)
    image, draw_counts = make_image(0, (33, 21)), []
    for seed, sigma in [(1, 0.02), (1, 0.05), (1, 0.1), (2, 0.1)]:
        rng, reference_rng = CountingGenerator(np.random.PCG64(seed)), np.random.default_rng(seed)
        normals = reference_rng.standard_normal((21, 33, 3), np.float32)
        expected = np.rint(np.asarray(image) + 255 * sigma * normals).clip(0, 255)
        assert np.array_equal(apply_degradation(noise.Noise(sigma=sigma), image, rng), expected)
        # The next step of a random chain continues from this state.
        assert rng.bit_generator.state == reference_rng.bit_generator.state
        draw_counts.append(rng.draw_count)
    assert draw_counts == ([1, 0, 0, 1] if is_cached else [1, 1, 1, 1])
    key = id(image)
    del image
    assert key not in noise._last_draws


@pytest.mark.parametrize("amounts", list(itertools.product([0, 0.2, 0.77], repeat=3)))
def test_jitter_equals_the_per_pixel_formula(amounts):
    jitter = CLASSES["jitter"](brightness=amounts[0], contrast=amounts[1], saturation=amounts[2])
    for seed in range(4):
        pixels = np.random.default_rng(seed).integers(256, size=(50, 60, 3), dtype=np.uint8)
        signs = np.random.default_rng(seed).choice([-1, 1], size=3).tolist()
        gain = 1 + signs[0] * amounts[0]
        values = pixels.astype(np.float32) * gain
        values += signs[1] * amounts[1] * (values - gain * float(pixels.mean(dtype=np.float64)))
        luma = 0.299 * values[..., 0] + 0.587 * values[..., 1] + 0.114 * values[..., 2]
        values += signs[2] * amounts[2] * (values - luma[..., None])
        actual = jitter.apply(Image.fromarray(pixels), np.random.default_rng(seed))
        assert np.array_equal(actual, np.rint(values).clip(0, 255))


@pytest.mark.parametrize("name", sorted(CLASSES.keys() - {"autoencoder", "pgd", "square"}))
def test_built_ins_preserve_their_input(name):
    image = make_image(0, (70, 50))
    expected = image.tobytes(), dict(image.info)
    degradation = build_with_example_settings(CLASSES[name])
    output = apply_degradation(degradation, image, np.random.default_rng(0))
    assert degradation.preserves_input and output is not image
    assert (image.tobytes(), image.info) == expected


def test_a_subclass_of_a_built_in_gets_a_copy():
    class Erase(CLASSES["flip"]):
        def apply(self, image, rng):
            image.paste("black", (0, 0, *image.size))
            return image

    image = make_image(0)
    apply_degradation(Erase(), image, np.random.default_rng(0))
    assert image.tobytes() == make_image(0).tobytes()
