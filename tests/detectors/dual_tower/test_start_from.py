"""Fine-tuning from a checkpoint in AquaForge8's layout."""

from functools import partial
from pathlib import Path

import pytest
import timm
import torch
from pydantic import ValidationError

import aigc_bench
import seeded_checkpoints as seeded
from aigc_bench import Batch
from aigc_bench.sdk import Runtime
from aigc_bench_detectors.published.detectors import Aquaforge8
from aigc_bench_detectors.trainable.dual_tower.detector import DualTower
from aigc_bench_detectors.trainable.dual_tower.network import Predictor
from support import write_text

NARROW_WIDTHS = {1024: 16, 2048: 32, 4096: 64}
SUITE = """
splits: {val: [sdxl_vae], test: [flux1_vae]}
conditions: [clean]
detectors:
  - {use: dual-tower, start_from: aquaforge8.pth, depth: 1, views: 2, epochs: 1, batch_size: 8,
     accumulate: 1, tower_lr: 1e-9, head_lr: 1e-9}
"""


@pytest.fixture
def narrow_checkpoint(monkeypatch):
    create_model = partial(timm.create_model, depth=1, embed_dim=16, num_heads=2)
    monkeypatch.setattr(timm, "create_model", create_model)
    layout = {
        name: [NARROW_WIDTHS.get(side, side) for side in shape]
        for name, shape in seeded.load_recorded()["layouts"]["aquaforge8"].items()
    }
    case = {"files": {"checkpoint": "aquaforge8"}}
    return seeded.write_files(case, Path(), 1, {"aquaforge8": layout})["checkpoint"]


def test_a_fine_tune_starts_at_the_released_logits_and_lineages(narrow_checkpoint, data):
    released, images = (
        Aquaforge8(checkpoint=narrow_checkpoint),
        seeded.load_images([(230, 210)] * 3),
    )
    released.setup(Runtime())
    suite = write_text(Path("s.yaml"), SUITE)
    aigc_bench.train(suite, detector="dual-tower", out="model", data=data, workers=0, limit=12)
    narrow_checkpoint.unlink()

    (bundled_file,) = Path("model").rglob("start*")
    settings = DualTower(start_from=str(bundled_file), depth=1)
    with torch.no_grad():
        logits, _ = Predictor(settings, Path("model/model.safetensors"), Runtime())(
            Batch.of(images)
        )
        assert logits == pytest.approx(released.score(Batch.of(images)), abs=1e-3)
    assert "gan_biggan" in settings.seen_lineages() and not DualTower().seen_lineages()
    assert len(aigc_bench.load_model("model").predict(images)) == 3


@pytest.mark.parametrize(
    "settings", [{"depth": 0}, {"taps": "every"}, {"towers": "clip-b32"}, {"start_from": "dda"}]
)
def test_a_start_that_does_not_fit_the_settings_is_refused(settings):
    with pytest.raises(ValidationError, match="start_from"):
        DualTower(**{"start_from": "aquaforge8"} | settings)
