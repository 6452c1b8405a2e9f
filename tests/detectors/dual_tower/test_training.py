import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file

import aigc_bench
from aigc_bench_detectors.models import encoders
from aigc_bench_detectors.trainable.dual_tower import towers
from aigc_bench_detectors.trainable.dual_tower.settings import Settings
from support import make_image, save_image, write_text

SUITE = """
splits: {val: [sdxl_vae], test: [flux1_vae]}
prepare: [{use: window, size: 24}]
conditions: [clean, {use: jpeg, quality: [90, 70, 10]}, {use: blur, sigma: [1, 2]}]
detectors:
  - {use: dual-tower, as: tuned, towers: [tiny, tiny], depth: 1, views: 4, epochs: 2,
     batch_size: 7, accumulate: 1, tower_lr: 1e-3}
  - {use: dual-tower, as: frozen, towers: [tiny, other], depth: 0, views: 4}
  - {use: dual-tower, as: tapped, towers: [tiny], depth: all, taps: every, window: 112, views: 4,
     epochs: 2, batch_size: 6, tower_lr: 1e-4}
"""
COMMAND = ["-m", "aigc_bench", "train", "s.yaml", "--data", "data", "--precision", "fp32"]
COMMAND += ["--device", "cpu", "--workers", "0"]


@pytest.fixture
def train(data, tiny_backbone):
    tiny_backbone("tiny", 0), tiny_backbone("other", 1)
    suite = write_text(Path("s.yaml"), SUITE)

    def train_model(out, detector="tuned", **options):
        options = {"workers": 0, "cache": f"{out}-cache", "precision": "fp32"} | options
        aigc_bench.train(suite, detector=detector, out=out, data=data, device="cpu", **options)
        return load_file(Path(out, "model.safetensors"))

    return train_model


def assert_close(first, second):
    assert first.keys() == second.keys()
    for name in first:
        # The key bias does not affect attention, so Adam amplifies rounding errors in its gradient.
        if not name.endswith("qkv.bias"):
            torch.testing.assert_close(first[name], second[name], rtol=0, atol=1e-4, msg=name)


def test_the_default_towers_have_608_million_parameters(monkeypatch):
    def build_encoder(name, size):
        network = timm.create_model("vit_large_patch14_dinov2", img_size=size)
        return encoders.Encoder(network, [0.0] * 3, [1.0] * 3)

    monkeypatch.setattr(towers, "backbone_files", lambda name: {"name": name})
    monkeypatch.setattr(towers, "load_encoder", build_encoder)
    settings = Settings()
    assert settings.towers == ["dinov2-large"] * 2
    with torch.device("meta"):
        built = [towers.load_trainable_tower(name, settings) for name in settings.towers]
    assert sum(p.numel() for t in built for p in t.parameters()) == pytest.approx(608e6, rel=0.01)
    frozen = {name.split(".")[2] for name, p in built[0].named_parameters() if not p.requires_grad}
    assert frozen == {"cls_token", "pos_embed", "patch_embed"}


@pytest.mark.parametrize(("name", "width"), [("clip-b32", 512), ("resnet50", 2048)])
def test_clip_and_resnet_towers_get_gradients(name, width):
    tower = towers.load_trainable_tower(name, Settings(depth=1))
    features = tower(torch.zeros(1, 224, 224, 3, dtype=torch.uint8))
    features.square().sum().backward()
    assert features.shape == (1, width)
    assert all((p.grad is not None) == p.requires_grad for p in tower.parameters())


def test_two_frozen_copies_are_refused(check):
    with pytest.raises(aigc_bench.InputError, match="same features"):
        check("detectors: [{use: dual-tower, depth: 0}]", detectors=[])


def test_test_images_change_no_weight(train, data):
    before = train("a")
    original = load_file("tiny/model.safetensors")["blocks.1.mlp.fc1.weight"]
    first, second = (before[f"towers.{n}.encoder.network.blocks.1.mlp.fc1.weight"] for n in (0, 1))
    assert not torch.equal(first, original) and not torch.equal(first, second)
    assert not any("blocks.0" in name for name in before)
    for index in range(6):
        save_image(make_image(500 + index), data / f"fake/flux/{index}.png")
    after = train("b", workers=2)
    assert all(torch.equal(before[name], after[name]) for name in before)
    assert Path("a/calibration.json").read_text() == Path("b/calibration.json").read_text()


@pytest.mark.parametrize("detector", ["tuned", "tapped"])
def test_accumulation_and_checkpointing_change_no_weight(train, detector):
    settings = {f"{detector}.accumulate": 3, f"{detector}.checkpointing": True}
    assert_close(train("a", detector), train("b", detector, settings=settings))


@pytest.mark.parametrize("detector", ["tuned", "frozen"])
def test_two_processes_reach_the_weights_of_one(train, detector):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    launcher += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    command = [sys.executable, *launcher, *COMMAND, "--detector", detector, "--out", "two"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    # Exit status 1 means that the validation AUC is not above chance, as is likely here.
    val_check = json.loads(Path("two/model.json").read_text())["val_check"]
    assert process.returncode == (not val_check["beats_guessing"]), process.stderr
    assert process.stdout.count("Saved") == 1, process.stderr
    assert_close(train("one", detector), load_file("two/model.safetensors"))


def test_a_killed_run_resumes_to_the_same_weights(train, capsys):
    command = [sys.executable, *COMMAND, "--detector", "tuned", "--set", "tuned.epochs=4"]
    with subprocess.Popen([*command, "--out", "b", "--cache", "b-cache"]) as process:
        while process.poll() is None and not list(Path("b-cache").glob("*/*/state.pt")):
            time.sleep(0.01)
        process.kill()
    resumed = train("b", settings={"tuned.epochs": 4})
    assert "Resuming training after step" in capsys.readouterr().err
    assert_close(train("a", settings={"tuned.epochs": 4}), resumed)


@pytest.mark.parametrize("detector", ["tuned", "frozen", "tapped"])
def test_run_train_and_detect_agree(train, run, data, detector):
    train("model", detector)
    result = run(SUITE, detectors=[detector], precision="fp32", cache="model-cache")
    assert result.record.rows[0].unseen_severities == ["jpeg-70", "jpeg-10", "blur-1"]
    assert "too small to support 1%" in " ".join(result.notes)
    assert 0 <= result.leaderboard[0]["ece"] <= 1 and "drift ECE" in result.export("md")
    assert detector == "frozen" or Path("model/loss.png").read_bytes().startswith(b"\x89PNG")

    shutil.rmtree("tiny")
    Path("model").rename("moved")
    detections = {
        d.path: d for d in aigc_bench.detect(data, model="moved", precision="fp32", workers=0)
    }
    threshold = json.loads(Path("moved/calibration.json").read_text())["flag_above"]
    assert result.leaderboard[0]["threshold"] == threshold
    clean = [score for score in result.scores.to_pylist() if score["condition"] == "clean"]
    assert len(clean) > 6
    for score in clean:
        detection = detections[str(data / score["path"])]
        assert detection.score == pytest.approx(score["score"], rel=1e-3, abs=1e-4)
        assert (detection.verdict, detection.threshold) == (score["verdict"], threshold)
