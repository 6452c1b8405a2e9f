"""The published detectors that suites name. See also cards/ and networks.py."""

from pathlib import Path
from typing import Any, Literal, Self

from PIL import Image
from pydantic import model_validator

from aigc_bench import ModelName
from aigc_bench_detectors.models.hub import fetch_model_files
from aigc_bench_detectors.models.inputs import KeepNativeSize, ResizeAndCrop, ResizeToSquare
from aigc_bench_detectors.published import hub_presets
from aigc_bench_detectors.published.base import OnFrozenBackbone, PublishedDetector
from aigc_bench_detectors.published.composite_detectors import Aide, CoSpy, Fatformer, Omniaid, Spai
from aigc_bench_detectors.published.preprocessing import (
    CubicResize,
    CureInput,
    EvenSides,
    FiveWindows,
    PaddedCrop,
)


class Univfd(OnFrozenBackbone):
    """UnivFD: one linear unit on the embedding of CLIP ViT-L/14."""

    published_name = "univfd"
    preprocessor = PaddedCrop(224)


class Rine(OnFrozenBackbone):
    """RINE: a small network on the class tokens of all 24 blocks of CLIP ViT-L/14."""

    variant: Literal["4class", "2class", "ldm"] = "4class"
    """Trained on four or two classes of ProGAN, or on latent diffusion."""

    published_name = "rine"
    preprocessor = PaddedCrop(224)


class Cozzolino(OnFrozenBackbone):
    """Cozzolino's detector: one linear unit on a CLIP ViT-L/14 trained on CommonPool."""

    variant: Literal["10k-plus", "10k"] = "10k-plus"
    """With or without augmentation in training."""

    published_name = "cozzolino"
    preprocessor = ResizeAndCrop(224, 224, Image.Resampling.BICUBIC)


class CnnDetection(PublishedDetector):
    """CNNDetection (Wang et al.): a ResNet-50 trained with blur and JPEG."""

    published_name = "cnndetection"
    preprocessor = PaddedCrop(224)


class Corvi(PublishedDetector):
    """Corvi's detector: a ResNet-50 whose first layers keep the full resolution."""

    published_name = "corvi"
    has_bounded_memory = False
    preprocessor = KeepNativeSize()


class Npr(PublishedDetector):
    """NPR: half a ResNet-50 on the differences between neighbouring pixels."""

    published_name = "npr"
    has_bounded_memory = False
    preprocessor = EvenSides()


class Safe(PublishedDetector):
    """SAFE: half a ResNet-50 on the finest diagonal wavelet band."""

    published_name = "safe"
    preprocessor = PaddedCrop(256)


class Ferretnet(PublishedDetector):
    """FerretNet: a small network on how each pixel differs from the median around it."""

    variant: Literal["b", "s"] = "b"
    """The base network, or the small one."""

    published_name = "ferretnet"
    preprocessor = PaddedCrop(256)


class C2pClip(PublishedDetector):
    """C2P-CLIP: CLIP ViT-L/14, tuned with captions that name the class."""

    published_name = "c2p-clip"
    preprocessor = ResizeAndCrop(224, 224)


class Gapl(PublishedDetector):
    """GAPL: a tuned CLIP ViT-L/14 that attends to prototypes of generators."""

    published_name = "gapl"
    preprocessor = PaddedCrop(224)


class Dda(PublishedDetector):
    """DDA: DINOv2 ViT-L/14, tuned on real images and their aligned reconstructions."""

    published_name = "dda"
    preprocessor = PaddedCrop(336)


class BFree(PublishedDetector):
    """B-Free: DINOv2 ViT-B/14, tuned on real images and their regenerations, on five windows."""

    published_name = "b-free"
    has_bounded_memory = False
    preprocessor = FiveWindows()


class Cure(OnFrozenBackbone):
    """CuRe: a tuned Perception Encoder L/14, on resized and compressed images."""

    first_jpeg: bool = True
    """Whether every image first becomes a JPEG of quality 96, as the authors' PNG files do."""

    published_name = "cure"

    def get_preprocessor(self) -> CureInput:
        return CureInput(self.first_jpeg)


class Aquaforge8(PublishedDetector):
    """AquaForge8: the dual tower that its authors released, two tuned DINOv2 ViT-L/14."""

    published_name = "aquaforge8"
    preprocessor = CubicResize(window=200)


