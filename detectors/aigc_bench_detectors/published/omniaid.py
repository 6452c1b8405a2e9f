"""OmniAID: a frozen ViT-L routes each image to low-rank experts in a second ViT-L's attention."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from aigc_bench import Batch
from aigc_bench.sdk import PluginError, Preprocessor, Runtime
from aigc_bench_detectors.models.backbone import Backbone
from aigc_bench_detectors.models.checkpoints import (
    Tensors,
    load_strictly,
    read_checkpoint,
    strip_key_prefix,
)
from aigc_bench_detectors.models.encoders import Encoder, Fp32Patches
from aigc_bench_detectors.models.inference import prepare_for_inference, run_in_microbatches
from aigc_bench_detectors.models.inputs import CLIP, IMAGENET, SIZE
from aigc_bench_detectors.published.conversion import (
    convert_transformers_clip,
    extract_prefix,
    join_qkv,
    load_vit,
    rename_keys,
    require_authors_layout,
)
from aigc_bench_detectors.published.heads import Network, convert_to_log_odds, prepare_head

UNUSED_SUFFIXES = (".U_r", ".V_r", ".weight_original_fnorm", ".mask_token")
COMMON_NAMES = {
    "weight_main": "weight",
    "encoder_layers.": "encoder.layers.",
    "ln_pre.": "pre_layrnorm.",
    "ln_post.": "post_layernorm.",
    "layer.": "encoder.layers.",
    "attention.o_proj": "self_attn.out_proj",
    "attention.": "self_attn.",
}
"""Gives the blocks and projections of every tower the names of transformers' CLIP."""
DINOV3_TO_TIMM = {
    "embeddings.cls_token": "cls_token",
    "embeddings.register_tokens": "reg_token",
    "embeddings.patch_embeddings": "patch_embed.proj",
    "encoder.layers": "blocks",
    "self_attn.out_proj": "attn.proj",
    "layer_scale1.lambda1": "gamma_1",
    "layer_scale2.lambda1": "gamma_2",
    "up_proj": "fc1",
    "down_proj": "fc2",
}


def build_omniaid_clip(runtime: Runtime, checkpoint: Path, *, top_k: int) -> Network:
    return _build_omniaid(
        runtime, checkpoint, partial(convert_transformers_clip, size=336), CLIP, top_k
    )


def build_omniaid_dino(runtime: Runtime, checkpoint: Path) -> Network:
    return _build_omniaid(runtime, checkpoint, _convert_transformers_dinov3, IMAGENET, top_k=2)


def _build_omniaid(
    runtime: Runtime,
    checkpoint: Path,
    load_tower: Callable[[Tensors, Path], Any],
    statistics: Any,
    top_k: int,
) -> Network:
    saved = strip_key_prefix(read_checkpoint(checkpoint), "head.weight")
    state = rename_keys(saved, COMMON_NAMES)
    state = {name: value for name, value in state.items() if not name.endswith(UNUSED_SUFFIXES)}
    with require_authors_layout(checkpoint):
        router = Router(extract_prefix(state, "gating_network."), top_k, checkpoint)
        head_state = extract_prefix(state, "head.")
        frozen = load_tower(extract_prefix(state, "feature_extractor."), checkpoint)
        experts = {name: state.pop(name) for name in list(state) if "_experts." in name}
        tower = ExpertTower(load_tower(state, checkpoint), experts, router.expert_count)
    if experts:
        raise PluginError(
            f"{checkpoint} holds the expert tensor '{next(iter(experts))}', which its router "
            "cannot select. Use a checkpoint that the authors' code saved with `--is_hybrid True`."
        )
    head = nn.Linear(frozen.embed_dim, 2)
    load_strictly(head, head_state, checkpoint)
    backbone = Backbone(Encoder(frozen, *statistics), runtime)
    log_odds = prepare_head(convert_to_log_odds(head), backbone)
    prepare_head(router, backbone)
    prepare_for_inference(tower, runtime)

    def embed(images: torch.Tensor) -> torch.Tensor:
        gates = router(backbone.embed(images))
        with runtime.autocast():
            return tower(images, gates).float()

    def compute_logits(batch: Batch, preprocessor: Preprocessor) -> torch.Tensor:
        images = backbone.encoder.normalize(batch.stack_prepared(preprocessor))
        return log_odds(run_in_microbatches(embed, images, cpu_pixels=8 * SIZE**2))[:, 0]

    return compute_logits


