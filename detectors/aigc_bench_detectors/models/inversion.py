"""DDIM inversion and reconstruction with a diffusers UNet."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path

import diffusers
import numpy as np
import torch
from numpy.typing import NDArray

from aigc_bench.sdk import PluginError, Runtime
from aigc_bench_detectors.models.autoencoder import load_diffusers_model
from aigc_bench_detectors.models.inference import prepare_for_inference, run_in_microbatches


class Inversion:
    def __init__(self, unet: Path, scheduler: Path, steps: int, runtime: Runtime) -> None:
        schedule = diffusers.DDIMScheduler.from_config(json.loads(scheduler.read_bytes()))
        if schedule.config.prediction_type != "epsilon":
            raise PluginError(f"{scheduler}: DIRE needs prediction_type 'epsilon'.")
        self._unet = prepare_for_inference(load_diffusers_model(unet, "UNet2DModel"), runtime)
        self._runtime, self._clips = runtime, schedule.config.clip_sample
        total = len(schedule.alphas_cumprod)
        self._timesteps = [step * total // steps for step in range(steps)]
        self._alphas = schedule.alphas_cumprod.tolist()

    @torch.no_grad()
    def compute_error_maps(self, arrays: Sequence[NDArray[np.uint8]]) -> NDArray[np.uint8]:
        """|x - reconstruction| x 127.5 as 8 bits, for x in [-1, 1]."""
        pixels = torch.from_numpy(np.stack(arrays)).to(self._runtime.device)
        images = pixels.permute(0, 3, 1, 2) / 127.5 - 1
        errors = (images - run_in_microbatches(self._round_trip, images, 256**2)).abs() * 127.5
        return errors.clamp(0, 255).byte().permute(0, 2, 3, 1).cpu().numpy()

    def _round_trip(self, images: torch.Tensor) -> torch.Tensor:
        """Inverts through increasing timesteps, next_alpha denoises back to an image."""
        for timestep, next_timestep in itertools.pairwise(
            [*self._timesteps, *self._timesteps[-2::-1], None]
        ):
            with self._runtime.autocast():
                # A model that also learns its variance puts that in three more channels.
                noise = self._unet(images, timestep).sample[:, :3].float()
            alpha = self._alphas[timestep or 0]
            next_alpha = 1.0 if next_timestep is None else self._alphas[next_timestep]
            clean = (images - (1 - alpha) ** 0.5 * noise) / alpha**0.5
            if self._clips:
                clean = clean.clamp(-1, 1)
                noise = (images - alpha**0.5 * clean) / (1 - alpha) ** 0.5
            images = next_alpha**0.5 * clean + (1 - next_alpha) ** 0.5 * noise
        return images
