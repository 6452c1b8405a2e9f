import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from scipy import stats

import aigc_bench
from aigc_bench import Batch
from aigc_bench.sdk import PluginError, Runtime
from aigc_bench_detectors.backbones import backbone_files
from aigc_bench_detectors.models.backbone import Backbone
from aigc_bench_detectors.models.noise import draw_unit_noise
from aigc_bench_detectors.training_free.rigid import Rigid
from support import NATIVE_PRECISION, count_computed, get_scores, load_sample_photos, write_text

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


def load_reference_network(name):
    if name == "clip-b32":
        import open_clip

        return open_clip.create_model("ViT-B-32-quickgelu", "openai").eval().encode_image, CLIP
    if name == "resnet50":
        return timm.create_model("resnet50.a1_in1k", True, num_classes=0).eval(), IMAGENET
    return timm.create_model("vit_small_patch14_dinov2", True, img_size=224).eval(), IMAGENET


@pytest.mark.parametrize("name", ["dinov2-small", "clip-b32", "resnet50"])
@torch.no_grad()
def test_equals_the_formula_on_real_weights(name):
    network, (mean, std) = load_reference_network(name)
    images, expected = load_sample_photos(2), []
    for seed, image in enumerate(images):
        pixels = np.asarray(image.resize((224, 224), Image.Resampling.BILINEAR)) / 255
        x = torch.tensor((pixels - mean) / std).permute(2, 0, 1)[None].float()
        noise = torch.tensor(np.random.default_rng(seed).standard_normal((3, 224, 224), np.float32))
        expected.append(1 - torch.cosine_similarity(network(x), network(x + 0.05 * noise)).item())
    for precision in {"fp32", NATIVE_PRECISION}:
        tolerance = {"fp32": 1e-3, "bf16": 0.2}[precision]
        detector = Rigid(backbone=name)
        detector.setup(Runtime("cpu", precision))
        assert detector.score(Batch.of(images)).tolist() == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize(
    ("name", "preset"),
    [("resnet50.a1_in1k", "resnet50"), ("ViT-B-32-quickgelu/openai", "clip-b32")],
)
def test_library_names_reach_the_same_weights(name, preset):
    assert backbone_files(name) == backbone_files(preset)


@pytest.mark.parametrize("name", ["dinov2-smal", "resnet50.no_such_tag", "ViT-B-32"])
def test_a_name_without_weights_is_rejected(name):
    with pytest.raises(PluginError, match=name):
        backbone_files(name)


def test_a_failed_download_fails_the_detector(data, run, monkeypatch):
    def raise_offline(*arguments, **options):
        raise OSError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", raise_offline)
    assert "cannot download the model 'timm/" in run("detectors: [rigid]").failed["rigid"]


def test_incomplete_weights_are_never_used(data, run, tiny_backbone):
    file = tiny_backbone() / "model.safetensors"
    weights = {key: value.clone() for key, value in load_file(file).items() if key != "norm.bias"}
    save_file(weights, file)
    result = run("detectors: [{use: rigid, backbone: tiny}]")
    assert "norm.bias" in result.failed["rigid"] and not len(result.scores)


def test_overwritten_weights_are_scored_again(data, run, tiny_backbone):
    text = "detectors: [smooth, {use: rigid, backbone: tiny}]"
    tiny_backbone(seed=0)
    first = run(text)
    tiny_backbone(seed=1)
    second = run(text)
    assert count_computed(second) == {"smooth": 0, "rigid": 60} and get_scores(first) != get_scores(
        second
    )


@pytest.mark.usefixtures("without_cost_measurement")
def test_detectors_share_the_clean_pass(data, run, tiny_backbone, monkeypatch):
    tiny_backbone()
    passes, embed = [], Backbone.embed
    monkeypatch.setattr(Backbone, "embed", lambda self, x: passes.append(len(x)) or embed(self, x))
    result = run("detectors: [{use: rigid, backbone: tiny, noise: [0, 0.05, 0.1, 0.2]}]")
    assert sum(passes) == 60 * (1 + 3)
    assert result.leaderboard[0]["auc"] == 0.5


