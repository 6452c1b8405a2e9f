"""FatFormer: both towers of CLIP ViT-L/14, with the authors' names for the added layers."""

from pathlib import Path
from typing import Any

import torch
from open_clip import transformer
from torch import nn
from torch.nn import functional

from aigc_bench import Batch
from aigc_bench.sdk import Preprocessor, Runtime
from aigc_bench_detectors.models.backbone import Backbone
from aigc_bench_detectors.models.checkpoints import (
    Tensors,
    load_strictly,
    read_checkpoint,
    strip_key_prefix,
)
from aigc_bench_detectors.models.encoders import Encoder, Fp32Patches
from aigc_bench_detectors.models.inputs import IMAGENET, SIZE
from aigc_bench_detectors.published.conversion import extract_prefix, require_authors_layout
from aigc_bench_detectors.published.heads import Network, prepare_head

HEAD_WIDTH, CONTEXT_LENGTH, TEXT_LENGTH = 64, 8, 77
PROMPT_LENGTH = CONTEXT_LENGTH + 4
"""The start token, the context, "real" or "fake", a full stop, and the end token."""
HAAR = ((1, 1, 1, 1), (1, 1, -1, -1), (1, -1, 1, -1), (1, -1, -1, 1))
"""Twice the orthonormal map from a 2 x 2 cell to its four bands, which is its own inverse."""


def build_fatformer(runtime: Runtime, checkpoint: Path) -> Network:
    state = strip_key_prefix(read_checkpoint(checkpoint), "logit_scale")
    with require_authors_layout(checkpoint):
        # `clip_model` repeats the tensors of `image_encoder`, `text_encoder` and `logit_scale`.
        extract_prefix(state, "clip_model.")
        tower = _load_image_tower(extract_prefix(state, "image_encoder."), checkpoint)
    with torch.device("meta"):
        head = FatformerHead(tower.output_dim, _count_blocks(state))
    load_strictly(head, state, checkpoint)
    backbone = Backbone(Encoder(tower, *IMAGENET), runtime)
    prepare_head(head, backbone)

    def compute_logits(batch: Batch, preprocessor: Preprocessor) -> torch.Tensor:
        images = backbone.encoder.normalize(batch.stack_prepared(preprocessor))
        return head(backbone.embed(images))

    return compute_logits


def _count_blocks(state: Tensors) -> int:
    return sum(name.endswith(".ln_1.weight") for name in state)


def _load_image_tower(state: Tensors, origin: Path) -> Any:
    """As in CLIP's own loader, the tensors give the dimensions. The output is every token."""
    width, output_width = state["proj"].shape
    with torch.device("meta"):
        tower = transformer.VisionTransformer(
            image_size=SIZE,
            patch_size=14,
            width=width,
            layers=_count_blocks(state),
            heads=width // HEAD_WIDTH,
            mlp_ratio=4,
            output_dim=output_width,
            act_layer=transformer.QuickGELU,
            pool_type="none",
        )
        blocks = tower.transformer.resblocks
        for index in range(len(blocks)):
            if f"transformer.resblocks.{index}.forgery_aware_adapter.freq_scale" in state:
                blocks[index] = AdaptedBlock(width)
    # The wavelet's filters are constants.
    state = {name: value for name, value in state.items() if "dwt_transform." not in name}
    load_strictly(tower, state, origin)
    tower.conv1 = Fp32Patches(tower.conv1)
    return tower


