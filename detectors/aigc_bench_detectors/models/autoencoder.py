"""A diffusers autoencoder, loaded strictly, with equivalent, faster blocks."""

import json
import re
from pathlib import Path
from typing import Any

import diffusers
import torch
from torch import nn
from torch.nn import functional

from aigc_bench.sdk import PluginError, Runtime
from aigc_bench_detectors.models.hub import require_complete
from aigc_bench_detectors.models.inference import Compiled, prepare_for_inference

MAX_STRIDE = 128


def load_diffusers_model(config: Path, class_pattern: str) -> Any:
    """`class_pattern` is a pattern for the class names that are allowed."""
    class_name = json.loads(config.read_bytes()).get("_class_name", "")
    if not (re.fullmatch(class_pattern, class_name) and hasattr(diffusers, class_name)):
        raise PluginError(
            f"{config} describes '{class_name}'. Expected a class matching {class_pattern}."
        )
    # diffusers prefers sharded weights, which the cache key does not cover.
    if index := next(config.parent.glob("diffusion_pytorch_model.safetensors.index.json"), None):
        raise PluginError(f"{index} lists shards beside the single weights file. Remove it.")
    network, report = getattr(diffusers, class_name).from_pretrained(
        config.parent, use_safetensors=True, output_loading_info=True
    )
    require_complete(report, config)
    return network


class Autoencoder:
    def __init__(self, network: Any, compiles: bool) -> None:
        self.network = network
        self._takes_video = any(isinstance(layer, nn.Conv3d) for layer in network.modules())
        self._compute = Compiled(
            _round_trip_as_video if self._takes_video else _round_trip, compiles
        )

    def reconstruct(self, images: torch.Tensor) -> torch.Tensor:
        """Takes and returns images in [-1, 1]. The result is what an 8-bit file would hold."""
        return ((self.round_trip(images).clamp(-1, 1) + 1) * 127.5).round() / 127.5 - 1

    def round_trip(self, images: torch.Tensor) -> torch.Tensor:
        height, width = images.shape[-2:]
        decoded = self._compute(self.network, images)
        if decoded.shape != images.shape:
            raise PluginError(
                f"an autoencoder changed the size of a {width} x {height} px image. "
                "Set `crop` to a multiple of its stride, such as 64."
            )
        return decoded

    def measure_stride(self, runtime: Runtime) -> int:
        """The side of a latent cell, in pixels. Configs have no common key for it."""
        shape = (1, 3, *[1] * self._takes_video, MAX_STRIDE, MAX_STRIDE)
        with torch.no_grad(), runtime.autocast():
            latent = _encode(self.network, torch.zeros(shape, device=runtime.device))
        return MAX_STRIDE // latent.shape[-1]


def _encode(network: Any, images: torch.Tensor) -> torch.Tensor:
    (encoded,) = network.encode(images, return_dict=False)
    return encoded if isinstance(encoded, torch.Tensor) else encoded.mode()


def _round_trip(network: Any, images: torch.Tensor) -> torch.Tensor:
    latent = _encode(network, images)
    options = {"force_not_quantize": True} if isinstance(network, diffusers.VQModel) else {}
    return network.decode(latent, **options).sample.float()


def _round_trip_as_video(network: Any, images: torch.Tensor) -> torch.Tensor:
    """For autoencoders such as Qwen's and Wan's, an image is a video of one frame."""
    return _round_trip(network, images[:, :, None])[:, :, 0]


def load_autoencoder(config: Path, weights: Path, *, runtime: Runtime) -> Autoencoder:
    def load() -> Autoencoder:
        network = load_diffusers_model(config, r"Autoencoder\w+|VQModel")
        fuse_for_inference(network)
        return Autoencoder(prepare_for_inference(network, runtime), runtime.compiles)

    return runtime.shared(weights, load)


class MergedUpsample(nn.Module):
    """Doubling each pixel and then a 3 x 3 convolution, as one transposed 4 x 4 convolution."""

    def __init__(self, conv: Any) -> None:
        super().__init__()
        kernels = conv.weight.detach().flatten(0, 1)[:, None]
        merged = functional.conv2d(kernels, torch.ones(1, 1, 2, 2), padding=1)
        weight = merged.view(*conv.weight.shape[:2], 4, 4).flip(2, 3).transpose(0, 1)
        self.conv = nn.ConvTranspose2d(
            conv.in_channels, conv.out_channels, 4, stride=2, padding=1, device="meta"
        )
        self.conv.weight, self.conv.bias = nn.Parameter(weight.contiguous()), conv.bias

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.conv(features)


class InPlaceResnet(nn.Module):
    """A plain residual block with in-place activations and sum."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        first, second = (block.norm1, block.conv1), (block.norm2, block.conv2)
        self.branch = nn.Sequential(
            *(layer for norm, conv in (first, second) for layer in (norm, nn.SiLU(True), conv))
        )
        self.shortcut = block.conv_shortcut or nn.Identity()

    def forward(self, features: torch.Tensor, temb: None = None) -> torch.Tensor:
        return self.branch(features).add_(self.shortcut(features))


def fuse_for_inference(network: Any) -> None:
    """Replaces the supported blocks in place."""
    from diffusers.models.unets.unet_2d_blocks import DownEncoderBlock2D, UpDecoderBlock2D

    for stage in list(network.modules()):
        if type(stage) not in (DownEncoderBlock2D, UpDecoderBlock2D):
            continue
        if getattr(stage, "upsamplers", None):
            stage.upsamplers[0] = MergedUpsample(stage.upsamplers[0].conv)
        for index, block in enumerate(stage.resnets):
            if _is_plain(block):
                stage.resnets[index] = InPlaceResnet(block)


def _is_plain(block: Any) -> bool:
    from diffusers.models.resnet import ResnetBlock2D

    return (
        type(block) is ResnetBlock2D
        and isinstance(block.nonlinearity, nn.SiLU)
        and block.output_scale_factor == 1
        and not (block.time_emb_proj or block.up or block.down)
    )
