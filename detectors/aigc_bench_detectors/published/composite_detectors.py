"""The published detectors that combine several networks or passes."""

from typing import Literal

from aigc_bench_detectors.models.inputs import ResizeAndCrop, ResizeToSquare
from aigc_bench_detectors.published.base import OnFrozenBackbone, PublishedDetector
from aigc_bench_detectors.published.composite_inputs import (
    CropOfSquare,
    ExtremeWindows,
    ResizeTwice,
    Tiles,
)


class Aide(PublishedDetector):
    """AIDE: ResNet-50s on the smoothest and most textured windows, beside a ConvNeXt-XXL."""

    variant: Literal["sd14", "progan"] = "sd14"
    """Trained on GenImage's SD 1.4, or on ProGAN."""

    published_name = "aide"
    preprocessor = ExtremeWindows()


class Fatformer(PublishedDetector):
    """FatFormer: CLIP ViT-L/14 with wavelet adapters, and prompts that depend on the image."""

    published_name = "fatformer"
    preprocessor = CropOfSquare()


class Spai(PublishedDetector):
    """SPAI: compares a ViT-B/16's features of each tile's low and high frequencies."""

    published_name = "spai"
    has_bounded_memory = False
    preprocessor = Tiles()


class CoSpy(OnFrozenBackbone):
    """CO-SPY: fuses a linear unit on a frozen ViT with half a ResNet-50 on a residual."""

    variant: Literal["sd14", "progan"] = "sd14"
    """SigLIP with an autoencoder's residual, or CLIP with NPR's."""

    published_name = "co-spy"

    def get_preprocessor(self) -> ResizeAndCrop:
        return ResizeAndCrop(384, 384) if self.variant == "sd14" else ResizeAndCrop(224, 256)


class Omniaid(PublishedDetector):
    """OmniAID: a ViT-L with low-rank experts, which a second ViT-L selects for each image."""

    variant: Literal["v2", "dino-v2", "v1", "sd14"] = "v2"
    """`dino-v2` is built on DINOv3, the others on CLIP. `sd14` is trained on GenImage's SD 1.4."""

    published_name = "omniaid"

    def get_preprocessor(self) -> ResizeToSquare | ResizeTwice:
        size = {"v2": 336, "dino-v2": 448}.get(self.variant)
        return ResizeToSquare(size) if size else ResizeTwice()
