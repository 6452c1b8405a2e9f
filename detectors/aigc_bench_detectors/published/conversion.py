"""Converts the authors' tensors to the names and layers of timm's ViTs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from aigc_bench.sdk import PluginError
from aigc_bench_detectors.models.checkpoints import Tensors, load_strictly

TRANSFORMERS_TO_TIMM = {
    "embeddings.class_embedding": "cls_token",
    "embeddings.patch_embedding": "patch_embed.proj",
    "embeddings.position_embedding.weight": "pos_embed",
    "pre_layrnorm": "norm_pre",
    "post_layernorm": "norm",
    "encoder.layers": "blocks",
    "layer_norm": "norm",
    "self_attn.out_proj": "attn.proj",
}


def load_vit(name: str, state: Tensors, origin: Path, **options: Any) -> Any:
    import timm

    with torch.device("meta"):
        network = timm.create_model(name, **options)
    load_strictly(network, state, origin)
    return network


def convert_transformers_clip(tower: Tensors, origin: Path, size: int = 224) -> Any:
    state = rename_keys(tower, TRANSFORMERS_TO_TIMM)
    # Older releases of transformers saved this constant.
    state.pop("embeddings.position_ids", None)
    with require_authors_layout(origin):
        state["cls_token"] = state["cls_token"][None, None]
        state["pos_embed"] = state["pos_embed"][None]
        join_qkv(state)
    return load_vit(f"vit_large_patch14_clip_quickgelu_{size}", state, origin, num_classes=0)


def join_qkv(state: Tensors) -> None:
    """Replaces each block's `self_attn.{q,k,v}_proj` by `attn.qkv`."""
    for name in [name for name in state if "self_attn.q_proj" in name]:
        parts = [state.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        state[name.replace("self_attn.q_proj", "attn.qkv")] = torch.cat(parts)


def merge_lora(state: Tensors, pattern: str, scale: float) -> None:
    """Merges LoRA. `pattern` matches the name of each matrix A, and its group is the layer."""
    for match in filter(None, [re.fullmatch(pattern, name) for name in state]):
        down, up = state.pop(match[0]), state.pop(match[0].replace("lora_A", "lora_B"))
        weight = f"{match[1]}.weight"
        state[weight] = state[weight].float().addmm_(up.float(), down.float(), alpha=scale)


def extract_prefix(state: Tensors, prefix: str) -> Tensors:
    names = [name for name in state if name.startswith(prefix)]
    return {name.removeprefix(prefix): state.pop(name) for name in names}


def rename_keys(state: Tensors, changes: dict[str, str]) -> Tensors:
    pattern = re.compile("|".join(map(re.escape, changes)))
    return {pattern.sub(lambda old: changes[old[0]], name): value for name, value in state.items()}


@contextmanager
def require_authors_layout(checkpoint: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as missing:
        raise PluginError(
            f"{checkpoint} does not have the authors' layout: key {missing} is missing. "
            "Use a checkpoint that their code saved."
        ) from None
