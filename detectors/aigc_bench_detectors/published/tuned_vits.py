"""Community Forensics, B-Free, DDA, C2P-CLIP, Effort, GAPL and CuRe: tuned ViTs, on timm's.

Each function renames the authors' tensors for timm, and adds any low-rank update to its weight.
"""

import math
from pathlib import Path
from typing import Any

import torch
from torch import nn

from aigc_bench import Batch
from aigc_bench.sdk import Preprocessor, Runtime, upload
from aigc_bench_detectors.models.backbone import Backbone
from aigc_bench_detectors.models.checkpoints import (
    Tensors,
    extract_state_dict,
    load_strictly,
    read_checkpoint,
    read_saved,
    strip_key_prefix,
)
from aigc_bench_detectors.models.encoders import Encoder, Fp32Patches
from aigc_bench_detectors.models.inputs import CLIP, IMAGENET
from aigc_bench_detectors.published.conversion import (
    convert_transformers_clip,
    extract_prefix,
    load_vit,
    merge_lora,
    rename_keys,
    require_authors_layout,
)
from aigc_bench_detectors.published.heads import Apply, Network, attach_head, convert_to_log_odds


def build_community_forensics(runtime: Runtime, checkpoint: Path, *, size: int) -> Network:
    state = read_checkpoint(checkpoint)
    return attach_head(*_load_classifier(f"vit_small_patch16_{size}", state, checkpoint, runtime))


def build_b_free(runtime: Runtime, checkpoint: Path) -> Network:
    name, state = "vit_base_patch14_reg4_dinov2", read_checkpoint(checkpoint)
    backbone, head = _load_classifier(name, state, checkpoint, runtime, img_size=504)

    def compute_logits(batch: Batch, preprocessor: Preprocessor) -> torch.Tensor:
        # One upload and one download per batch: the loop has no host sync.
        arrays = batch.prepared(preprocessor)
        pixels = upload(torch.cat(list(map(torch.as_tensor, arrays))), runtime.device)
        inputs = map(backbone.encoder.normalize, pixels.split(list(map(len, arrays))))
        return torch.stack([head(backbone.embed(windows)).mean() for windows in inputs])

    return compute_logits


