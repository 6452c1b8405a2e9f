"""Decodes an image that a caller passes as a path, bytes, a PIL image or an array."""

import hashlib
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from aigc_bench.data.decode import (
    MAX_PIXELS,
    TOO_MANY_PIXELS,
    UnreadableImageError,
    decode_opened,
    open_header,
)
from aigc_bench.data.image_ref import ImageRef
from aigc_bench.data.provenance import Provenance, read_provenance

type ImageInput = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | NDArray[Any]
)


@dataclass(frozen=True)
class DecodedImage:
    pixels: Image.Image
    sha256: str
    """Seeds its random draws. For pixels with no file, it is that of their PPM encoding."""
    provenance: Provenance


def decode_input(value: ImageInput) -> DecodedImage:
    """Raises UnreadableImageError for any value that is not an image."""
    if isinstance(value, np.ndarray):
        value = _convert_array(value)
    if isinstance(value, Image.Image):
        if not (data := _read_unloaded_file(value)):
            return _decode_pil_image(value)
    elif isinstance(value, str | os.PathLike):
        data = ImageRef(os.fspath(value)).read()
    elif isinstance(value, bytes | bytearray | memoryview):
        data = bytes(value)
    else:
        raise UnreadableImageError(
            f"expected a path, bytes, a PIL image or a NumPy array, got {type(value).__name__}"
        )
    pixels = decode_opened(opened := open_header(data), data)
    return DecodedImage(pixels, hashlib.sha256(data).hexdigest(), read_provenance(opened, data))


def _convert_array(array: NDArray[Any]) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    # A float array's range, 0 to 1 or 0 to 255, would be a guess.
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise UnreadableImageError(
            "expected a uint8 array of shape (height, width), or with 1, 3 (RGB) or 4 (RGBA) "
            f"channels last, got {array.dtype} of shape {array.shape}"
        )
    return Image.fromarray(array)


def _read_unloaded_file(image: Image.Image) -> bytes:
    """The file behind an untouched result of `Image.open`. Only its bytes hold C2PA manifests."""
    # Pillow has no public test for this: `tile` is empty before a WebP is loaded, too.
    if not isinstance(image, ImageFile.ImageFile) or image._im is not None or not image.fp:
        return b""
    if image.fp.closed or image.tell() or image.decoderconfig:  # `draft` sets `decoderconfig`.
        return b""
    image.fp.seek(0)
    return image.fp.read()


def _decode_pil_image(image: Image.Image) -> DecodedImage:
    if not 0 < (pixel_count := image.width * image.height) <= MAX_PIXELS:
        raise UnreadableImageError(TOO_MANY_PIXELS if pixel_count else "the image has no pixels")
    pixels = decode_opened(image)
    digest = hashlib.sha256(b"P6\n%d %d\n255\n" % pixels.size)
    digest.update(pixels.tobytes())
    return DecodedImage(pixels, digest.hexdigest(), read_provenance(image, b""))
