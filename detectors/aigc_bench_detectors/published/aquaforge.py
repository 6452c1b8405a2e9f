"""AquaForge8: the released weights of the dual tower's authors, in our dual tower's network."""

from pathlib import Path

import torch

from aigc_bench import Batch
from aigc_bench.sdk import Preprocessor, Runtime, upload
from aigc_bench_detectors.models.backbone import Backbone
from aigc_bench_detectors.published.heads import Network
from aigc_bench_detectors.trainable.dual_tower import network as dual_tower
from aigc_bench_detectors.trainable.dual_tower.released import ReleasedCheckpoint
from aigc_bench_detectors.trainable.dual_tower.towers import Tower


def build_aquaforge8(runtime: Runtime, checkpoint: Path) -> Network:
    released = ReleasedCheckpoint(checkpoint)
    encoders = [Backbone(encoder, runtime).encoder for encoder in released.load_encoders()]
    heads = dual_tower.Heads(sum(e.network.num_features for e in encoders), is_linear=False)
    released.load_heads(heads)
    heads.requires_grad_(False).to(runtime.device)
    network = dual_tower.Network([Tower(encoder, "last") for encoder in encoders], heads, runtime)

    def compute_logits(batch: Batch, preprocessor: Preprocessor) -> torch.Tensor:
        pixels = upload(batch.stack_prepared(preprocessor), runtime.device)
        return network(pixels[:, None]).logit[:, 0]

    return compute_logits