def build_dda(runtime: Runtime, checkpoint: Path) -> Network:
    with require_authors_layout(checkpoint):
        saved = strip_key_prefix(read_checkpoint(checkpoint), "model.cls_token")
        state = rename_keys(saved, {"model.": "", ".original_layer": "", "fc.": "head."})
        del state["mask_token"]
        merge_lora(state, r"(.*)\.lora\.lora_A", scale=1 / 8)
        state["pos_embed"] = _resample_position_embeddings(state["pos_embed"], side=336 // 14)
    name = "vit_large_patch14_dinov2"
    return attach_head(*_load_classifier(name, state, checkpoint, runtime, CLIP, img_size=336))


def _resample_position_embeddings(table: torch.Tensor, side: int) -> torch.Tensor:
    """Follows Meta's code, not timm's: a scale offset of 0.1, and no antialiasing."""
    saved_side = math.isqrt(table.shape[1] - 1)
    grid = table[:, 1:].float().unflatten(1, (saved_side, saved_side)).permute(0, 3, 1, 2)
    grid = nn.functional.interpolate(grid, scale_factor=(side + 0.1) / saved_side, mode="bicubic")
    return torch.cat([table[:, :1], grid.flatten(2).mT], dim=1)


def build_c2p_clip(runtime: Runtime, checkpoint: Path) -> Network:
    state = strip_key_prefix(read_checkpoint(checkpoint), "fc.weight")
    head = nn.ModuleDict(
        {"visual_projection": nn.Linear(1024, 768, bias=False), "fc": nn.Linear(768, 1)}
    )
    network = convert_transformers_clip(extract_prefix(state, "vision_model."), checkpoint)
    load_strictly(head, state, checkpoint)
    backbone = Backbone(Encoder(network, *CLIP), runtime)
    normalize = Apply(nn.functional.normalize)
    return attach_head(backbone, head["visual_projection"], normalize, head["fc"])


def build_effort(runtime: Runtime, checkpoint: Path) -> Network:
    state = strip_key_prefix(read_checkpoint(checkpoint), "head.weight")
    tower = extract_prefix(state, "backbone.")
    with require_authors_layout(checkpoint):
        for layer in [name.removesuffix("weight_main") for name in tower if "weight_main" in name]:
            left, values, right = (tower.pop(f"{layer}{part}_residual").float() for part in "USV")
            tower[f"{layer}weight"] = tower.pop(f"{layer}weight_main") + left * values @ right
            # The authors' current code also saves the factors of `weight_main`.
            for part in "USV":
                tower.pop(f"{layer}{part}_r", None)
    network, head = convert_transformers_clip(tower, checkpoint), nn.Linear(1024, 2)
    load_strictly(head, state, checkpoint)
    return attach_head(Backbone(Encoder(network, *CLIP), runtime), convert_to_log_odds(head))


def build_gapl(runtime: Runtime, checkpoint: Path) -> Network:
    saved = read_saved(checkpoint)
    with require_authors_layout(checkpoint):
        state = strip_key_prefix(extract_state_dict(saved, checkpoint), "fc.weight")
        # The released file and the authors' training script name the prototypes differently.
        head = GaplHead(saved["propVec" if "propVec" in saved else "prototype"].float())
        tower = rename_keys(extract_prefix(state, "feature_extractor."), {".base_layer": ""})
        merge_lora(tower, r"(.*)\.lora_A\.default\.weight", scale=2)
    load_strictly(head, state, checkpoint)
    network = convert_transformers_clip(tower, checkpoint)
    return attach_head(Backbone(Encoder(network, *IMAGENET), runtime), head)


class GaplHead(nn.Module):
    prototypes: torch.Tensor

    def __init__(self, prototypes: torch.Tensor) -> None:
        super().__init__()
        self.foren_proj = nn.Linear(1024, 128, bias=False)
        self.cross_attention = nn.MultiheadAttention(128, num_heads=4)
        self.fc = nn.Linear(128, 1, bias=False)
        self.register_buffer("prototypes", prototypes, persistent=False)

    def forward(self, embeddings: torch.Tensor) -> torch.Tensor:
        # The images are the queries of one sequence. Queries do not see each other.
        queries = nn.functional.normalize(self.foren_proj(embeddings))
        return self.fc(self.cross_attention(queries, self.prototypes, self.prototypes)[0])


def build_cure(runtime: Runtime, checkpoint: Path, backbone: Path) -> Network:
    import timm

    adapter = strip_key_prefix(read_checkpoint(checkpoint), "head.weight")
    # CuRe averages the patches, in place of the backbone's own pooling and projection.
    tower = {
        name: value
        for name, value in read_checkpoint(backbone).items()
        if name.startswith("visual.") and not name.startswith(("visual.attn_pool", "visual.proj"))
    }
    with require_authors_layout(checkpoint):
        for name in [name for name in tower if name.endswith("in_proj_weight")]:
            layer = name.replace("visual", "backbone").removesuffix("in_proj_weight")
            tower[name] = tower[name].float()
            queries, _, values = tower[name].chunk(3)
            for part, weight in (("q", queries), ("v", values)):
                up, down = (adapter.pop(f"{layer}lora_{half}_{part}").float() for half in "BA")
                weight += 2 * up @ down
    head = CureHead()
    load_strictly(head, adapter, checkpoint)
    head.head = convert_to_log_odds(head.head)
    network = timm.create_model("vit_pe_core_large_patch14_336", num_classes=0)
    network.attn_pool = None
    load_strictly(network, timm.models.eva.checkpoint_filter_fn(tower, network), backbone)
    network.patch_embed.proj = Fp32Patches(network.patch_embed.proj)
    encoder = Encoder(MeanOfPatches(network), (0.5,) * 3, (0.5,) * 3)
    return attach_head(Backbone(encoder, runtime), head)


class MeanOfPatches(nn.Module):
    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.vit = vit

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.vit.forward_features(images)[:, 1:].mean(dim=1)


class CureHead(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mu, self.W = nn.Parameter(torch.empty(1024)), nn.Parameter(torch.empty(1024, 128))
        self.head = nn.Linear(128, 2)

    def forward(self, embeddings: torch.Tensor) -> torch.Tensor:
        return self.head((embeddings - self.mu) @ self.W)


def _load_classifier(
    name: str, state: Tensors, path: Path, runtime: Runtime, stats: Any = IMAGENET, **options: int
) -> tuple[Backbone, nn.Module]:
    """Detaches the head, so that it is never cast to bf16."""
    network = load_vit(name, state, path, num_classes=1, **options)
    head, network.head = network.head.requires_grad_(False), nn.Identity()
    return Backbone(Encoder(network, *stats), runtime), head.to(runtime.device)
