import numpy as np
import pytest

import aigc_bench
from support import SHARED, make_image, needs_shared, save_image


def compute_aucs(data, **options):
    return {s.fact: s.auc for s in aigc_bench.audit(data, **options).data.shortcuts}


@pytest.fixture
def biased(tmp_path):
    """Square: half of real, all generated images. JPEG: 3/4 of real, no generated images."""
    for n in range(80):
        ending, options = ("jpg", {"quality": 75}) if n % 4 else ("png", {})
        save_image(
            make_image(n, (32, 32 if n < 40 else 48)),
            tmp_path / f"data/real/{n}.{ending}",
            **options,
        )
        save_image(make_image(100 + n, (32, 32)), tmp_path / f"data/fake/{n}.png")
    return tmp_path / "data"


def test_shortcuts_by_hand_and_their_remedy(biased):
    before = aigc_bench.audit(biased).data.shortcuts
    assert (
        compute_aucs(biased).items()
        >= {"being square": 0.75, "format": 0.875, "width": 0.5}.items()
    )
    assert "quality: 75" in before[-1].remedy
    after = aigc_bench.audit(biased, balance=["aspect", "format"]).data
    assert "left 20 of 160" in after.notes[0]
    assert (
        compute_aucs(biased, balance=["aspect", "format"]).items()
        >= {"being square": 0.5, "format": 0.5}.items()
    )


def test_the_control_detector_finds_the_shortcut(biased, run):
    result = run("conditions: [clean, {use: blur, sigma: 1}]\ndetectors: [metadata-only]")
    (entry,) = result.standings
    assert entry["clean_auc"] == entry["mean_auc"] > 0.85
    assert "(control)" in result.export("md") and "File metadata alone predicts" in result.export(
        "md"
    )


def test_the_control_detector_cannot_memorise_labels(tmp_path, run):
    sizes = np.random.default_rng(0).integers(20, 55, (200, 2)).tolist()
    for n in range(200):
        save_image(
            make_image(n, tuple(sizes[n])),
            tmp_path / f"data/{('real', 'fake')[n % 2]}/{n}.png",
        )
    assert run("detectors: [metadata-only]").standings[0]["clean_auc"] < 0.7


@needs_shared
def test_the_corpus():
    before, after = (
        compute_aucs(SHARED / "corpus"),
        compute_aucs(SHARED / "corpus", balance=["aspect", "format"]),
    )
    assert (before["being square"], before["format"]) == pytest.approx((0.84, 0.69), abs=0.006)
    assert after["being square"] == after["format"] == 0.5
