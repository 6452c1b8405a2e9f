"""UnivFD, RINE, D3 and Cozzolino's detector: heads on a frozen CLIP ViT-L/14."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from aigc_bench import Batch
from aigc_bench.sdk import Preprocessor, Runtime
from aigc_bench_detectors.models.backbone import Backbone, SharedPass
from aigc_bench_detectors.models.checkpoints import Tensors, load_strictly, read_checkpoint
from aigc_bench_detectors.models.encoders import Encoder, Fp32Patches
from aigc_bench_detectors.models.inputs import CLIP
from aigc_bench_detectors.published.heads import Apply, Network, attach_head, prepare_head

WIDTH, EMBEDDING, PATCH_SIZE = 1024, 768, 14


def build_univfd(runtime: Runtime, checkpoint: Path, backbone: Path) -> Network:
    head = nn.Linear(EMBEDDING, 1)
    load_strictly(head, read_checkpoint(checkpoint), checkpoint)
    return attach_head(load_openai_clip(backbone, runtime), head)


def build_rine(
    runtime: Runtime, checkpoint: Path, backbone: Path, *, layers: int, width: int
) -> Network:
    clip = load_openai_clip(backbone, runtime)
    head = RineHead(len(clip.clip_blocks), layers, width)
    load_strictly(head, read_checkpoint(checkpoint), checkpoint)
    prepare_head(head, clip)
    return lambda batch, preprocessor: head(clip.get_class_tokens(batch, preprocessor))[:, 0]


def build_cozzolino(runtime: Runtime, checkpoint: Path, backbone: Path) -> Network:
    def load() -> Backbone:
        encoder = _load_image_tower(backbone, quick_gelu=False)
        encoder.network.proj = None
        return Backbone(encoder, runtime)

    head = nn.Linear(WIDTH, 1)
    load_strictly(head, read_checkpoint(checkpoint), checkpoint)
    return attach_head(
        runtime.shared((backbone, "no projection"), load), Apply(nn.functional.normalize), head
    )


def build_d3(runtime: Runtime, checkpoint: Path, backbone: Path) -> Network:
    head = D3Head()
    load_strictly(head, read_checkpoint(checkpoint), checkpoint)
    clip = load_openai_clip(backbone, runtime)
    prepare_head(head, clip)

    def compute_logits(batch: Batch, preprocessor: Preprocessor) -> torch.Tensor:
        original = clip.create_pass(batch, preprocessor)
        shuffled = torch.stack(list(map(shuffle_patches, original.pixels, batch.seeds)))
        passes = SharedPass(clip, shuffled), original
        tokens = [clip.get_tapped_tokens(batch, forward_pass)[:, -1] for forward_pass in passes]
        return head(clip.encoder.network.ln_post(torch.stack(tokens, dim=1)))[:, 0]

    return compute_logits


def shuffle_patches(pixels: torch.Tensor, seed: int) -> torch.Tensor:
    """Permutes the patches of a square image. The authors draw a permutation for each batch."""
    side = len(pixels) // PATCH_SIZE
    grid = pixels.reshape(side, PATCH_SIZE, side, PATCH_SIZE, 3)
    order = torch.from_numpy(np.random.default_rng(seed).permutation(side**2))
    patches = grid[order // side, :, order % side].reshape(side, side, PATCH_SIZE, PATCH_SIZE, 3)
    return patches.swapaxes(1, 2).reshape(pixels.shape)


class D3Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.fc = nn.Linear(2 * WIDTH, 1)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        similarities = self.query(tokens) @ self.key(tokens).mT / WIDTH**0.5
        # As in the authors' code, the softmax is over the queries, not the keys.
        return self.fc((similarities.softmax(dim=1) @ self.value(tokens)).flatten(1))


class RineHead(nn.Module):
    """The dropout layers do nothing here, but the authors' layer numbers count them."""

    def __init__(self, blocks: int, layers: int, width: int) -> None:
        super().__init__()

        def build_layers(inputs: int, count: int) -> list[nn.Module]:
            linears = [nn.Linear(width if index else inputs, width) for index in range(count)]
            return [layer for linear in linears for layer in (linear, nn.ReLU(), nn.Dropout())]

        self.alpha = nn.Parameter(torch.empty(1, blocks, width))
        self.proj1 = nn.Sequential(nn.Dropout(), *build_layers(WIDTH, layers))
        self.proj2 = nn.Sequential(nn.Dropout(), *build_layers(width, layers))
        self.head = nn.Sequential(*build_layers(width, 2), nn.Linear(width, 1))

    def forward(self, class_tokens: torch.Tensor) -> torch.Tensor:
        weighted = self.alpha.softmax(dim=1) * self.proj1(class_tokens)
        return self.head(self.proj2(weighted.sum(dim=1)))


def load_openai_clip(weights: Path, runtime: Runtime) -> Backbone:
    """Under the key that `load_backbone` uses, so that a linear probe shares it too."""
    return runtime.shared(weights, lambda: Backbone(_load_image_tower(weights), runtime))


def _load_image_tower(weights: Path, quick_gelu: bool = True) -> Encoder:
    return Encoder(create_image_tower(read_checkpoint(weights), weights, quick_gelu), *CLIP)


def create_image_tower(clip: Tensors, origin: Path, quick_gelu: bool = True) -> Any:
    """Loads the `visual.` tensors of a whole CLIP ViT-L/14."""
    from open_clip import transformer

    with torch.device("meta"):
        tower = transformer.VisionTransformer(
            image_size=224,
            patch_size=PATCH_SIZE,
            width=WIDTH,
            layers=24,
            heads=16,
            mlp_ratio=4,
            output_dim=EMBEDDING,
            act_layer=transformer.QuickGELU if quick_gelu else nn.GELU,
        )
    visual = {name: value for name, value in clip.items() if "visual." in name}
    load_strictly(tower, visual, origin)
    tower.conv1 = Fp32Patches(tower.conv1)
    return tower
