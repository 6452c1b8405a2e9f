import shutil
from pathlib import Path

import numpy as np
import pytest
from torchvision import transforms

import aigc_bench
from aigc_bench import Batch
from aigc_bench.sdk import PluginError, Runtime, logger
from aigc_bench_detectors.adapters.onnx_file import OnnxFile
from support import count_computed, get_scores, make_image, write_text
from tiny_onnx import SIDE, linear_model, seeded_weights

IMAGES = [make_image(number, (41, 30)) for number in range(3)]
SQUARE = transforms.Resize((SIDE, SIDE))
IMAGENET = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
BICUBIC = transforms.InterpolationMode.BICUBIC
TENSOR = transforms.ToTensor()
SUITE = "detectors: [{use: onnx, file: model.onnx, size: 16, normalisation: Unit}]"


def compute_scores(file, **settings):
    detector = OnnxFile(file=file, **{"size": SIDE, "normalisation": "unit"} | settings)
    detector.weights()
    detector.setup(Runtime())
    return detector.score(Batch.of(IMAGES))


@pytest.mark.parametrize(
    ("model", "settings", "steps"),
    [
        ({}, {"normalisation": "imagenet"}, [SQUARE, TENSOR, IMAGENET]),
        ({}, {"normalisation": "signed"}, [SQUARE, TENSOR, lambda x: 2 * x - 1]),
        ({}, {"normalisation": "bytes"}, [SQUARE, TENSOR, lambda x: 255 * x]),
        (
            {},
            {"normalisation": {"mean": IMAGENET.mean, "std": IMAGENET.std}, "channels": "bgr"},
            [SQUARE, TENSOR, IMAGENET, lambda x: x.flip(0)],
        ),
        ({}, {"size": None, "crop": SIDE}, [transforms.CenterCrop(SIDE), TENSOR]),
        (
            {},
            {"size": 20, "crop": SIDE, "interpolation": "bicubic"},
            [transforms.Resize(20, BICUBIC), transforms.CenterCrop(SIDE), TENSOR],
        ),
        ({"shape": ("n", SIDE, SIDE, 3)}, {}, [SQUARE, TENSOR, lambda x: x.permute(1, 2, 0)]),
        ({"shape": ("batch_size", "num_channels", "height", "width")}, {}, [SQUARE, TENSOR]),
        ({"shape": ("n", "c", SIDE, SIDE)}, {}, [SQUARE, TENSOR]),
        ({"shape": (None,) * 4}, {"layout": "nchw"}, [SQUARE, TENSOR]),
        ({"shape": ("n", "h", "w", "c")}, {}, [SQUARE, TENSOR, lambda x: x.permute(1, 2, 0)]),
        ({"shape": (1, 3, SIDE, SIDE)}, {}, [SQUARE, TENSOR]),
        ({"shape": (2, 3, SIDE, SIDE)}, {}, [SQUARE, TENSOR]),
        (
            {"outputs": ("logits", "chances")},
            {"output": "chances", "output_is": "probabilities"},
            [SQUARE, TENSOR],
        ),
    ],
)
def test_scores_equal_those_after_torchvision(model, settings, steps):
    inputs = np.stack([transforms.Compose(steps)(image).flatten() for image in IMAGES])
    logits = inputs @ seeded_weights()
    actual = compute_scores(linear_model(**model), **settings)
    assert actual == pytest.approx(logits[:, 1] - logits[:, 0], rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ({}, {"size": 224}, "Set `size` or `crop`"),
        ({}, {"size": None}, "Set `size` or `crop`"),
        ({"shape": (None,) * 4}, {}, "channels first or last"),
        ({"shape": ("n", 1, 48, SIDE)}, {}, "Export it with one input"),
        ({"shape": ("n", 768)}, {}, "Export it with one input"),
        ({"outputs": ("logits", "chances")}, {}, "logits, chances"),
    ],
)
def test_an_ambiguous_model_is_rejected(model, settings, message):
    with pytest.raises(PluginError, match=message):
        compute_scores(linear_model(**model), **settings)


def test_a_softmax_output_requires_output_is():
    with pytest.raises(aigc_bench.CannotContinue, match="`output_is`"):
        compute_scores(linear_model(outputs=("chances",)))


def test_running_on_the_cpu_beside_a_gpu_is_reported(monkeypatch):
    warnings = []
    monkeypatch.setattr(logger, "warning", warnings.append)
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    for device in ("cpu", "cuda:1"):
        OnnxFile(file=linear_model(), size=SIDE, normalisation="unit").setup(Runtime(device))
    assert len(warnings) == 1 and "on the CPU, not on cuda:1" in warnings[0]


def test_another_kind_of_file_is_refused():
    with pytest.raises(PluginError, match="not an ONNX file"):
        compute_scores(write_text(Path("model.onnx"), "version https://git-lfs"))


def test_weights_beside_the_file_are_in_the_key_and_in_a_saved_model(run, data):
    external = {"save_as_external_data": True, "location": "model.data"}
    graph = linear_model(**external).read_bytes()
    first = run(SUITE)
    Path("model.data").unlink()
    assert "'model.data', which is not in" in run(SUITE).failed["onnx"]
    assert linear_model(seed=1, **external).read_bytes() == graph
    second = run(SUITE, workers=1)
    assert count_computed(second) == {"onnx": 60} and get_scores(second) != get_scores(first)

    suite = write_text(Path("train.yaml"), f"splits: {{val: 0.5}}\n{SUITE}")
    aigc_bench.train(suite, detector="onnx", data=data, out="saved", workers=0)
    shutil.move("saved", "moved")
    Path("model.data").unlink()
    moved = run("detectors: [{model: moved, as: onnx}]")
    assert get_scores(moved) == pytest.approx(get_scores(second), abs=1e-5)
