import copy
from contextlib import nullcontext

import pytest
import timm
import torch
from diffusers import AutoencoderKL

from aigc_bench import Batch
from aigc_bench.sdk import Runtime
from aigc_bench_detectors.models import autoencoder, inference
from aigc_bench_detectors.models.backbone import Backbone
from aigc_bench_detectors.models.encoders import Encoder
from aigc_bench_detectors.models.fused_vit import (
    FusedClipBlock,
    FusedVitBlock,
    fuse_for_inference,
    skip_last_patch_tokens,
)
from aigc_bench_detectors.models.inference import Compiled, prepare_for_inference
from aigc_bench_detectors.models.inputs import IMAGENET, ResizeToSquare
from aigc_bench_detectors.models.packed import PackedLinear, pack_weights
from aigc_bench_detectors.training_free.minder import Minder
from aigc_bench_detectors.training_free.rigid import Rigid
from aigc_bench_detectors.training_free.warpad import Warpad
from support import make_image

pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def create_vit(**options):
    shape = {"embed_dim": 16, "depth": 2, "num_heads": 2, "patch_size": 8, "img_size": 32}
    network = timm.create_model("vit_tiny_patch16_224", num_classes=0, **shape | options).eval()
    for parameter in network.parameters():
        parameter.normal_(0, 0.5)
    return network


@pytest.mark.parametrize(
    "options",
    [
        {"init_values": 1.0},
        {"qkv_bias": False, "reg_tokens": 4},
        {"global_pool": "avg"},
        {"global_pool": "map", "class_token": False},
        {"qk_norm": True},
    ],
)
def test_fused_blocks_compute_what_timm_does(options):
    network, images = create_vit(**options), torch.randn(3, 3, 32, 32)
    fused = copy.deepcopy(network)
    fuse_for_inference(fused)
    assert isinstance(fused.blocks[0], FusedVitBlock) == ("qk_norm" not in options)
    with skip_last_patch_tokens(fused):
        assert torch.allclose(fused(images), network(images), atol=1e-4)
    assert torch.allclose(
        fused.forward_features(images), network.forward_features(images), atol=1e-4
    )


@pytest.mark.parametrize("layer_scale", [None, 0.5])
def test_fused_blocks_compute_what_open_clip_does(layer_scale):
    from open_clip.transformer import VisionTransformer

    network = VisionTransformer(32, 8, 16, 2, 2, 4, ls_init_value=layer_scale).eval()
    for parameter in network.parameters():
        parameter.normal_(0, 0.5)
    images = torch.randn(3, 3, 32, 32)
    expected = network(images)
    fuse_for_inference(network)
    assert isinstance(network.transformer.resblocks[0], FusedClipBlock)
    assert torch.allclose(network(images), expected, atol=1e-4)


def test_packed_weights_change_no_value_and_no_gradient():
    runtime, network, images = Runtime("cpu", "bf16"), create_vit(), torch.randn(3, 3, 32, 32)
    fuse_for_inference(network)
    packed = copy.deepcopy(prepare_for_inference(network, runtime))
    pack_weights(packed, runtime)
    if not isinstance(packed.blocks[0].qkv, PackedLinear):
        pytest.skip("this CPU has no bf16 kernel")
    with runtime.autocast():
        torch.testing.assert_close(packed(images), network(images), rtol=0.02, atol=0.02)
        with torch.enable_grad():
            images.requires_grad_()
            gradients = [torch.autograd.grad(n(images)[0, 0], images)[0] for n in (packed, network)]
    assert gradients[0].any() and torch.equal(*gradients)


def test_a_fused_autoencoder_computes_what_diffusers_does():
    blocks = {
        "down_block_types": ["DownEncoderBlock2D"] * 2,
        "up_block_types": ["UpDecoderBlock2D"] * 2,
    }
    network = AutoencoderKL(block_out_channels=[8, 16], norm_num_groups=4, **blocks).eval()
    images = torch.randn(2, 3, 10, 14)
    expected = network(images).sample
    autoencoder.fuse_for_inference(network)
    assert {autoencoder.MergedUpsample, autoencoder.InPlaceResnet} < {*map(type, network.modules())}
    assert torch.allclose(network(images).sample, expected, atol=1e-4)


