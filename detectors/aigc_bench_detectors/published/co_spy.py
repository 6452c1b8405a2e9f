"""CO-SPY: a semantic and an artifact classifier, and a linear fusion of their logits.

The checkpoint is the authors' zip archive, with one file for each of the three.
"""

from dataclasses import replace
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from aigc_bench import Batch
from aigc_bench.sdk import Preprocessor, Runtime
from aigc_bench_detectors.models.backbone import Backbone
from aigc_bench_detectors.models.checkpoints import Tensors, load_strictly, read_checkpoint
from aigc_bench_detectors.models.encoders import Encoder
from aigc_bench_detectors.models.inference import prepare_for_inference
from aigc_bench_detectors.models.inputs import IMAGENET, SIZE
from aigc_bench_detectors.published.conversion import extract_prefix, load_vit, rename_keys
from aigc_bench_detectors.published.convolutional import (
    compute_npr_residual,
    create_resnet_scorer,
    load_half_resnet,
)
from aigc_bench_detectors.published.frozen_clip import EMBEDDING, load_openai_clip
from aigc_bench_detectors.published.heads import Network, attach_head, prepare_head

VAE_WIDTHS = (128, 256, 512, 512)


def build_co_spy_sd14(runtime: Runtime, checkpoint: Path, backbone: Path) -> Network:
    from aigc_bench_detectors.models.autoencoder import Autoencoder

    state = _read_artifact_state(checkpoint)
    vae = _load_vae(extract_prefix(state, "vae."), checkpoint)
    # The residual is too small for bf16.
    vae = prepare_for_inference(vae, replace(runtime, precision="fp32"))
    autoencoder = Autoencoder(vae, runtime.compiles)

    def compute_residual(images: torch.Tensor) -> torch.Tensor:
        images = functional.interpolate(images, SIZE, mode="bilinear")
        # As in the authors' code, the autoencoder gets [0, 1] and not its usual [-1, 1].
        return (images - autoencoder.round_trip(images)) * (100 / 7)

    def load_siglip() -> Backbone:
        trunk = extract_prefix(read_checkpoint(backbone), "visual.trunk.")
        vit = load_vit("vit_so400m_patch14_siglip_384", trunk, backbone, num_classes=0)
        return Backbone(Encoder(vit, (0.5,) * 3, (0.5,) * 3), runtime)

    resnet = load_half_resnet(checkpoint, compute_residual, outputs=1, state=state)
    siglip = runtime.shared((backbone, "siglip"), load_siglip)
    artifact = Encoder(resnet, (0, 0, 0), (1, 1, 1))
    return _fuse_classifiers(siglip, siglip.encoder.network.embed_dim, artifact, checkpoint)


def build_co_spy_progan(runtime: Runtime, checkpoint: Path, backbone: Path) -> Network:
    state = _read_artifact_state(checkpoint)
    resnet = load_half_resnet(checkpoint, compute_npr_residual, outputs=1, state=state)
    clip = load_openai_clip(backbone, runtime)
    return _fuse_classifiers(clip, EMBEDDING, Encoder(resnet, *IMAGENET), checkpoint)


def _read_artifact_state(checkpoint: Path) -> Tensors:
    """Returns the tensors under NPR's names. `fc` replaces NPR's own, unused head."""
    state = read_checkpoint(checkpoint, "artifact_weights.pth")
    extract_prefix(state, "artifact_encoder.fc1.")
    return rename_keys(state, {"artifact_encoder.": "", "fc.": "fc1."})


def _load_vae(state: Tensors, origin: Path) -> nn.Module:
    """Loads Stable Diffusion 1.4's autoencoder."""
    from diffusers import AutoencoderKL

    from aigc_bench_detectors.models.autoencoder import fuse_for_inference

    with torch.device("meta"):
        vae = AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * len(VAE_WIDTHS),
            up_block_types=("UpDecoderBlock2D",) * len(VAE_WIDTHS),
            block_out_channels=VAE_WIDTHS,
            layers_per_block=2,
        )
    load_strictly(vae, state, origin)
    fuse_for_inference(vae)
    return vae


def _fuse_classifiers(
    backbone: Backbone, embedding_width: int, artifact: Encoder, checkpoint: Path
) -> Network:
    semantic_head, fusion = nn.Linear(embedding_width, 1), nn.Linear(2, 1)
    load_strictly(semantic_head, read_checkpoint(checkpoint, "semantic_weights.pth"), checkpoint)
    load_strictly(fusion, read_checkpoint(checkpoint, "fusion_weights.pth"), checkpoint)
    prepare_head(fusion, backbone)
    branches = (
        attach_head(backbone, semantic_head),
        create_resnet_scorer(artifact, backbone.runtime),
    )

    def compute_logits(batch: Batch, preprocessor: Preprocessor) -> torch.Tensor:
        return fusion(torch.stack([branch(batch, preprocessor) for branch in branches], dim=1))[
            :, 0
        ]

    return compute_logits
