"""AIDE's and SPAI's inputs against independent implementations, and composite networks."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional
from torchvision.transforms.functional import five_crop

import seeded_checkpoints as seeded
from aigc_bench import Batch
from aigc_bench.sdk import PluginError, Runtime
from aigc_bench_detectors.published.composite_inputs import ExtremeWindows, Tiles
from aigc_bench_detectors.published.detectors import PUBLISHED

CASES = seeded.load_recorded()["cases"]


def make_noise(height, width):
    return np.random.default_rng([height, width]).integers(0, 256, (height, width, 3), np.uint8)


def create_narrow_detector(name, monkeypatch):
    seeded.truncate_transformers(monkeypatch)
    settings = seeded.write_files(CASES[name], Path(), seeded.FEW_BLOCKS)
    return PUBLISHED[name.partition("/")[0]](**settings)


def test_aide_selects_the_two_smoothest_and_the_two_most_textured_windows():
    # The noise's amplitude grows to the right, and only one row of windows fits.
    pixels = (128 + (make_noise(40, 130) - 128.0) * np.linspace(0, 1, 130)[:, None]).astype("uint8")
    parts = [pixels[:32, left : left + 32] for left in (0, 16, 96, 80)] + [pixels]
    for actual, part in zip(ExtremeWindows()(Image.fromarray(pixels)), parts, strict=True):
        tensor = torch.tensor(part).permute(2, 0, 1)[None].float()
        expected = functional.interpolate(tensor, 256, mode="bilinear")[0].permute(1, 2, 0)
        np.testing.assert_allclose(actual, expected, atol=0.01)


@pytest.mark.parametrize(("height", "width"), [(1, 230), (37, 225), (447, 671), (227, 2)])
def test_spai_takes_five_crops_of_a_reflected_image_with_under_four_tiles(height, width):
    pixels, rows, columns = make_noise(height, width), max(0, 224 - height), max(0, 224 - width)
    margins = rows // 2, rows - rows // 2, columns // 2, columns - columns // 2
    padded = torch.tensor(cv2.copyMakeBorder(pixels, *margins, cv2.BORDER_REFLECT_101))
    expected = torch.stack(five_crop(padded.permute(2, 0, 1), 224)).permute(0, 2, 3, 1)
    np.testing.assert_array_equal(Tiles()(Image.fromarray(pixels)), expected)


def test_spai_drops_the_remainder_of_an_image_with_four_tiles():
    pixels = make_noise(300, 900)
    expected = np.split(pixels[:224, :896], 4, axis=1)
    np.testing.assert_array_equal(Tiles()(Image.fromarray(pixels)), expected)


@pytest.mark.parametrize("name", ["fatformer", "spai", "omniaid/v1", "omniaid/dino-v2"])
def test_the_gradient_predicts_the_change_of_the_logit(name, monkeypatch):
    detector = create_narrow_detector(name, monkeypatch)
    detector.setup(Runtime())
    pixels = detector.get_preprocessor()(*seeded.load_images([(224, 224)]))
    batch, leaf = Batch.of([]), torch.tensor(pixels, dtype=torch.float32, requires_grad=True)

    def compute_logit(values):
        batch.prepared, batch.stack_prepared = lambda _: [values], lambda _: values[None]
        return detector.score_with_gradients(batch)[0]

    compute_logit(leaf).backward()
    step = 0.002 * leaf.grad / leaf.grad.square().sum()
    with torch.no_grad():
        change = compute_logit(leaf + step) - compute_logit(leaf - step)
    assert float(change) == pytest.approx(0.004, rel=0.1)


def test_omniaid_rejects_experts_that_its_router_cannot_select(monkeypatch):
    detector = create_narrow_detector("omniaid/sd14", monkeypatch)
    state = torch.load(detector.checkpoint, weights_only=False)["model"]
    for name in ("gating_network.network.2.weight", "gating_network.network.2.bias"):
        state[name] = state[name][:1]
    torch.save(state, detector.checkpoint)
    with pytest.raises(PluginError, match=r"_experts\.2', which its router cannot select"):
        detector.setup(Runtime())
