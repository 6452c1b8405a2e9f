"""Built-in detectors and degradations still give the outputs of commit 8deef3d."""

import json
from pathlib import Path

import numpy as np

import recorded_outputs

EXPECTED = json.loads(Path(__file__).with_name("outputs.json").read_text())


def test_degradations_give_the_recorded_pixels():
    actual = recorded_outputs.compute_pixel_hashes()
    assert {name: actual[name] for name in EXPECTED["pixel_hashes"]} == EXPECTED["pixel_hashes"]


def test_detectors_give_the_recorded_scores(tmp_path):
    """`test_published.py` checks the published detectors, against their authors' logits."""
    for name, actual in recorded_outputs.compute_scores(tmp_path).items():
        expected = EXPECTED["scores"][name]
        # Another CPU or thread count rounds differently, and a fit amplifies the difference.
        np.testing.assert_allclose(actual, expected, atol=0.02 * np.std(expected), err_msg=name)
