"""Reads the checkpoint that the dual tower's authors released, for our towers and heads."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from timm.layers import resample_abs_pos_embed

from aigc_bench.sdk import PluginError
from aigc_bench_detectors.models.checkpoints import Tensors, load_strictly, read_saved
from aigc_bench_detectors.models.encoders import Encoder
from aigc_bench_detectors.models.inputs import IMAGENET, SIZE
from aigc_bench_detectors.published.conversion import (
    join_qkv,
    load_vit,
    rename_keys,
    require_authors_layout,
)

ARCHITECTURE, PATCH_SIZE = "vit_large_patch14_reg4_dinov2", 14
INPUT_CONFIG = {"policy_mode": "crop", "crop_side": 200, "nominal_side": SIZE}
TOWER_KEYS = {
    "embeddings.cls_token": "cls_token",
    "embeddings.register_tokens": "reg_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm": "norm",
    "attention.attention.query": "self_attn.q_proj",
    "attention.attention.key": "self_attn.k_proj",
    "attention.attention.value": "self_attn.v_proj",
    "attention.output.dense": "attn.proj",
    # Recent releases of transformers name the attention's layers differently.
    "attention.o_proj": "attn.proj",
    "attention.": "self_attn.",
}
HEAD_KEYS = {
    "classifier.trunk": "hidden",
    "classifier.out": "classifier",
    "degradation.trunk": "degradation",
}


class ReleasedCheckpoint:
    """Two towers in the layout of transformers' DINOv2 with registers, and their heads."""

    def __init__(self, path: Path) -> None:
        saved = read_saved(path)
        self.path, self._saved = path, saved if isinstance(saved, Mapping) else {}
        with require_authors_layout(path):
            self._towers, config = self._saved["tower_state_dicts"], self._saved["config"]
        if (actual := {key: config.get(key) for key in INPUT_CONFIG}) != INPUT_CONFIG:
            raise PluginError(
                f"{path} was trained with the input settings {actual}. Use a checkpoint with "
                f"those of the released model, {INPUT_CONFIG}."
            )

    def load_encoders(self, size: int = SIZE) -> list[Encoder]:
        with require_authors_layout(self.path):
            states = [_convert_tower(tower, size) for tower in self._towers]
        networks = (
            load_vit(ARCHITECTURE, state, self.path, img_size=size, num_classes=0)
            for state in states
        )
        return [Encoder(network, *IMAGENET) for network in networks]

    def load_heads(self, heads: Any) -> None:
        """The authors do not standardise the features, so the buffers of `heads` are kept."""
        with require_authors_layout(self.path):
            state = rename_keys(self._saved["state_dict"], HEAD_KEYS)
            for kind in ("weight", "bias"):
                outputs = [state.pop(f"degradation.{n}.{kind}") for n in ("presence", "severity")]
                state[f"degradation.3.{kind}"] = torch.cat(outputs)
        load_strictly(heads, state | dict(heads.named_buffers()), self.path)


def _convert_tower(tower: Tensors, size: int) -> Tensors:
    state = rename_keys(tower, TOWER_KEYS)
    del state["embeddings.mask_token"]
    join_qkv(state)
    # timm's position table has no row for the class token.
    table = state["pos_embed"].float()
    state["cls_token"] = state["cls_token"].float() + table[:, :1]
    grid = [size // PATCH_SIZE] * 2
    state["pos_embed"] = resample_abs_pos_embed(table[:, 1:], grid, num_prefix_tokens=0)
    return state