def _convert_transformers_dinov3(tower: Tensors, origin: Path) -> Any:
    state = rename_keys(tower, DINOV3_TO_TIMM)
    for name in [name for name in state if name.endswith("q_proj.bias")]:
        state[name.replace("q_proj", "k_proj")] = torch.zeros_like(state[name])
    join_qkv(state)
    # timm's DINOv3 has no bias in `qkv`, and Meta's ViT-L has one.
    biases = {name: state.pop(name) for name in list(state) if name.endswith("qkv.bias")}
    vit = load_vit("vit_large_patch16_dinov3", state, origin, num_classes=0, global_pool="token")
    for name, bias in biases.items():
        vit.get_submodule(name.removesuffix(".bias")).bias = nn.Parameter(bias.float())
    vit.rope.to_empty(device="cpu").reset_parameters()
    return vit


class Router(nn.Module):
    def __init__(self, state: Tensors, top_k: int, origin: Path) -> None:
        super().__init__()
        width, inputs = state["network.0.weight"].shape
        routed_count = len(state["network.2.bias"])
        self.network = nn.Sequential(
            nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, routed_count)
        )
        self.top_k, self.expert_count = top_k, routed_count + 1
        load_strictly(self, state, origin)

    def forward(self, embeddings: torch.Tensor) -> torch.Tensor:
        """Returns each expert's gate. The last expert is not routed, and its gate is 1."""
        logits = self.network(embeddings)
        top = logits.topk(self.top_k)
        gates = torch.zeros_like(logits).scatter(1, top.indices, top.values.softmax(dim=1))
        return functional.pad(gates, (0, 1), value=1)


class Experts(nn.Module):
    """One projection's updates U diag(S) V. Gates differ by image, so they cannot be merged."""

    def __init__(self, state: Tensors, layer: str, count: int) -> None:
        super().__init__()
        up, scales, down = (
            [state.pop(f"{layer}.{part}_experts.{index}").float() for index in range(count)]
            for part in "USV"
        )
        self.up = nn.Parameter(torch.cat(up, dim=1) * torch.cat(scales))
        self.down = nn.Parameter(torch.cat(down))

    def forward(self, tokens: torch.Tensor, gates: torch.Tensor) -> torch.Tensor:
        components = (tokens @ self.down.T).unflatten(2, (gates.shape[1], -1))
        return (components * gates[:, None, :, None]).flatten(2) @ self.up.T


class ExpertLinear(nn.Module):
    """A linear layer that joins one or more projections, plus the experts of each."""

    gates: torch.Tensor

    def __init__(self, linear: nn.Linear, experts: list[Experts]) -> None:
        super().__init__()
        self.linear, self.experts = linear, nn.ModuleList(experts)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        updates = [experts(tokens, self.gates) for experts in self.experts]
        return self.linear(tokens) + torch.cat(updates, dim=2)


class ExpertTower(nn.Module):
    def __init__(self, vit: Any, state: Tensors, expert_count: int) -> None:
        """Takes the experts' tensors out of `state`."""
        super().__init__()
        self.vit = vit
        vit.patch_embed.proj = Fp32Patches(vit.patch_embed.proj)
        for index, block in enumerate(vit.blocks):
            *qkv, output = (
                Experts(state, f"encoder.layers.{index}.self_attn.{part}_proj", expert_count)
                for part in ("q", "k", "v", "out")
            )
            block.attn.qkv = ExpertLinear(block.attn.qkv, qkv)
            block.attn.proj = ExpertLinear(block.attn.proj, [output])

    def forward(self, images: torch.Tensor, gates: torch.Tensor) -> torch.Tensor:
        # timm's blocks cannot pass an argument on to their linear layers.
        for block in self.vit.blocks:
            block.attn.qkv.gates = block.attn.proj.gates = gates
        return self.vit(images)
