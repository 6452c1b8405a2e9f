"""The published detectors' preprocessors, pixel-identical to their authors'."""

import io
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from aigc_bench import InputRule
from aigc_bench.sdk import crop_centre
from aigc_bench_degradations.pixels import import_opencv
from aigc_bench_detectors.models.inputs import SIZE, ResizeToSquare, limit_aspect_ratio


@dataclass(frozen=True)
class PaddedCrop:
    """torchvision's centre crop, which pads a smaller image with black."""

    size: int
    like_torchvision: bool = True
    """False rounds the crop's offsets down, as albumentations does."""

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        square = Image.new("RGB", (self.size, self.size))
        part = crop_centre(image, square.size, like_torchvision=self.like_torchvision)
        square.paste(part, ((self.size - part.width) // 2, (self.size - part.height) // 2))
        return np.asarray(square)

    def describe(self) -> InputRule:
        return InputRule(
            description=f"the centre {self.size} px, with no resize",
            smallest_side=self.size,
            small_images_are="padded with black",
            crop_side=self.size,
        )


@dataclass(frozen=True)
class CubicResize:
    """OpenCV's cubic resize to 224 x 224 px, without antialiasing."""

    window: int | None = None
    """The side of a centre crop that comes first. A smaller image gives its largest square."""

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        if self.window:
            side = min(self.window, *image.size)
            image = crop_centre(image, (side, side))
        cv2 = import_opencv()
        return cv2.resize(np.asarray(image), (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)

    def describe(self) -> InputRule:
        if self.window is None:
            return ResizeToSquare().describe()
        description = f"the centre {self.window} px, resized to {SIZE} px"
        return InputRule(description=description, smallest_side=self.window, crop_side=self.window)


@dataclass(frozen=True)
class EvenSides:
    """The whole image, without an odd last row or column."""

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        if min(image.size) < 2:
            image = image.resize((max(image.width, 2), max(image.height, 2)))
        return np.asarray(image.crop((0, 0, image.width // 2 * 2, image.height // 2 * 2)))

    def describe(self) -> InputRule:
        return InputRule(description="the whole image, with no resize", smallest_side=2)


@dataclass(frozen=True)
class FiveWindows:
    """B-Free's windows, at the centre and the corners of the image's grid of patches.

    Five identical windows are returned as one.
    """

    patch: int = 14
    side: int = 504

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        patch, side = self.patch, self.side
        # The authors' code fails on a side under one patch. Here such a side is repeated too.
        width, height = (length // patch * patch or length for length in image.size)
        if min(width, height) < side or width == height == side:
            corner = np.asarray(image.crop((0, 0, min(width, side), min(height, side))))
            missing = (0, side - corner.shape[0]), (0, side - corner.shape[1]), (0, 0)
            return np.pad(corner, missing, "wrap")[None]
        right, bottom = width - side, height - side
        centre = right // patch // 2 * patch, bottom // patch // 2 * patch
        corners = [centre, (0, 0), (0, bottom), (right, bottom), (right, 0)]
        return np.stack([np.asarray(image.crop((x, y, x + side, y + side))) for x, y in corners])

    def describe(self) -> InputRule:
        return InputRule(
            description=f"five windows of {self.side} px, with no resize",
            smallest_side=self.side,
            small_images_are="repeated to fill one window",
            crop_side=self.side,
            crops_corners=True,
        )


@dataclass(frozen=True)
class CureInput:
    first_jpeg: bool

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        cv2, image = import_opencv(), limit_aspect_ratio(image)
        if self.first_jpeg:
            image.save(saved := io.BytesIO(), "JPEG", quality=96)
            image = Image.open(saved)
        scale = 390 / min(image.size)
        size = round(image.width * scale), round(image.height * scale)
        scaled = cv2.resize(np.asarray(image), size, interpolation=cv2.INTER_CUBIC)
        square = np.asarray(crop_centre(Image.fromarray(scaled), (390, 390)))
        pixels = cv2.resize(square, (336, 336), interpolation=cv2.INTER_CUBIC)
        # As in the authors' code, OpenCV takes these RGB pixels for BGR when it compresses them.
        _, encoded = cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, 70))
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED), np.uint8)

    def describe(self) -> InputRule:
        first = "JPEG 96, then " if self.first_jpeg else ""
        return InputRule(
            description=f"{first}the centre square resized to 390 and to 336 px, then JPEG 70",
            smallest_side=390,
            crop_fraction=1,
        )
