import csv
import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import aigc_bench
import aigc_bench.sdk
from aigc_bench import Batch
from aigc_bench.sdk import Runtime
from aigc_bench_detectors.backbones import load_backbone
from aigc_bench_detectors.models.grad_cam import compute_grad_cam
from aigc_bench_detectors.rigid.landscape import cosine_landscape
from aigc_bench_detectors.training_free.aeroblade import Aeroblade
from aigc_bench_detectors.training_free.rigid import Rigid, estimate_stein_gradient
from support import (
    NATIVE_PRECISION,
    PLUGINS,
    load_sample_photos,
    make_image,
    save_image,
    write_text,
)


def test_steins_estimate_finds_a_known_gradient():
    """Smoothed by N(0, s^2), sin(w.x) has the gradient w cos(w.x) exp(-s^2 |w|^2 / 2)."""
    w, x, sigma = np.array([1.0, -2.0, 0.5]), np.array([0.3, 0.1, -0.4]), 0.4
    exact = w * np.cos(w @ x) * np.exp(-(sigma**2) * (w @ w) / 2)
    actual = estimate_stein_gradient(
        lambda d: 1000 + np.sin((x + d) @ w), (3,), sigma, 20_000, seed=0
    )
    assert actual.estimate == pytest.approx(exact, abs=0.04)
    assert actual.norm == pytest.approx(np.linalg.norm(exact), rel=0.03) and actual.floor < 0.03


def test_the_floor_is_the_norm_of_an_estimate_of_no_gradient():
    actual = estimate_stein_gradient(lambda d: np.square(d).sum(axis=1), (5000,), 0.1, 40, seed=0)
    assert actual.norm == pytest.approx(actual.floor, rel=0.05)


def test_grad_cam_of_a_convolutional_classifier_is_its_class_activation_map():
    torch.manual_seed(0)
    network = timm.create_model("resnet18", num_classes=1).eval().requires_grad_(False)
    network.fc.weight.add_(0.003)
    image = torch.randn(1, 3, 128, 128)
    expected = torch.einsum("chw,c", network.forward_features(image)[0], network.fc.weight[0]) / 16
    assert expected.max() > 0
    actual = compute_grad_cam([network], lambda: network(image).sum())
    assert actual == pytest.approx(expected.relu().numpy(), abs=1e-6)


@pytest.mark.parametrize("name", ["dinov2-small", "resnet50"])
def test_grad_cam_finds_an_object_in_one_corner(name):
    backbone, scene = load_backbone(name, Runtime()), Image.new("RGB", (224, 224), "grey")
    blank = backbone.embed(backbone.prepare_inputs(np.array(scene)[None]))
    scene.paste(load_sample_photos()[0].resize((96, 96)), (128, 0))
    image = backbone.prepare_inputs(np.array(scene)[None])
    heat = compute_grad_cam(
        [backbone.encoder.network], lambda: (backbone.embed(image) - blank).square().sum()
    )
    half = len(heat) // 2
    assert heat[:half, half:].mean() > 2 * heat[half:, :half].mean()


@pytest.mark.parametrize(("name", "side"), [("dinov2-small", 16), ("clip-b32", 7), ("resnet50", 7)])
@torch.no_grad()
def test_rigid_explains_on_each_kind_of_backbone(name, side):
    detector = Rigid(backbone=name, gradient_draws=2)
    detector.setup(Runtime("cpu", NATIVE_PRECISION))
    actual = detector.explain(Batch.of(load_sample_photos(1)))
    assert (
        actual.heat.shape == (side, side) and actual.heat.any() and actual.figures["gradient norm"]
    )


@torch.no_grad()
def test_aeroblades_map_averages_to_its_distance(tiny_autoencoder):
    detector = Aeroblade(autoencoders=[str(tiny_autoencoder())], crop=16)
    detector.setup(Runtime())
    batch = Batch.of([make_image(0)])
    actual = detector.explain(batch)
    assert actual.heat.mean() == pytest.approx(-detector.score(batch).item(), rel=1e-5)
    assert actual.box == (12, 8, 28, 24)


