"""A frozen encoder on the run's device."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from aigc_bench import Batch
from aigc_bench.sdk import Preprocessor, Runtime
from aigc_bench_detectors.models.encoders import Encoder
from aigc_bench_detectors.models.fused_vit import (
    FusedClipBlock,
    fuse_for_inference,
    skip_last_patch_tokens,
)
from aigc_bench_detectors.models.inference import prepare_for_inference, run_in_microbatches
from aigc_bench_detectors.models.inputs import SIZE, ResizeToSquare
from aigc_bench_detectors.models.packed import pack_weights


class Backbone:
    """Pass it to `batch.features` for the embeddings of the images, resized to 224 x 224 px."""

    def __init__(self, encoder: Encoder, runtime: Runtime) -> None:
        fuse_for_inference(encoder.network, runtime.compiles)
        self.encoder, self.runtime = prepare_for_inference(encoder, runtime), runtime
        pack_weights(encoder.network, runtime)
        self.clip_blocks = [layer for layer in encoder.modules() if type(layer) is FusedClipBlock]
        last = self.clip_blocks[-1:]
        self.token_layers = [*(block.class_token for block in self.clip_blocks), *last]
        self.class_token_width = sum(block.ln_2.weight.numel() for block in self.clip_blocks + last)

    def prepare_inputs(self, pixels: NDArray[np.uint8]) -> torch.Tensor:
        """Converts (N, H, W, 3) pixels to normalised images on the device."""
        return self.encoder.normalize(torch.from_numpy(pixels))

    def embed(self, inputs: torch.Tensor) -> torch.Tensor:
        """Returns fp32 embeddings of normalised images."""
        with self.runtime.autocast(), skip_last_patch_tokens(self.encoder.network):
            return run_in_microbatches(self.encoder, inputs, cpu_pixels=8 * SIZE**2).float()

    def create_pass(self, batch: Batch, preprocessor: Preprocessor) -> "SharedPass":
        return SharedPass(self, batch.stack_prepared(preprocessor))

    def get_embeddings(self, batch: Batch, forward_pass: "SharedPass") -> torch.Tensor:
        return batch.features(forward_pass)[:, self.class_token_width :]

    def features(self, batch: Batch, preprocessor: Preprocessor) -> torch.Tensor:
        """Embeddings after `preprocessor`. Detectors with equal inputs share the forward pass."""
        return self.get_embeddings(batch, self.create_pass(batch, preprocessor)).contiguous()

    def get_class_tokens(self, batch: Batch, preprocessor: Preprocessor) -> torch.Tensor:
        """For open_clip's ViTs: the class token at each block's MLP, from the same pass."""
        return self.get_tapped_tokens(batch, self.create_pass(batch, preprocessor))[:, :-1]

    def get_tapped_tokens(self, batch: Batch, forward_pass: "SharedPass") -> torch.Tensor:
        """The class token at each block's MLP, and then at the last block's output."""
        features = batch.features(forward_pass)
        return features[:, : self.class_token_width].unflatten(1, (len(self.token_layers), -1))

    def extract(self, batch: Batch) -> torch.Tensor:
        return self.features(batch, ResizeToSquare())


@dataclass(frozen=True, eq=False)
class SharedPass:
    """The cache key of a forward pass: equal for the same backbone and the same pixels."""

    backbone: Backbone
    pixels: torch.Tensor

    @cached_property
    def inputs(self) -> torch.Tensor:
        return self.backbone.encoder.normalize(self.pixels)

    def extract(self, batch: Batch) -> torch.Tensor:
        """Concatenates each open_clip block's class token, if any, and the embedding."""
        tokens: dict[Any, list[Any]] = {layer: [] for layer in self.backbone.token_layers}

        def record_token(layer: Any, _: Any, output: torch.Tensor) -> None:
            tokens[layer].append(output if output.ndim == 2 else output[:, 0].clone())

        with ExitStack() as hooks:
            for layer in tokens:
                hooks.enter_context(layer.register_forward_hook(record_token))
            embeddings = self.backbone.embed(self.inputs)
        return torch.cat([*map(torch.cat, tokens.values()), embeddings], dim=1)

    def __hash__(self) -> int:
        return hash(self.backbone)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SharedPass) or other.backbone is not self.backbone:
            return False
        return torch.equal(other.pixels, self.pixels)
