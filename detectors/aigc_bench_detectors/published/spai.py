"""SPAI: a ViT-B/16 on each tile and its two frequency bands, with the authors' layer names."""

from itertools import combinations
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from aigc_bench import Batch
from aigc_bench.sdk import Preprocessor, Runtime, upload
from aigc_bench_detectors.models.backbone import Backbone
from aigc_bench_detectors.models.checkpoints import (
    Tensors,
    load_strictly,
    read_checkpoint,
    strip_key_prefix,
)
from aigc_bench_detectors.models.encoders import Encoder
from aigc_bench_detectors.models.inference import prepare_for_inference, run_in_microbatches
from aigc_bench_detectors.models.inputs import IMAGENET, SIZE
from aigc_bench_detectors.published.conversion import (
    extract_prefix,
    load_vit,
    rename_keys,
    require_authors_layout,
)
from aigc_bench_detectors.published.heads import Network, prepare_head

POOL_HEADS, POOL_HEAD_WIDTH = 12, 128
UNUSED_VIT_LAYERS = (
    *("actual_cls_token", "cls_blocks.", "cls_pos_embed"),
    *("fc_norm.", "head.", "intermediate_fc_norm."),
)
SHORT_NAMES = {
    "mfvit.features_processor.patch_projector.": "",
    "mfvit.features_processor.original_features_processor.": "",
    "mfvit.": "",
    "cls_head.": "",
    "to_out.0": "to_out",
}


def build_spai(runtime: Runtime, checkpoint: Path) -> Network:
    state = strip_key_prefix(read_checkpoint(checkpoint), "patch_aggregator")
    with require_authors_layout(checkpoint):
        vit = _load_vit(extract_prefix(state, "mfvit.vit."), checkpoint)
        state = rename_keys(state, SHORT_NAMES)
        state["frequencies_mask"] = state["frequencies_mask"].float()
        with torch.device("meta"):
            network = SpaiNetwork(len(vit.blocks), vit.embed_dim, state["alpha"].shape[-1])
    load_strictly(network, state, checkpoint)
    backbone = Backbone(Encoder(vit, *IMAGENET), runtime)
    prepare_head(network, backbone)
    prepare_for_inference(network.projectors, runtime)

    def compute_logits(batch: Batch, preprocessor: Preprocessor) -> torch.Tensor:
        images = [torch.as_tensor(tiles) for tiles in batch.prepared(preprocessor)]
        pixels = upload(torch.cat(images), runtime.device).permute(0, 3, 1, 2)
        features = run_in_microbatches(
            lambda tiles: network.describe_tiles(tiles / 255, backbone), pixels, 2 * SIZE**2
        )
        return network(features.split([len(tiles) for tiles in images]))

    return compute_logits


def _load_vit(state: Tensors, origin: Path) -> Any:
    state = {name: value for name, value in state.items() if not name.startswith(UNUSED_VIT_LAYERS)}
    for layer in [name.removesuffix("q_bias") for name in state if name.endswith("q_bias")]:
        queries, values = state.pop(f"{layer}q_bias"), state.pop(f"{layer}v_bias")
        state[f"{layer}qkv.bias"] = torch.cat([queries, torch.zeros_like(values), values])
    return load_vit("vit_base_patch16_224", state, origin, num_classes=0, final_norm=False)


class Projector(nn.Sequential):
    """Two linear layers. The identities stand for dropout, which the authors' indices count."""

    def __init__(self, inputs: int, width: int, *, of_tokens: bool) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(inputs) if of_tokens else nn.Identity()
        self.projector = nn.Sequential(
            *(nn.Identity(), nn.Linear(inputs, width), nn.GELU()),
            *(nn.Identity(), nn.Linear(width, width), nn.Identity() if of_tokens else nn.GELU()),
        )
        self.norm2 = nn.LayerNorm(width)


class SpaiNetwork(nn.Module):
    """Everything but the ViT."""

    def __init__(self, block_count: int, token_width: int, width: int) -> None:
        super().__init__()
        self.frequencies_mask = nn.Parameter(torch.empty(SIZE, SIZE))
        self.projectors = nn.ModuleList(
            Projector(token_width, width, of_tokens=True) for _ in range(block_count)
        )
        self.alpha = nn.Parameter(torch.empty(1, block_count, width))
        self.proj1 = Projector(2 * width, width, of_tokens=False)
        self.proj2 = Projector(width, width, of_tokens=False)
        tile_width, hidden_width = 6 * block_count + width, 3 * (6 * block_count + width)
        self.patch_aggregator = nn.Parameter(torch.empty(POOL_HEADS, 1, POOL_HEAD_WIDTH))
        self.to_kv = nn.Linear(tile_width, 2 * POOL_HEADS * POOL_HEAD_WIDTH, bias=False)
        self.to_out = nn.Linear(POOL_HEADS * POOL_HEAD_WIDTH, tile_width, bias=False)
        self.norm = nn.LayerNorm(tile_width)
        self.head = nn.Sequential(
            *(nn.Linear(tile_width, hidden_width), nn.ReLU(), nn.Identity()),
            *(nn.Linear(hidden_width, hidden_width), nn.ReLU(), nn.Identity()),
            nn.Linear(hidden_width, 1),
        )

    def describe_tiles(self, tiles: torch.Tensor, backbone: Backbone) -> torch.Tensor:
        """Returns one feature vector for each tile in [0, 1]."""
        mask = torch.fft.ifftshift(self.frequencies_mask)
        low = torch.fft.ifft2(torch.fft.fft2(tiles) * mask).real
        images = torch.cat([tiles, low.clamp(0, 1), (tiles - low).clamp(0, 1)])
        encoder, vit = backbone.encoder, backbone.encoder.network
        tokens = vit._pos_embed(vit.patch_embed((images - encoder.mean) / encoder.std))
        similarities, moments = [], []
        for block, projector in zip(vit.blocks, self.projectors, strict=True):
            with backbone.runtime.autocast():
                tokens = block(tokens)
                projected = projector(tokens[:, 1:]).float()
            pairs = combinations(functional.normalize(projected, dim=2).chunk(3), 2)
            similarities.append(
                _compute_moments(torch.stack([(a * b).sum(2) for a, b in pairs], 2))
            )
            moments.append(_compute_moments(projected[: len(tiles)]).flatten(1))
        context = (self.alpha.softmax(dim=1) * self.proj1(torch.stack(moments, dim=1))).sum(dim=1)
        # The authors' order is pair, then moment, then block.
        similarity = torch.stack(similarities, dim=3).transpose(1, 2).flatten(1)
        return torch.cat([similarity, self.proj2(context)], dim=1)

    def forward(self, images: tuple[torch.Tensor, ...]) -> torch.Tensor:
        """Pools each image's tile features by attention, and classifies the result."""
        pooled = []
        for tiles in images:
            keys, values = self.to_kv(tiles).unflatten(1, (2, POOL_HEADS, -1)).permute(1, 2, 0, 3)
            attended = functional.scaled_dot_product_attention(self.patch_aggregator, keys, values)
            pooled.append(attended.flatten())
        return self.head(self.norm(self.to_out(torch.stack(pooled))))[:, 0]


def _compute_moments(values: torch.Tensor) -> torch.Tensor:
    """Replaces the token axis, which is axis 1, by the mean and the unbiased deviation."""
    return torch.stack([values.mean(dim=1), values.std(dim=1)], dim=1)
