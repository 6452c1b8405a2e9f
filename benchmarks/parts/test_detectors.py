"""Small real models where they exist, and seeded weights for the rest.

../published_speed.py times the published detectors.
"""

from pathlib import Path

import numpy as np
import pytest

import aigc_bench
import aigc_bench.sdk
from aigc_bench import Batch, FactDetector
from aigc_bench.data.dataset import load_dataset
from aigc_bench.engine.run import start_engine
from aigc_bench.engine.runner import predict_batch
from aigc_bench.plugins.registry import load_registry
from aigc_bench.suite.load import load_suite
from aigc_bench_detectors.published.detectors import PUBLISHED
from inputs import make_photo, write_onnx_model

DETECTORS = load_registry().detectors
METADATA_DETECTORS = [name for name, cls in DETECTORS.items() if issubclass(cls, FactDetector)]


def build_settings(name, fixture):
    small = {"backbone": "dinov2-small"}
    return {
        **dict.fromkeys(("rigid", "minder", "warpad", "linear-probe"), lambda: small),
        **dict.fromkeys(("aeroblade", "hfi"), lambda: {"crop": 64}),
        "classifier": lambda: {"source": str(fixture("tiny_backbone")(labels=["real", "fake"]))},
        "resnet-checkpoint": lambda: fixture("resnet_checkpoint")[1],
        "dire": lambda: (
            fixture("resnet_checkpoint")[1]
            | {"pipeline": str(fixture("tiny_pipeline")), "size": 16}
        ),
        "onnx": lambda: write_onnx_model(Path("model.onnx")),
        "dual-tower": lambda: {"towers": ["dinov2-small"], "depth": 0, "epochs": 1},
    }[name]()


@pytest.mark.parametrize(("count", "side"), [(1, 200), (8, 1024)])
@pytest.mark.parametrize("name", sorted(DETECTORS.keys() - {*METADATA_DETECTORS, *PUBLISHED}))
def test_detector(benchmark, request, name, count, side):
    benchmark.group = f"detectors, {count} x {side} px"
    changes = {f"{name}.{k}": v for k, v in build_settings(name, request.getfixturevalue).items()}
    suite = load_suite("robustness", detectors=[name], settings=changes, limit=40)
    images = [make_photo(n, (side, side)) for n in range(count)]
    with start_engine(suite, {}) as engine:
        resolved, _ = engine.resolve_detectors(load_dataset(suite, engine.keys.cache))
        detector = engine.load_detector(resolved[name])
        predictions = benchmark(lambda: predict_batch(detector, Batch.of(images), [""] * count))
    assert len(predictions) == count


@pytest.mark.parametrize("count", [200, 20_000])
@pytest.mark.parametrize("name", METADATA_DETECTORS)
def test_metadata_detector(benchmark, name, count):
    benchmark.group = f"metadata detectors, {count:,} samples"
    rng, samples = np.random.default_rng(0), np.array([f"v{n}" for n in range(count)])
    Path("s.csv").write_text("name,score\n" + "".join(f"{sample},1\n" for sample in samples))
    settings = {"ensemble": {"rows": ["a", "b"]}, "scores": {"file": "s.csv"}}.get(name, {})
    detector = DETECTORS[name](**settings)
    numeric_columns = (
        "width",
        "height",
        "bytes",
        "jpeg_quality",
        "score:a",
        "score:b",
        "has_exif",
        "has_colour_profile",
    )
    metadata = {key: rng.integers(1, 100, count) for key in numeric_columns}
    metadata |= {"view": samples, "format": rng.choice(["PNG", "JPEG"], count)}

    def predict():
        detector.setup(aigc_bench.sdk.Runtime())
        return detector.predict(metadata, np.arange(count) % 2 == 1, metadata)

    assert len(benchmark(predict)) == count
