import io

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional
from torchvision import transforms

from aigc_bench.engine.linearisation import measure_jacobian
from aigc_bench.sdk import PluginError
from aigc_bench_detectors.models.inputs import KeepNativeSize, ResizeAndCrop, ResizeToSquare
from aigc_bench_detectors.published.preprocessing import FiveWindows, PaddedCrop
from support import make_image

TRANSFORM = transforms.Compose(
    [
        transforms.Resize((24, 36), transforms.InterpolationMode.BICUBIC),
        transforms.ToTensor(),
        transforms.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.4)),
    ]
)


@pytest.mark.parametrize("size", [(11, 17), (24, 36), (190, 131)])
def test_the_gradient_equals_that_of_torch(size):
    pixels = torch.zeros(*size, 3, requires_grad=True)
    resized = functional.interpolate(
        pixels.permute(2, 0, 1)[None], (24, 36), mode="bicubic", antialias=True
    )
    outputs = resized[0] / 255 / torch.tensor([0.2, 0.3, 0.4])[:, None, None]
    weights = np.random.default_rng(0).standard_normal((3, 24, 36), np.float32)
    (outputs * torch.tensor(weights)).sum().backward()
    actual = measure_jacobian(TRANSFORM, *size).backpropagate(weights)
    assert np.linalg.norm(actual - pixels.grad.numpy()) < 0.08 * pixels.grad.norm()


@pytest.mark.parametrize(
    "preprocessor",
    [
        KeepNativeSize(),
        PaddedCrop(32),
        PaddedCrop(64),
        FiveWindows(4, 24),
        FiveWindows(4, 64),
        ResizeToSquare(20, Image.Resampling.LANCZOS),
        ResizeAndCrop(64, 80),
        lambda image: np.asarray(image)[::-1, :, ::-1],
        lambda image: np.asarray(image.convert("L")),
    ],
)
def test_backpropagation_predicts_the_change_of_a_linear_score(preprocessor):
    pixels = np.asarray(make_image(0, (71, 45), roughness=5)).clip(40, 215)
    before = preprocessor(Image.fromarray(pixels)).astype(np.float32)
    weights = np.random.default_rng(0).standard_normal(before.shape, np.float32)
    gradient = measure_jacobian(preprocessor, 45, 71).backpropagate(weights)
    offset = 30 * np.sign(gradient)
    after = preprocessor(Image.fromarray((pixels + offset).astype(np.uint8)))
    assert (gradient * offset).sum() == pytest.approx((weights * (after - before)).sum(), rel=0.03)


def compress(image):
    image.save(saved := io.BytesIO(), "JPEG", quality=50)
    return np.asarray(Image.open(saved))


@pytest.mark.parametrize(
    "preprocessor",
    [
        compress,
        lambda image: np.abs(np.fft.fft2(np.asarray(image), axes=(0, 1))),
        lambda image: np.array(image.histogram()),
        lambda image: np.asarray(image.rotate(30)),
        lambda image: np.zeros((4, 4, 3)),
    ],
)
def test_other_preprocessing_gets_no_gradient(preprocessor):
    with pytest.raises(PluginError, match="no gradient"):
        measure_jacobian(preprocessor, 32, 40)
