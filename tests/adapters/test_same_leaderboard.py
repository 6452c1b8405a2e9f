"""One small network, reached in four ways."""

import json
import venv
from pathlib import Path

import pytest
import torch
from torch import nn
from torchvision import transforms

from aigc_bench.plugins.scaffold import TEMPLATES
from aigc_bench_detectors import CommandDetector, wrap
from mock_vendor import PLUGIN
from support import get_scores, write_text

SUITE = """
splits: {val: 0.3}
finish: [{use: window, size: 12}]
conditions: [clean, {use: jpeg, quality: 50}, {use: blur, sigma: 1}]
detectors:
  - {use: onnx, file: network.onnx, size: 12, normalisation: unit}
  - vendor
"""
# The same network and a PNG reader, for a Python that has no package offset all.
PLAIN_PYTHON = """
import importlib.util, json, math, struct, zlib

assert not any(map(importlib.util.find_spec, ["aigc_bench", "numpy", "PIL", "torch"]))
W1, B1, W2, B2 = json.load(open("weights.json"))


def read_pixels(path):
    data, offset, packed = open(path, "rb").read(), 8, b""
    while offset < len(data):
        size, kind = struct.unpack(">I4s", data[offset : offset + 8])
        packed += data[offset + 8 : offset + 8 + size] if kind == b"IDAT" else b""
        offset += size + 12
    raw, above, values = zlib.decompress(packed), [0] * 39, []
    for start in range(0, len(raw), 37):
        row = [0, 0, 0]
        for x, byte in enumerate(raw[start + 1 : start + 37]):
            a, b, c = row[x], above[x + 3], above[x]
            nearest = min((a, b, c), key=lambda value: abs(a + b - c - value))
            row.append((byte + (0, a, b, (a + b) // 2, nearest)[raw[start]]) % 256)
        above, values = row, values + row[3:]
    return [value / 255 for channel in range(3) for value in values[channel::3]]


def apply_layer(weights, biases, inputs):
    return [sum(w * x for w, x in zip(row, inputs)) + bias for row, bias in zip(weights, biases)]


def score_image(path):
    real, fake = apply_layer(W2, B2, [max(x, 0) for x in apply_layer(W1, B1, read_pixels(path))])
    return fake - real
"""


class Child(CommandDetector):
    def command(self):
        return ["bare/bin/python", "serve.py"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_wrap_onnx_a_child_and_a_service_agree(run, data, vendor):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(432, 16), nn.ReLU(), nn.Linear(16, 2))
    to_tensor = transforms.ToTensor()
    torch.onnx.export(network, (torch.zeros(1, 3, 12, 12),), "network.onnx", dynamo=False)
    write_text(
        Path("weights.json"), json.dumps([tensor.tolist() for tensor in network.parameters()])
    )
    serve = (TEMPLATES / "serve.txt").read_text().replace("-os.path.getsize", "score_image")
    probability_code = '; response["probability"] = 1 / (1 + math.exp(-response["score"]))'
    serve = serve.replace("\n    except", f"{probability_code}\n    except")
    plugin = "import math\nfrom aigc_bench import Assessment\n" + PLUGIN.replace(
        'response.json()["score"]',
        'Assessment(x := response.json()["score"], 1 / (1 + math.exp(-x)))',
    )
    write_text(Path("serve.py"), PLAIN_PYTHON + serve)
    venv.create("bare", symlinks=True)
    vendor.score = lambda image: network(to_tensor(image)[None]).diff().item()

    result = run(
        SUITE,
        detectors=["onnx", "vendor", {"wrapped": wrap(network, to_tensor), "child": Child()}],
        plugins=[write_text(Path("vendor.py"), plugin)],
        precision="fp32",
        workers=2,
    )
    assert not result.failed
    scores = get_scores(result)
    max_difference = max(
        abs(score - scores["wrapped", *sample[1:]]) for sample, score in scores.items()
    )
    print(f"{len(scores) // 4} samples per detector, largest score difference {max_difference:.1e}")
    assert max_difference < 1e-6 and len(set(scores.values())) > len(scores) / 4

    def get_metrics(detector):
        lines = [line for line in result.leaderboard if line["detector"] == detector]
        return [{k: v for k, v in line.items() if k != "detector"} for line in lines]

    assert get_metrics("wrapped")
    for detector in ("onnx", "vendor", "child"):
        for actual, expected in zip(get_metrics(detector), get_metrics("wrapped"), strict=True):
            for key, value in expected.items():
                assert actual[key] == pytest.approx(value, abs=1e-6), (detector, key)