class AdaptedBlock(transformer.ResidualAttentionBlock):
    def __init__(self, width: int) -> None:
        super().__init__(width, width // HEAD_WIDTH, act_layer=transformer.QuickGELU)
        self.forgery_aware_adapter = ForgeryAwareAdapter(width)

    def forward(self, tokens: torch.Tensor, attn_mask: None = None) -> torch.Tensor:
        tokens = tokens + self.attention(self.ln_1(tokens))
        return tokens + self.mlp(self.ln_2(tokens)) + self.forgery_aware_adapter(tokens)


class PostNormLayer(nn.Module):
    """The base of the layers that end in a residual feed-forward network."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear1, self.linear2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def add_feed_forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return tokens + self.linear2(self.linear1(tokens).relu())


def _add_attention(layer: nn.Module, queries: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
    return queries + layer(queries, keys, keys, need_weights=False)[0]


class ForgeryAwareAdapter(PostNormLayer):
    haar: torch.Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.first_conv_layer = nn.Conv1d(width, 64, 1)
        self.second_conv_layer = nn.Conv1d(64, width, 1)
        self.freq_scale, self.dwt_norm = nn.Parameter(torch.empty(1)), nn.GroupNorm(128, width)
        self.intra_band, self.inter_band = (
            nn.MultiheadAttention(width, num_heads=8, batch_first=True) for _ in range(2)
        )
        self.norm_intra, self.norm_inter, self.norm3 = (nn.LayerNorm(width) for _ in range(3))
        self.register_buffer("haar", torch.tensor(HAAR, device="cpu") / 2, persistent=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        spatial = self.second_conv_layer(self.first_conv_layer(tokens.mT).relu()).mT
        spectral = functional.pad(self.transform_bands(tokens[:, 1:]), (0, 0, 1, 0))
        return 0.1 * spatial + self.freq_scale * spectral

    def transform_bands(self, patches: torch.Tensor) -> torch.Tensor:
        count, _, width = patches.shape
        cells = patches.reshape(count, 8, 2, 8, 2, width).transpose(2, 3).reshape(-1, 4, width)
        bands = (self.haar @ cells).view(count, -1, width)
        # `intra_band` attends across a cell's four bands, `inter_band` across a band's 64 cells.
        bands = self.dwt_norm(bands.mT).mT.reshape(-1, 4, width)
        bands = self.norm_intra(_add_attention(self.intra_band, bands, bands))
        bands = bands.view(count, -1, 4, width).transpose(1, 2).flatten(0, 1)
        bands = self.norm_inter(_add_attention(self.inter_band, bands, bands))
        bands = self.norm3(self.add_feed_forward(bands)).view(count, 4, -1, width).transpose(1, 2)
        return (self.haar @ bands).view(count, 8, 8, 2, 2, width).transpose(2, 3).flatten(1, 4)


class PromptGenerator(PostNormLayer):
    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.ctx = nn.Parameter(torch.empty(CONTEXT_LENGTH, width))
        self.token_prefix = nn.Parameter(torch.empty(2, 1, width))
        self.token_suffix = nn.Parameter(torch.empty(2, TEXT_LENGTH - 1 - CONTEXT_LENGTH, width))
        self.patch_basaed_enhancer = nn.MultiheadAttention(width, num_heads=12, batch_first=True)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """Returns (image, class, token, channel). No later token can reach the end token."""
        context = self.ctx.expand(len(tokens), -1, -1)
        context = self.norm1(_add_attention(self.patch_basaed_enhancer, context, tokens))
        context = self.norm2(self.add_feed_forward(context))
        suffix = self.token_suffix[:, : PROMPT_LENGTH - 1 - CONTEXT_LENGTH]
        parts = (self.token_prefix, context[:, None], suffix)
        return torch.cat([part.expand(len(tokens), 2, -1, -1) for part in parts], dim=2)


class TextEncoder(nn.Module):
    def __init__(self, width: int, block_count: int) -> None:
        super().__init__()
        self.transformer = transformer.Transformer(
            width, block_count, width // HEAD_WIDTH, act_layer=transformer.QuickGELU
        )
        self.positional_embedding = nn.Parameter(torch.empty(TEXT_LENGTH, width))
        self.ln_final = nn.LayerNorm(width)
        self.text_projection = nn.Parameter(torch.empty(width, width))

    def forward(self, prompts: torch.Tensor) -> torch.Tensor:
        causal_mask = prompts.new_full((PROMPT_LENGTH, PROMPT_LENGTH), -torch.inf).triu(1)
        tokens = self.transformer(prompts + self.positional_embedding[:PROMPT_LENGTH], causal_mask)
        return self.ln_final(tokens[:, -1]) @ self.text_projection


class FatformerHead(PostNormLayer):
    def __init__(self, width: int, text_block_count: int) -> None:
        super().__init__(width)
        self.logit_scale = nn.Parameter(torch.empty(()))
        self.language_guided_alignment = PromptGenerator(width)
        self.text_encoder = TextEncoder(width, text_block_count)
        self.text_guided_interactor = nn.MultiheadAttention(width, num_heads=12, batch_first=True)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        prompts = self.language_guided_alignment(tokens)
        texts = self.text_encoder(prompts.flatten(0, 1)).unflatten(0, (-1, 2))
        patches = self.norm1(_add_attention(self.text_guided_interactor, tokens[:, 1:], texts))
        pooled = self.norm2(self.add_feed_forward(patches)).mean(dim=1)
        images = functional.normalize(tokens[:, 0]) + functional.normalize(pooled)
        real, generated = functional.normalize(texts, dim=2).unbind(dim=1)
        return self.logit_scale.exp() * (images * (generated - real)).sum(dim=1)
