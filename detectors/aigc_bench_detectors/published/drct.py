"""DRCT: ConvNeXt-B or CLIP ViT-L/14, then two linear layers with no activation between them."""

from pathlib import Path

import timm
import torch
from torch import nn

from aigc_bench.sdk import Runtime
from aigc_bench_detectors.models.backbone import Backbone
from aigc_bench_detectors.models.checkpoints import (
    Tensors,
    load_strictly,
    read_checkpoint,
    strip_key_prefix,
)
from aigc_bench_detectors.models.encoders import Encoder, Fp32Patches
from aigc_bench_detectors.models.inputs import IMAGENET
from aigc_bench_detectors.published.conversion import extract_prefix, rename_keys
from aigc_bench_detectors.published.frozen_clip import EMBEDDING, create_image_tower
from aigc_bench_detectors.published.heads import Network, attach_head, convert_to_log_odds

WIDTH = 1024


def build_drct_convnext(runtime: Runtime, checkpoint: Path) -> Network:
    state = rename_keys(_read_state(checkpoint), {"model.head.fc.": "embedding."})
    with torch.device("meta"):
        network = timm.create_model("convnext_base", num_classes=0)
    load_strictly(network, extract_prefix(state, "model."), checkpoint)
    network.stem[0] = Fp32Patches(network.stem[0])
    head = _load_head(state, WIDTH, checkpoint)
    return attach_head(Backbone(Encoder(network, *IMAGENET), runtime), *head)


def build_drct_clip(runtime: Runtime, checkpoint: Path) -> Network:
    state = rename_keys(_read_state(checkpoint), {"model.fc.": "embedding."})
    tower = create_image_tower(extract_prefix(state, "model.model."), checkpoint)
    head = _load_head(state, EMBEDDING, checkpoint)
    # The authors use ImageNet's normalisation for CLIP too.
    return attach_head(Backbone(Encoder(tower, *IMAGENET), runtime), *head)


def _read_state(checkpoint: Path) -> Tensors:
    return strip_key_prefix(read_checkpoint(checkpoint), "fc.bias")


def _load_head(state: Tensors, feature_count: int, checkpoint: Path) -> list[nn.Module]:
    embedding, classifier = nn.Linear(feature_count, WIDTH), nn.Linear(WIDTH, 2)
    load_strictly(nn.ModuleDict({"embedding": embedding, "fc": classifier}), state, checkpoint)
    return [embedding, convert_to_log_odds(classifier)]
