"""A tower: a backbone, and which of its outputs become features."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from aigc_bench import Batch
from aigc_bench.sdk import PluginError, Runtime
from aigc_bench_detectors.backbones import backbone_files, load_backbone
from aigc_bench_detectors.models.encoders import Encoder, load_encoder
from aigc_bench_detectors.models.inference import run_in_microbatches
from aigc_bench_detectors.models.inputs import SIZE
from aigc_bench_detectors.models.layers import get_blocks, get_final_norms, reshape_to_patch_grid
from aigc_bench_detectors.trainable.dual_tower.released import ReleasedCheckpoint
from aigc_bench_detectors.trainable.dual_tower.settings import Settings
from aigc_bench_detectors.trainable.dual_tower.views import TowerInput


class Tower(nn.Module):
    def __init__(self, encoder: Encoder, taps: str) -> None:
        super().__init__()
        self.encoder, self.taps = encoder, taps

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Maps uint8 pixels of shape (N, H, W, 3) to fp32 features."""
        pool = self._pool_every_block if self.taps == "every" else self._pool_last_block
        return run_in_microbatches(pool, self.encoder.normalize(pixels), 8 * SIZE**2).float()

    def _pool_last_block(self, images: torch.Tensor) -> torch.Tensor:
        network = self.encoder.network
        # CLIP's loss has no gradient on its final patch tokens, so use its embedding instead.
        is_clip = "clip" in getattr(network, "pretrained_cfg", {}).get("architecture", "clip")
        if hasattr(network, "num_prefix_tokens") and not is_clip:
            return network.forward_features(images)[:, network.num_prefix_tokens :].mean(dim=1)
        return network(images)

    def _pool_every_block(self, images: torch.Tensor) -> torch.Tensor:
        if torch.is_grad_enabled():
            # Gradient checkpointing reruns a block without hooks, so pool outside the hook.
            return torch.cat([self.pool_block(output) for output in self.run_blocks(images)], dim=1)
        return torch.cat(self.run_blocks(images, self.pool_block), dim=1)

    def run_blocks(
        self, images: torch.Tensor, reduce: Callable[[torch.Tensor], torch.Tensor] = lambda x: x
    ) -> list[torch.Tensor]:
        outputs: list[torch.Tensor] = []
        with ExitStack() as hooks:
            for block in _require_blocks(self.encoder.network):
                hook = block.register_forward_hook(lambda *call: outputs.append(reduce(call[2])))
                hooks.enter_context(hook)
            self.encoder(images)
        return outputs

    def pool_block(self, output: torch.Tensor) -> torch.Tensor:
        """Concatenates the block's class token, if it has one, and the mean of its patches."""
        patches = self.get_patches(output).flatten(1, 2)
        if output.ndim == 3 and output.shape[1] > patches.shape[1]:
            return torch.cat([_apply_layer_norm(output[:, 0]), patches.mean(dim=1)], dim=1)
        return patches.mean(dim=1)

    def get_patches(self, output: torch.Tensor) -> torch.Tensor:
        return _apply_layer_norm(reshape_to_patch_grid(self.encoder.network, output))


def _apply_layer_norm(tokens: torch.Tensor) -> torch.Tensor:
    return functional.layer_norm(tokens.float(), tokens.shape[-1:])


def _require_blocks(network: Any) -> list[nn.Module]:
    if not (blocks := get_blocks(network)):
        raise PluginError("a tower's backbone has no blocks. Set depth=0 and taps=last.")
    return blocks


def load_trainable_towers(settings: Settings) -> list[Tower]:
    if not settings.start_from:
        return [load_trainable_tower(name, settings) for name in settings.towers]
    released = ReleasedCheckpoint(*settings.fetch_start_weights().values())
    return [_unfreeze(e, settings) for e in released.load_encoders(settings.tower_input.size)]


def load_trainable_tower(name: str, settings: Settings) -> Tower:
    encoder = load_encoder(*backbone_files(name).values(), size=settings.tower_input.size)
    return _unfreeze(encoder, settings)


def _unfreeze(encoder: Encoder, settings: Settings) -> Tower:
    """Makes the last `depth` blocks of an unshared fp32 encoder train. Dropout stays off."""
    network = encoder.eval().requires_grad_(False).network
    blocks = _require_blocks(network)[-settings.depth if isinstance(settings.depth, int) else 0 :]
    for module in (*blocks, *(get_final_norms(network) if settings.taps == "last" else ())):
        module.requires_grad_(True)
    return Tower(encoder, settings.taps)


@dataclass(frozen=True, eq=False)
class InferenceTower:
    """A tower in inference mode. Detectors that hold the same instance share its forward pass."""

    tower: Tower
    input: TowerInput
    runtime: Runtime

    def compute_features(self, pixels: NDArray[np.uint8]) -> torch.Tensor:
        with torch.no_grad(), self.runtime.autocast():
            return self.tower(torch.from_numpy(pixels))

    def extract(self, batch: Batch) -> torch.Tensor:
        with self.runtime.autocast():
            return self.tower(batch.stack_prepared(self.input))


def load_frozen_tower(name: str, settings: Settings, runtime: Runtime) -> InferenceTower:
    tower_input, taps = settings.tower_input, settings.taps
    backbone = load_backbone(name, runtime, tower_input.size)
    tower = InferenceTower(Tower(backbone.encoder, taps), tower_input, runtime)
    return runtime.shared(("tower", backbone, tower_input, taps), lambda: tower)