class Effort(PublishedDetector):
    """Effort: CLIP ViT-L/14, tuned in the smallest singular direction of its attention weights."""

    variant: Literal["genimage", "chameleon"] = "genimage"
    """The benchmark for which the authors trained it, both times on SD 1.4."""

    published_name = "effort"
    preprocessor = CubicResize()


class Drct(PublishedDetector):
    """DRCT: ConvNeXt-B or CLIP ViT-L/14, trained contrastively on diffusion reconstructions."""

    variant: Literal[
        "convnext-sd14",
        "convnext-sd2",
        "convnext-genimage",
        "clip-sd14",
        "clip-sd2",
        "clip-genimage",
    ] = "convnext-sd14"
    """The network, and its training set: DRCT-2M's SD 1.4 or SD 2, or GenImage's SD 1.4."""

    published_name = "drct"
    preprocessor = PaddedCrop(224, like_torchvision=False)


class AlignedForensics(PublishedDetector):
    """AlignedForensics: Corvi's network, trained on real images and their reconstructions."""

    variant: Literal["plain", "sync", "stay-positive", "corvi-stay-positive"] = "plain"
    """`sync` pairs the images in each batch. Stay-Positive retrains the last layer."""

    published_name = "aligned-forensics"
    has_bounded_memory = False
    preprocessor = KeepNativeSize()


class Freqnet(PublishedDetector):
    """FreqNet: half a ResNet-50, with high-pass filters and convolutions of the spectrum."""

    published_name = "freqnet"
    preprocessor = ResizeToSquare(256)


class D3(OnFrozenBackbone):
    """D3: attention between CLIP ViT-L/14's features of an image and of its shuffled patches."""

    published_name = "d3"
    preprocessor = ResizeToSquare()


class Ladeda(PublishedDetector):
    """LaDeDa: the mean logit of patches of 9 x 9 px. Tiny-LaDeDa is distilled from it."""

    variant: Literal["wildrf", "forensynths", "tiny-wildrf", "tiny-forensynths"] = "wildrf"
    """The network, and its training set."""
    input_filter: Literal["npr", "left_diag", "right_diag"] | None = None
    """The authors' `preprocess` option. Unset, the one that the variant was trained with."""

    published_name = "ladeda"
    preprocessor = ResizeToSquare(256)

    def get_network_options(self) -> dict[str, Any]:
        # The authors' training default for the tiny network is right_diag, but neither of its
        # files has that filter's BatchNorm statistics. See benchmarks/ladeda_filters.py.
        default = "left_diag" if self.variant == "tiny-wildrf" else "npr"
        return {"input_filter": self.input_filter or default}


class CommunityForensics(PublishedDetector):
    """Community Forensics: a ViT-S/16 trained on thousands of generators."""

    size: Literal[384, 224] = 384
    """The side of its input. The authors published a checkpoint for each."""
    source: ModelName | None = None
    """A hub model or a directory, with model.safetensors, in place of the authors'."""

    published_name = "community-forensics"

    @model_validator(mode="after")
    def _require_one_weights_setting(self) -> Self:
        if self.source and self.checkpoint:
            raise ValueError("`source` and `checkpoint` both name its weights; keep one")
        return self

    def get_card_name(self) -> str:
        return f"{self.published_name}/{self.size}"

    def get_overrides(self) -> dict[str, Path | None]:
        if self.source is None:
            return super().get_overrides()
        (file,) = fetch_model_files(self.source, ["model.safetensors"]).values()
        return {"checkpoint": file}

    def bundle(self, directory: Path) -> dict[str, Any]:
        return super().bundle(directory) | {"source": None}

    def get_preprocessor(self) -> ResizeAndCrop:
        return ResizeAndCrop(self.size, {384: 440, 224: 256}[self.size])


_CLASSES: list[type[PublishedDetector | hub_presets.HubPreset]] = [
    *(Aide, AlignedForensics, Aquaforge8, BFree, C2pClip, CnnDetection, CommunityForensics),
    *(Corvi, CoSpy, Cozzolino, Cure, D3, Dda, Drct, Effort, Fatformer, Ferretnet, Freqnet),
    *(Gapl, Ladeda, Npr, Omniaid, Rine, Safe, Spai, Univfd),
    *hub_presets.HubPreset.__subclasses__(),
]
PUBLISHED = {cls.published_name: cls for cls in _CLASSES}
