"""AEROBLADE and HFI: latent-diffusion images survive their autoencoder better than real images."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, field_validator

from aigc_bench import (
    About,
    Batch,
    Described,
    Detector,
    Explainable,
    Explanation,
    InputRule,
    ModelName,
    Portable,
    Quantity,
)
from aigc_bench.sdk import (
    PluginError,
    Preprocessor,
    Runtime,
    compute_centre_box,
    crop_centre,
    upload,
)
from aigc_bench_detectors.models.hub import DIFFUSERS_FILES, copy_model, fetch_model_files
from aigc_bench_detectors.models.inputs import apply_grouped_by_shape

if TYPE_CHECKING:
    import torch

DEFAULT_AUTOENCODER = "stabilityai/sd-vae-ft-mse"
STRIDE = 8
MAX_PIXELS = 2048 * 2048


@dataclass(frozen=True)
class CentreCrop:
    """At most `size` a side, in whole latent cells."""

    size: int | None

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        if min(image.size) < STRIDE:
            image = image.resize((max(image.width, STRIDE), max(image.height, STRIDE)))
        width, height = (min(side, self.size or side) // STRIDE * STRIDE for side in image.size)
        if width * height > MAX_PIXELS:
            raise PluginError(
                f"{width} x {height} px is over this detector's limit of 2048 x 2048. "
                "Set its `crop`, or give it a window in `prepare`."
            )
        return np.asarray(crop_centre(image, (width, height)))


class Aeroblade(Detector, Portable, Explainable, Described):
    """Minus the smallest LPIPS distance between an image and its reconstructions."""

    about: ClassVar[About] = About(
        "jonasricker/aeroblade", f"{DEFAULT_AUTOENCODER}; VGG16 and LPIPS", "MIT; BSD"
    )
    score_means: ClassVar[Quantity] = Quantity("distance", factor=-1)
    reads_images: ClassVar[bool] = False

    autoencoders: list[ModelName] = Field([DEFAULT_AUTOENCODER], min_length=1)
    """diffusers autoencoders: OWNER/REPOSITORY, OWNER/REPOSITORY/SUBFOLDER, or a directory."""
    crop: int | None = Field(None, ge=STRIDE)
    """The side of a centre crop that bounds the cost. Unset, the whole image is used."""

    @field_validator("autoencoders", mode="before")
    @classmethod
    def _convert_to_list(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    def weights(self) -> Mapping[str, Path]:
        files = _fetch_lpips_files()
        for name in self.autoencoders:
            files |= fetch_model_files(name, DIFFUSERS_FILES)
        return files

    def bundle(self, directory: Path) -> Mapping[str, list[str]]:
        copies = [
            copy_model(fetch_model_files(name, DIFFUSERS_FILES), directory, f"autoencoder-{index}")
            for index, name in enumerate(self.autoencoders)
        ]
        return {"autoencoders": copies}

    def own_generators(self) -> Sequence[str]:
        return [get_generator_name(name) for name in self.autoencoders]

    def can_be_forked(self) -> bool:
        # On larger images, each fork would need gigabytes.
        return self.crop is not None and self.crop <= 128

    def setup(self, runtime: Runtime) -> None:
        from aigc_bench_detectors.models.autoencoder import load_autoencoder
        from aigc_bench_detectors.models.lpips_layer import load_lpips_layer

        self._runtime = runtime
        self._lpips = load_lpips_layer(*_fetch_lpips_files().values(), runtime=runtime)
        self._autoencoders = [
            load_autoencoder(*fetch_model_files(name, DIFFUSERS_FILES).values(), runtime=runtime)
            for name in self.autoencoders
        ]

    def input_rule(self) -> InputRule:
        part = f"at most the centre {self.crop} px" if self.crop else "the whole image"
        return InputRule(
            description=f"{part}, in whole {STRIDE} px cells",
            smallest_side=STRIDE,
            crop_side=self.crop and self.crop // STRIDE * STRIDE,
        )

    def preprocessors(self) -> Sequence[Preprocessor]:
        return [CentreCrop(self.crop)]

    def score(self, batch: Batch) -> torch.Tensor:
        from aigc_bench_detectors.models.inference import run_in_microbatches

        def score_microbatch(pixels: torch.Tensor) -> torch.Tensor:
            return -self._compute_error_maps(pixels / 127.5 - 1).mean(dim=(2, 3)).amin(dim=0)

        def score_pixels(pixels: torch.Tensor) -> torch.Tensor:
            pixels = upload(pixels, self._runtime.device).permute(0, 3, 1, 2)
            return run_in_microbatches(score_microbatch, pixels, 8 * 64**2)

        with self._runtime.autocast():
            return apply_grouped_by_shape(score_pixels, batch.prepared(CentreCrop(self.crop)))

    def explain(self, batch: Batch) -> Explanation:
        import torch

        (crop,), (image,) = batch.prepared(CentreCrop(self.crop)), batch.images
        pixels = torch.from_numpy(crop).to(self._runtime.device).permute(2, 0, 1)[None]
        with self._runtime.autocast():
            maps = self._compute_error_maps(pixels / 127.5 - 1)[:, 0]
        nearest = maps[maps.mean(dim=(1, 2)).argmin()].cpu().numpy()
        title = "Reconstruction error: low looks generated"
        box = compute_centre_box((image.shape[2], image.shape[1]), (crop.shape[1], crop.shape[0]))
        return Explanation(title, nearest, box)

    def _compute_error_maps(self, images: torch.Tensor) -> torch.Tensor:
        """Of shape (autoencoders, images, H / 2, W / 2)."""
        return self._lpips(images, [model.reconstruct(images) for model in self._autoencoders])


def get_generator_name(autoencoder: str) -> str:
    """The generator name that `data synth` uses: its repository or directory."""
    parts = Path(autoencoder).parts
    return parts[-2] if len(parts) > 2 and parts[-1] in ("vae", "movq", "vqvae") else parts[-1]


def _fetch_lpips_files() -> dict[str, Path]:
    """timm's copy of torchvision's VGG16, and the linear weights in the `lpips` package."""
    package = importlib.util.find_spec("lpips")
    if package is None or package.origin is None:
        raise PluginError("AEROBLADE needs the package lpips. Run: pip install lpips")
    linear = Path(package.origin).parent / "weights" / "v0.1" / "vgg.pth"
    vgg = fetch_model_files("timm/vgg16.tv_in1k", ["model.safetensors"])
    return vgg | {"lpips/v0.1/vgg": linear}


class Hfi(Aeroblade):
    """Minus the smallest gap between the reconstruction distances of an image and its blur."""

    about: ClassVar[About] = Aeroblade.about._replace(paper="arXiv:2412.20704")
    score_means: ClassVar[Quantity] = Quantity("distance gap", factor=-1)

    blur: float = Field(0.8, gt=0)
    """Standard deviation of the 3 x 3 Gaussian."""

    def _compute_error_maps(self, images: torch.Tensor) -> torch.Tensor:
        from aigc_bench_detectors.models.perturbations import blur_images

        sharp, blurred = (
            self._lpips(inputs, [model.round_trip(inputs) for model in self._autoencoders])
            for inputs in (images, blur_images(images, self.blur))
        )
        return sharp - blurred
