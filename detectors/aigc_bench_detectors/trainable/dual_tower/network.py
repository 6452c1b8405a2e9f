"""The heads, the trainable network, and the predictor that loads a trained one for scoring."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import nn

from aigc_bench import Batch
from aigc_bench.sdk import PluginError, Runtime
from aigc_bench_detectors.models.grad_cam import compute_grad_cam, sum_heat_maps
from aigc_bench_detectors.models.inference import prepare_for_inference
from aigc_bench_detectors.trainable.dual_tower.settings import Settings
from aigc_bench_detectors.trainable.dual_tower.towers import (
    InferenceTower,
    Tower,
    load_frozen_tower,
    load_trainable_towers,
)
from aigc_bench_detectors.trainable.dual_tower.views import FAMILIES

MAX_IMAGES_TO_STANDARDIZE = 1000


class Outputs(NamedTuple):
    logit: torch.Tensor
    hidden: torch.Tensor
    presence_logits: torch.Tensor
    severities: torch.Tensor

    @property
    def degradation(self) -> torch.Tensor:
        """Severity times probability of presence: a severity is trained only where present."""
        return self.presence_logits.sigmoid() * self.severities


class Heads(nn.Module):
    """The classifier and the degradation head, as MLPs or linear layers."""

    centre: torch.Tensor
    spread: torch.Tensor

    def __init__(self, width: int, is_linear: bool) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.hidden: nn.Module | None = None
        self.classifier: nn.Module = nn.Linear(width, 1)
        self.degradation: nn.Module = nn.Linear(width, 2 * len(FAMILIES))
        if not is_linear:
            self.hidden = nn.Sequential(nn.Linear(width, 512), nn.GELU(), nn.LayerNorm(512))
            self.classifier = nn.Sequential(nn.Linear(512, 256), nn.GELU(), nn.Linear(256, 1))
            self.degradation = nn.Sequential(
                nn.Linear(width, 256),
                nn.GELU(),
                nn.LayerNorm(256),
                nn.Linear(256, 2 * len(FAMILIES)),
            )

    def fit_standardization(self, features: torch.Tensor) -> None:
        """Sets the mean and standard deviation from features of shape (images, views, width)."""
        sample = features[:: -(-len(features) // MAX_IMAGES_TO_STANDARDIZE)].flatten(0, 1)
        self.centre, self.spread = sample.mean(dim=0), sample.std(dim=0).clamp(min=1e-6)

    def forward(self, features: torch.Tensor) -> Outputs:
        return self.forward_standardized(self.standardize(features))

    def standardize(self, features: torch.Tensor) -> torch.Tensor:
        return (features - self.centre) / self.spread

    def forward_standardized(self, features: torch.Tensor) -> Outputs:
        presence, severity = self.degradation(features).chunk(2, dim=-1)
        hidden = self.hidden(features) if self.hidden else torch.zeros_like(features[..., :1])
        logit = self.classifier(hidden if self.hidden else features).squeeze(-1)
        return Outputs(logit, hidden, presence, severity.sigmoid())


class Network(nn.Module):
    """Takes pixels of shape (images, views, H, W, 3). It holds only the towers that train."""

    def __init__(self, towers: Sequence[Tower], heads: Heads, runtime: Runtime) -> None:
        super().__init__()
        self.towers, self.heads, self.runtime = nn.ModuleList(towers), heads, runtime

    def forward(self, pixels: torch.Tensor) -> Outputs:
        return self.heads(self.extract_features(pixels))

    def extract_features(self, pixels: torch.Tensor) -> torch.Tensor:
        with self.runtime.autocast():
            features = torch.cat([tower(pixels.flatten(0, 1)) for tower in self.towers], dim=1)
        return features.unflatten(0, pixels.shape[:2])

    def get_trained_weights(self) -> dict[str, torch.Tensor]:
        trained = {name: value for name, value in self.named_parameters() if value.requires_grad}
        return {**trained, **dict(self.heads.named_buffers("heads"))}


class Predictor:
    def __init__(self, settings: Settings, weights_file: Path, runtime: Runtime) -> None:
        weights = load_file(weights_file)
        tuned = [] if settings.frozen else load_trainable_towers(settings)
        heads = Heads(len(weights["heads.centre"]), "heads.classifier.weight" in weights)
        network = Network(tuned, heads, runtime)
        if keys := weights.keys() ^ network.get_trained_weights().keys():
            raise PluginError(f"{weights_file} does not match the settings at key '{min(keys)}'.")
        network.load_state_dict(weights, strict=False)
        self._heads, self._runtime = heads.to(runtime.device).requires_grad_(False), runtime
        self._towers = [
            InferenceTower(prepare_for_inference(tower, runtime), settings.tower_input, runtime)
            for tower in tuned
        ] or [load_frozen_tower(name, settings, runtime) for name in settings.towers]

    def compute_outputs(self, batch: Batch) -> Outputs:
        return self._heads(torch.cat([batch.features(tower) for tower in self._towers], dim=1))

    def __call__(self, batch: Batch) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Returns the logits and the degradation vectors."""
        outputs = self.compute_outputs(batch)
        return outputs.logit.cpu().double().numpy(), outputs.degradation.cpu().double().numpy()

    def compute_grad_cam(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Grad-CAM of the logit for one preprocessed image."""
        towers, image = [entry.tower for entry in self._towers], torch.from_numpy(pixels)[None]

        def compute_logit() -> torch.Tensor:
            with self._runtime.autocast():
                features = torch.cat([tower(image) for tower in towers], dim=1)
            return self._heads(features).logit.sum()

        return compute_grad_cam([tower.encoder.network for tower in towers], compute_logit)

    def compute_patch_logits(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """For `taps: every`: each patch's contribution, shifted so that the mean is the logit."""
        towers, image = [entry.tower for entry in self._towers], torch.from_numpy(pixels)[None]
        with self._runtime.autocast():
            blocks = [(t, x) for t in towers for x in t.run_blocks(t.encoder.normalize(image))]
        features, maps = [tower.pool_block(output) for tower, output in blocks], []
        weights = self._heads.classifier.get_parameter("weight")[0] / self._heads.spread
        block_weights = weights.split([pooled.shape[1] for pooled in features])
        for (tower, output), coefficients in zip(blocks, block_weights, strict=True):
            patches = tower.get_patches(output)[0]
            maps.append(patches @ coefficients[-patches.shape[-1] :])
        heat = sum_heat_maps(maps)
        return (heat - heat.mean() + self._heads(torch.cat(features, dim=1)).logit).cpu().numpy()