def test_a_short_job_is_never_compiled(monkeypatch):
    calls = []
    monkeypatch.setattr(torch, "compile", calls.append)
    assert Compiled(lambda _, x: x + 1, False)(None, torch.ones(1)) == 2 and not calls


def test_inductor_compiles_four_vit_widths_with_no_fallback(monkeypatch):
    """Three timm widths and one of open_clip. The limit of 1 leaves no room for a shared cache."""
    from open_clip.transformer import VisionTransformer
    from torch._dynamo.utils import counters

    monkeypatch.setattr(torch._dynamo.config, "recompile_limit", 1)
    monkeypatch.setattr(torch._dynamo.config, "fail_on_recompile_limit_hit", True)
    networks = [create_vit(embed_dim=width, global_pool="avg") for width in (8, 12, 20)]
    networks.append(VisionTransformer(32, 8, 24, 2, 2, 4).eval())
    batch = Batch.of([make_image(seed) for seed in range(3)])
    graph_count = counters["stats"]["unique_graphs"]
    for network in networks:
        eager, compiled = (
            Backbone(Encoder(copy.deepcopy(network), *IMAGENET), Runtime(compiles=compiles))
            for compiles in (False, True)
        )
        # These features include the class tokens of open_clip's blocks and of its output.
        expected, actual = (
            batch.features(backbone.create_pass(batch, ResizeToSquare(32)))
            for backbone in (eager, compiled)
        )
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)
        compute = next(m.compute for m in compiled.encoder.modules() if hasattr(m, "compute"))
        assert compute._selected is not compute._eager
    assert expected.shape == (3, 3 * 24 + 512)
    assert counters["stats"]["unique_graphs"] - graph_count == 4


@pytest.mark.parametrize(
    ("free_gib", "cached_gib", "multiple"), [(78, 0, 128), (1, 4, 8), (0, 0, 1)]
)
def test_gpu_microbatches_follow_free_memory(monkeypatch, free_gib, cached_gib, multiple):
    monkeypatch.setattr(inference, "get_free_memory", lambda _: free_gib * 2**30)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: (3 + cached_gib) * 2**30)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 3 * 2**30)
    assert inference.compute_pixel_budget(torch.device("cuda:0"), 100) == 100 * multiple
    assert inference.compute_pixel_budget(torch.device("cpu"), 100) == 100


@pytest.mark.parametrize("detector_class", [Minder, Rigid, Warpad])
def test_scores_stay_on_the_device(tiny_backbone, monkeypatch, detector_class):
    """A meta tensor has no data, so any host sync raises."""
    detector = detector_class(backbone=str(tiny_backbone()))
    monkeypatch.setattr(Runtime, "autocast", lambda _: nullcontext())
    monkeypatch.setattr(torch, "autocast", lambda *_, **options: nullcontext())
    monkeypatch.setattr(inference, "get_free_memory", lambda _: 2**33)
    detector.setup(Runtime("meta"))
    scores = detector.score(Batch.of([make_image(0), make_image(1)]))
    assert scores.is_meta and scores.shape == (2,)


@pytest.mark.parametrize("compiled", [lambda _, x: 1 / 0, lambda _, x: 2 * x + 7])
def test_a_missing_or_wrong_compiler_changes_no_value(monkeypatch, compiled):
    warnings = []
    monkeypatch.setattr(inference.logger, "warning", warnings.append)
    monkeypatch.setattr(torch, "compile", lambda _, **options: compiled)
    step = Compiled(lambda _, x: x + 1, True)
    assert [step(None, torch.ones(1)).item() for _ in range(2)] == [2, 2]
    assert len(warnings) == 1 and "eager mode" in warnings[0]
