"""timm's and open_clip's plain ViT blocks, rewritten as equivalent, faster modules."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from aigc_bench_detectors.models.encoders import Fp32Patches
from aigc_bench_detectors.models.inference import Compiled


class FusedVitBlock(nn.Module):
    """Takes over a block's layers, and folds its constant factors into their weights."""

    def __init__(self, block: Any, compute: Compiled[torch.Tensor]) -> None:
        super().__init__()
        self.norm1, self.norm2, self.mlp = block.norm1, block.norm2, block.mlp
        self.qkv, self.proj, self.heads = block.attn.qkv, block.attn.proj, block.attn.num_heads
        factors = torch.ones(3, self.qkv.out_features // 3)
        factors[0] = block.attn.scale
        _scale_outputs(self.qkv, factors.flatten())
        if self.qkv.bias is not None:
            # Softmax ignores the keys' bias, but in bf16 a large one dominates the logits.
            self.qkv.bias.data.view(3, -1)[1] = 0
        for layer, scale in ((self.proj, block.ls1), (self.mlp.fc2, block.ls2)):
            if hasattr(scale, "gamma"):
                _scale_outputs(layer, scale.gamma)
        self.class_token_only = False
        self.compute = compute

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.compute(self, tokens)


def _run_vit_block(block: FusedVitBlock, tokens: torch.Tensor) -> torch.Tensor:
    projected = block.qkv(block.norm1(tokens)).unflatten(-1, (3, block.heads, -1))
    queries, keys, values = projected.permute(2, 0, 3, 1, 4).unbind()
    if block.class_token_only:
        tokens, queries = tokens[:, :1], queries[:, :, :1]
    if tokens.device.type == "cpu" and keys.dtype == torch.bfloat16:
        # At these lengths, two products take under half the time of the fused CPU kernel.
        attended = (queries @ keys.mT).softmax(dim=-1) @ values
    else:
        attended = functional.scaled_dot_product_attention(queries, keys, values, scale=1)
    tokens = tokens + block.proj(attended.transpose(1, 2).flatten(2))
    return tokens + block.mlp(block.norm2(tokens))


class FusedClipBlock(nn.Module):
    """Holds all its matrices as linear layers, so that they are cast and packed once."""

    def __init__(self, block: Any, compute: Compiled[tuple[torch.Tensor, torch.Tensor]]) -> None:
        super().__init__()
        self.ln_1, self.ln_2, self.mlp = block.ln_1, block.ln_2, block.mlp
        self.ls_1, self.ls_2, self.compute = block.ls_1, block.ls_2, compute
        width = block.attn.out_proj.in_features
        self.qkv = nn.Linear(width, 3 * width, device="meta")
        self.qkv.weight, self.qkv.bias = block.attn.in_proj_weight, block.attn.in_proj_bias
        self.proj, self.heads = block.attn.out_proj, block.attn.num_heads
        # A hook point outside the compiled code, which would ignore hooks that are added later.
        self.class_token = nn.Identity()

    def forward(self, tokens: torch.Tensor, attn_mask: None = None) -> torch.Tensor:
        tokens, class_token = self.compute(self, tokens)
        self.class_token(class_token)
        return tokens


def _run_clip_block(block: Any, tokens: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    projected = block.qkv(block.ln_1(tokens)).unflatten(-1, (3, block.heads, -1))
    attended = functional.scaled_dot_product_attention(*projected.permute(2, 0, 3, 1, 4).unbind())
    tokens = tokens + block.ls_1(block.proj(attended.transpose(1, 2).flatten(2)))
    mlp_input = block.ln_2(tokens)
    return tokens + block.ls_2(block.mlp(mlp_input)), mlp_input[:, 0].to(torch.float32, copy=True)


def _scale_outputs(layer: nn.Linear, factors: torch.Tensor) -> None:
    layer.weight.data *= factors.detach()[:, None]
    if layer.bias is not None:
        layer.bias.data *= factors.detach()


def fuse_for_inference(network: Any, compiles: bool = False) -> None:
    """Replaces the supported blocks in place. Other blocks and networks are unchanged."""
    if hasattr(network, "transformer"):
        _fuse_clip_blocks(network.transformer.resblocks, compiles)
        return

    from timm.layers import Attention, Mlp, PatchEmbed
    from timm.models.vision_transformer import Block, VisionTransformer

    if type(network) is not VisionTransformer:
        return
    if type(network.patch_embed) is PatchEmbed:
        network.patch_embed.proj = Fp32Patches(network.patch_embed.proj)
    compute = Compiled(_run_vit_block, compiles)
    for index, block in enumerate(network.blocks):
        if (type(block), type(block.attn), type(block.mlp)) != (Block, Attention, Mlp):
            continue
        extras = (getattr(block.attn, name, None) for name in ("q_norm", "k_norm", "norm", "gate"))
        if all(extra is None or isinstance(extra, nn.Identity) for extra in extras):
            network.blocks[index] = FusedVitBlock(block, compute)


def _fuse_clip_blocks(blocks: nn.ModuleList, compiles: bool) -> None:
    from open_clip.transformer import Attention, ResidualAttentionBlock

    compute = Compiled(_run_clip_block, compiles)
    for index, block in enumerate(blocks):
        if type(block) is ResidualAttentionBlock and type(block.attn) is Attention:
            blocks[index] = FusedClipBlock(block, compute)


@contextmanager
def skip_last_patch_tokens(network: Any) -> Iterator[None]:
    """Skips the last block's patch tokens if the embedding is the class token."""
    last: Any = getattr(network, "blocks", [None])[-1]
    if not isinstance(last, FusedVitBlock):
        yield
        return
    last.class_token_only = network.global_pool == "token" and network.attn_pool is None
    try:
        yield
    finally:
        last.class_token_only = False
