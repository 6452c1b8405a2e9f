"""Directories that released commits wrote, from seeded detectors and synthetic images.

Every later release must open them. Never rewrite them.
"""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import aigc_bench
from aigc_bench.runs.records.run import EarlyStop
from support import make_image, save_image

RELEASED = Path(__file__).parent
FIRST, SECOND = RELEASED / "format-1", RELEASED / "format-1-8deef3d"
MODELS = {FIRST / "model": json.loads((FIRST / "detections.json").read_text())} | {
    SECOND / "models" / name: expected
    for name, expected in json.loads((SECOND / "detections.json").read_text()).items()
}


def get_test_id(path):
    return str(path.relative_to(RELEASED))


@pytest.mark.parametrize("record", sorted(RELEASED.rglob("run.json")), ids=get_test_id)
def test_run_directory_gives_the_stored_metrics(record):
    run = aigc_bench.open_run(record.parent)
    stored = list(csv.DictReader(record.with_name("leaderboard.csv").read_text().splitlines()))
    assert len(stored) == len(run.leaderboard) > 0
    for expected, actual in zip(stored, run.leaderboard, strict=True):
        for column, text in expected.items():
            if isinstance(actual[column], float):
                # NumPy does not guarantee the same resamples from one version to the next.
                tolerance = 0.05 if column.endswith(("_low", "_high")) else 1e-12
                assert actual[column] == pytest.approx(float(text), abs=tolerance)
            elif column != "impact":
                assert text == ("" if actual[column] is None else str(actual[column]))
    assert list(run.failed) == (["broken"] if FIRST in record.parents else [])
    detector = stored[0]["detector"]
    assert all(detector in run.export(format) for format in ("md", "csv", "json", "tex", "html"))
    assert aigc_bench.compare(run, run).passed


@pytest.mark.parametrize("model", MODELS, ids=get_test_id)
def test_model_directory_gives_the_stored_verdicts(model):
    images = [
        save_image(make_image(seed), Path(f"{seed}.png")) for seed in range(len(MODELS[model]))
    ]
    detections = aigc_bench.detect(images, model=model, precision="fp32", workers=0)
    for actual, (*expected, verdict) in zip(detections, MODELS[model], strict=True):
        values = np.array([[actual.score, actual.probability, actual.eqi], expected], float)
        np.testing.assert_allclose(*values, rtol=0.01, equal_nan=True)
        assert actual.verdict == verdict


def test_the_stored_keys_of_a_margin_run_are_read():
    stored = {"margin": 0.01, "images": 5, "of_images": 9, "is_reached": True}
    assert EarlyStop.model_validate(stored).model_dump().items() >= stored.items()