def test_batches_and_workers_change_no_noise_draw(data, run, tiny_backbone):
    tiny_backbone()
    text = "conditions: [clean, {use: blur, sigma: 1}]\ndetectors: [{use: rigid, backbone: tiny}]"
    first = get_scores(run(text, precision="fp32"))
    second = get_scores(run(text, precision="fp32", cache="other", batch_size=3, workers=2))
    assert second == pytest.approx(first, rel=1e-3)


@pytest.mark.usefixtures("without_cost_measurement")
def test_the_shipped_noise_sweep_costs_eleven_passes(data, tiny_backbone, monkeypatch):
    passes, embed = [], Backbone.embed
    monkeypatch.setattr(Backbone, "embed", lambda self, x: passes.append(len(x)) or embed(self, x))
    settings = {"rigid.backbone": str(tiny_backbone())}
    result = aigc_bench.run("rigid/noise-level", data=data, settings=settings, workers=0)
    assert sum(row["noise"] > 0 for row in result.record.suite.detectors) == 10
    assert sum(passes) == 60 * 11
    assert {row["auc"] for row in result.leaderboard if row["detector"] == "rigid-0"} == {0.5}


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("gaussian", stats.norm()),
        ("laplace", stats.laplace()),
        ("gamma", stats.gamma(2)),
        ("chi-square", stats.chi2(1)),
    ],
)
def test_noise_has_its_shape_with_zero_mean_and_unit_variance(name, family):
    values, levels = draw_unit_noise(0, (400_000,), name), [0.01, 0.1, 0.5, 0.9, 0.99]
    expected = (family.ppf(levels) - family.mean()) / family.std()
    assert np.quantile(values, levels) == pytest.approx(expected, abs=0.05)
    assert (values.mean(), values.var()) == pytest.approx((0, 1), abs=0.02)


@torch.no_grad()
def test_draws_average_independent_copies(tiny_backbone):
    directory, image = tiny_backbone(), load_sample_photos(1)[0].resize((224, 224))
    network = timm.create_model(f"local-dir:{directory}", pretrained=True).eval()
    x = torch.tensor((np.asarray(image) / 255 - 0.5) / 0.25).permute(2, 0, 1)[None].float()
    noise = torch.tensor(
        np.stack([draw_unit_noise(0, (3, 224, 224), "laplace", n) for n in range(6)])
    )
    distances = 1 - torch.cosine_similarity(network(x), network(x + 0.3 * noise))
    detector = Rigid(backbone=str(directory), noise=0.3, distribution="laplace", draws=6)
    detector.setup(Runtime())
    assert len(set(distances.tolist())) == 6
    assert detector.score(Batch.of([image])) == pytest.approx([distances.mean().item()], rel=1e-3)


@torch.no_grad()
def test_sams_encoder_takes_224_px_with_weights_for_1024(tmp_path):
    shape = {"embed_dim": 16, "depth": 2, "num_heads": 2, "global_attn_indexes": [1]}
    network = timm.create_model("samvit_base_patch16", **shape)
    config = {"architecture": "samvit_base_patch16", "num_classes": 0, "model_args": shape}
    write_text(
        tmp_path / "sam/config.json",
        json.dumps(config | {"pretrained_cfg": network.pretrained_cfg}),
    )
    save_file(network.state_dict(), tmp_path / "sam/model.safetensors")
    detector, batch = (
        Rigid(backbone=str(tmp_path / "sam"), gradient_draws=2),
        Batch.of(load_sample_photos(1)),
    )
    detector.setup(Runtime("cpu", NATIVE_PRECISION))
    assert detector.score(batch)[0] > 0 and detector.explain(batch).heat.shape == (14, 14)
