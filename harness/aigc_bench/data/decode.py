"""Decodes a file's bytes to the RGB pixels that an image viewer shows."""

import io
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, PngImagePlugin, UnidentifiedImageError

MAX_PIXELS = 200_000_000
TOO_MANY_PIXELS = f"over {MAX_PIXELS // 10**6} megapixels; shrink it"
MAX_PNG_METADATA_BYTES = 2**26
# Pillow can open more formats, but some of them start other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".webp", ".avif", ".heic", ".heif"}
    | {".png", ".apng", ".gif", ".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".pbm"}
)
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1")
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_limits_lock = threading.Lock()
_saved_limits: list[tuple[int | None, int]] = []


class UnreadableImageError(Exception):
    """An image cannot be read or decoded. The message gives the cause."""


@contextmanager
def override_pillow_limits() -> Iterator[None]:
    """Pillow's limits are globals. The last thread to leave restores what the first one saved."""
    with _limits_lock:
        _saved_limits.append((Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK))
        Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = MAX_PIXELS, MAX_PNG_METADATA_BYTES
    try:
        yield
    finally:
        with _limits_lock:
            Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = _saved_limits.pop()


def open_header(data: bytes, formats: tuple[str, ...] = FORMATS) -> Image.Image:
    if not data:
        raise UnreadableImageError("the file is empty")
    try:
        with override_pillow_limits():
            image = Image.open(io.BytesIO(data), formats=formats)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UnreadableImageError(TOO_MANY_PIXELS) from None
    except UnidentifiedImageError:
        if data[4:12] in _HEIC_BRANDS and formats == FORMATS:
            return _open_heic(data)
        raise UnreadableImageError("not an image in a supported format") from None
    except Exception as error:
        raise UnreadableImageError(f"damaged header: {error}") from None
    return image


def has_image_content(file: Path) -> bool:
    """Reads only the file's header."""
    try:
        if not file.is_file():
            return False
        with file.open("rb") as stream, override_pillow_limits():
            return stream.read(12)[4:] in _HEIC_BRANDS or bool(Image.open(stream, formats=FORMATS))
    except Exception as error:
        # Such a file may be an image, so it must be reported rather than skipped.
        return isinstance(error, Image.DecompressionBombError | PermissionError)


def _open_heic(data: bytes) -> Image.Image:
    try:
        import pillow_heif
    except ImportError:
        raise UnreadableImageError('HEIC needs an extra: run pip install ".[heic]"') from None
    pillow_heif.register_heif_opener()
    return open_header(data, ("HEIF",))


def decode(data: bytes) -> Image.Image:
    return decode_opened(open_header(data), data)


def decode_opened(image: Image.Image, data: bytes = b"") -> Image.Image:
    """The result may share `image`'s pixels. `data` is the file that it was opened from."""
    try:
        with override_pillow_limits():
            rgb = _convert_to_rgb(_apply_orientation(_load_pixels(image, data)))
    except Exception as error:
        raise UnreadableImageError(f"damaged or truncated: {error}") from None
    # Neither degradations nor detectors may learn the label from the container.
    rgb.info = {}
    return rgb


def _load_pixels(image: Image.Image, data: bytes) -> Image.Image:
    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO") or not (scans := _extract_jpeg_scans(image, data)):
            raise
        # libjpeg pads incomplete data at an end marker. The pixels are complete only if bytes
        # inserted before that marker, restart markers included, leave them unchanged.
        filler = b"".join(b"\x95" * 4096 + bytes([0xFF, marker]) for marker in range(0xD0, 0xD8))
        image, padded = (open_header(scans + tail + b"\xff\xd9") for tail in (b"", filler * 2))
        if image.tobytes() != padded.tobytes():
            raise
    return image


def _extract_jpeg_scans(image: Image.Image, data: bytes) -> bytes:
    """Returns the file up to the end of its final scan, or nothing if that scan never starts."""
    offset, missing_coefficients = 2, 64 * len(image.getbands())
    while marker := _JPEG_MARKER.search(data, offset):
        if missing_coefficients <= 0:
            return data[: marker.start()]
        offset = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        if marker[0] == b"\xff\xda" and marker.end() + 8 <= offset <= len(data):
            first, last, precision = data[offset - 3 : offset]
            if precision % 16 == 0:
                missing_coefficients -= data[marker.end() + 2] * (last - first + 1)
    # The zeros of a preallocated, interrupted download would decode as pixels. A final 0xFF needs
    # its stuffing byte, or it would start a marker.
    data = data.rstrip(b"\0") if missing_coefficients <= 0 else b""
    return data + b"\0" if data.endswith(b"\xff") else data


def _apply_orientation(image: Image.Image) -> Image.Image:
    # `ImageOps.exif_transpose` also serialises the EXIF block, which fails on a mistyped tag.
    transpose = None
    with suppress(Exception):
        transpose = _TRANSPOSE_BY_ORIENTATION.get(image.getexif()[ExifTags.Base.Orientation])
    return image if transpose is None else image.transpose(transpose)


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image, np.float32)
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        image = Image.fromarray(np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        srgb = ImageCms.createProfile("sRGB")
        rgb = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
        return rgb or image
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    # `_new` drops the container as `convert` does, without a copy that adds a third to decoding.
    return image._new(image.im) if image.mode == "RGB" else image.convert("RGB")
