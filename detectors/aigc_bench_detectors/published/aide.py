"""AIDE: two ResNet-50s on high-pass filtered windows, and a frozen ConvNeXt-XXL on the image."""

from collections import OrderedDict
from dataclasses import replace
from pathlib import Path

import timm
import torch
from torch import nn

from aigc_bench import Batch
from aigc_bench.sdk import Preprocessor, Runtime, upload
from aigc_bench_detectors.models.backbone import Backbone
from aigc_bench_detectors.models.checkpoints import load_strictly, read_checkpoint, strip_key_prefix
from aigc_bench_detectors.models.encoders import Encoder
from aigc_bench_detectors.models.inference import prepare_for_inference, run_in_microbatches
from aigc_bench_detectors.models.inputs import CLIP, IMAGENET
from aigc_bench_detectors.published.conversion import extract_prefix, load_vit
from aigc_bench_detectors.published.heads import Network, convert_to_log_odds

FILTER_COUNT = 30


def build_aide(runtime: Runtime, checkpoint: Path) -> Network:
    state = strip_key_prefix(read_checkpoint(checkpoint), "hpf.hpf.weight")
    # Without pooling, the head's LayerNorm acts on each position, before the mean.
    trunk = extract_prefix(state, "openclip_convnext_xxl.")
    convnext = load_vit("convnext_xxlarge", trunk, checkpoint, num_classes=0, global_pool="")
    semantic = Backbone(Encoder(convnext, *CLIP), runtime)
    with torch.device("meta"):
        network = AideNetwork(convnext.num_features)
    for unused_head in ("model_min.fc.", "model_max.fc."):
        extract_prefix(state, unused_head)
    load_strictly(network, state, checkpoint)
    network.fc.fc2 = convert_to_log_odds(network.fc.fc2)
    # bf16 rounding would destroy the low-amplitude output of the filters.
    texture = prepare_for_inference(Encoder(network, *IMAGENET), replace(runtime, precision="fp32"))

    def compute_logits(batch: Batch, preprocessor: Preprocessor) -> torch.Tensor:
        pixels = upload(batch.stack_prepared(preprocessor), runtime.device)
        *windows, images = pixels.unbind(dim=1)
        embeddings = semantic.embed(semantic.encoder.normalize(images)).mean(dim=(2, 3))
        return network(embeddings, [texture.normalize(window) for window in windows])

    return compute_logits


class AideNetwork(nn.Module):
    """Everything but the ConvNeXt, with the authors' names for the layers."""

    def __init__(self, embedding_width: int) -> None:
        super().__init__()
        filters = nn.Conv2d(3, FILTER_COUNT, 5, padding=2, bias=False)
        self.hpf = nn.Sequential(OrderedDict(hpf=filters))
        self.model_min, self.model_max = (
            timm.create_model("resnet50", in_chans=FILTER_COUNT, num_classes=0) for _ in range(2)
        )
        self.convnext_proj = nn.Sequential(nn.Linear(embedding_width, 256))
        self.fc = timm.layers.Mlp(256 + self.model_min.num_features, 1024, 2)

    def forward(self, embeddings: torch.Tensor, windows: list[torch.Tensor]) -> torch.Tensor:
        resnets = (self.model_min, self.model_min, self.model_max, self.model_max)
        features = [
            run_in_microbatches(nn.Sequential(self.hpf, resnet), images, cpu_pixels=2 * 256**2)
            for resnet, images in zip(resnets, windows, strict=True)
        ]
        texture = torch.stack(features).mean(dim=0)
        return self.fc(torch.cat([self.convnext_proj(embeddings), texture], dim=1))[:, 0]