def test_command_gives_the_run_score_and_one_png_per_image(data, run, cli, tiny_backbone):
    tiny_backbone()
    text = "seed: 3\nprepare: [{use: window, size: 24}]\ndetectors: [{use: rigid, backbone: tiny}]"
    scores = {r["path"]: r["score"] for r in run(text, precision="fp32").scores.to_pylist()}
    names = ["real/0.png", "fake/adm/0.png"]
    files = [*(data / name for name in names), write_text(Path("bad.png"), "text")]
    options = ("--out", "why", "--suite", "suite.yaml", "--precision", "fp32", "--json")
    status, out, message = cli("explain", *files, *options)
    *lines, bad = map(json.loads, out.splitlines())
    assert status == 2 and "bad.png" in message and bad["score"] is None
    assert [line["score"] for line in lines] == pytest.approx([scores[n] for n in names], rel=1e-3)
    assert {Path(line["picture"]) for line in lines} == set(Path("why").iterdir())
    assert len(list(Path("why").iterdir())) == 2


@pytest.mark.parametrize("depth", [0, 1])
def test_a_dual_tower_model_explains_its_verdict(data, tiny_backbone, tmp_path, depth):
    tiny_backbone()
    tiny_backbone("other", seed=1)
    config = f"{{use: dual-tower, towers: [tiny, other], depth: {depth}, epochs: 1, window: 112}}"
    suite = write_text(
        tmp_path / "s.yaml", f"data: data\nsplits: {{by: lineage}}\ndetectors: [{config}]"
    )
    aigc_bench.train(suite, detector="dual-tower", out="model", workers=0)
    options = {"model": "model", "precision": "fp32"}
    (actual,) = aigc_bench.explain(data / "real/1.png", out="why", **options)
    (detection,) = aigc_bench.detect(data / "real/1.png", **options)
    assert (actual.score, actual.verdict) == (pytest.approx(detection.score), detection.verdict)
    assert Image.open(actual.picture).format == "PNG"


@pytest.mark.parametrize(
    ("name", "expected"), [("smooth", "no `explain`"), ("dual-tower", "trained")]
)
def test_unsupported_detector_raises_input_error(cli, name, expected):
    image = save_image(make_image(0), Path("a/b.png"))
    status, _, message = cli(
        "explain", image, "--out", "o", "--detector", name, "--plugin", PLUGINS
    )
    assert status == 2 and expected in message


@torch.no_grad()
def test_the_landscape_is_the_mean_cosine(data, tiny_backbone):
    images, directory = aigc_bench.load_images(data, per_class=2), str(tiny_backbone())
    actual = cosine_landscape(images, backbone=directory, step=0.25, precision="fp32")
    network, cosines = timm.create_model(f"local-dir:{directory}", pretrained=True).eval(), []
    for image in (example for example in images if example.is_fake):
        pixels = np.asarray(image.image().resize((224, 224), Image.Resampling.BILINEAR)) / 255
        x = torch.tensor((pixels - 0.5) / 0.25).permute(2, 0, 1)[None].float()
        rng = aigc_bench.sdk.create_keyed_rng(0, image.sha256, "landscape")
        u, v = torch.tensor(rng.standard_normal((2, 1, 3, 224, 224), np.float32))
        cosines.append(torch.cosine_similarity(network(x), network(x - 0.5 * u + 0.25 * v)).item())
    assert actual.counts == {"real": 2, "fake": 2}
    assert actual.cosines["fake"][0, 3] == pytest.approx(np.mean(cosines), abs=1e-5)
    assert actual.cosines["real"][2, 2] == pytest.approx(1)


def test_the_plugin_adds_the_landscape_command(cli, tiny_backbone):
    tiny_backbone()
    assert cli("landscape", "--out", "map", "--backbone", "tiny", "--limit", 2)[0] == 0
    assert (
        len(list(csv.DictReader(Path("map/landscape.csv").read_text().splitlines()))) == 2 * 11**2
    )
    assert Image.open("map/landscape.png").format == "PNG"
