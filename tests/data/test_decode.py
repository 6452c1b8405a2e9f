import io
import random
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from aigc_bench.data.decode import UnreadableImageError, decode, open_header
from support import SHARED, make_image, needs_shared


def encode(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def test_sixteen_bits_are_scaled_not_clipped():
    grey = Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16))
    assert np.asarray(decode(encode(grey)))[0, :, 0].tolist() == [0, 100, 255]


def test_transparency_is_composited_on_white():
    assert decode(encode(Image.new("RGBA", (1, 1), (0, 0, 0, 51)))).getpixel((0, 0)) == (204,) * 3


def test_orientation_is_applied_and_metadata_dropped():
    exif = Image.Exif()
    exif[0x0112] = 6
    image = decode(encode(make_image(0), exif=exif, dpi=(72, 72)))
    assert np.array_equal(image, np.rot90(make_image(0), -1))
    assert image.info == {}


def build_png_header(side):
    data = encode(make_image(0))
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>", "not an image"),
        (encode(make_image(0), "JPEG")[:-200], "truncated"),
        (build_png_header(14_200), "200 megapixels"),
    ],
    ids=["empty", "text", "truncated", "huge"],
)
def test_unreadable_files_give_the_cause(data, reason):
    with pytest.raises(UnreadableImageError, match=reason):
        decode(data)


@needs_shared
def test_unusual_formats():
    files = [path for path in (SHARED / "odd").iterdir() if path.suffix != ".csv"]
    images = {path.name: np.asarray(decode(path.read_bytes()), float) for path in files}
    assert len(images) == 35
    assert {image.shape[2] for image in images.values()} == {3}
    for number in range(2, 9):
        difference = images[f"exif_orientation_{number}.jpg"] - images["exif_orientation_1.jpg"]
        assert np.abs(difference).mean() < 15
    assert 100 < images["grey16.png"].mean() < 180


def test_heic_needs_its_extra(monkeypatch):
    import pillow_heif

    file = io.BytesIO()
    pillow_heif.from_pillow(Image.new("RGB", (64, 48), (200, 0, 0))).save(file)
    assert decode(file.getvalue()).getpixel((9, 9)) == pytest.approx((200, 0, 0), abs=4)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UnreadableImageError, match=r"\[heic\]"):
        decode(file.getvalue())


def test_import_leaves_pillow_unchanged():
    program = (
        "from PIL import Image; limit = Image.MAX_IMAGE_PIXELS\n"
        "import aigc_bench.data.decode; assert Image.MAX_IMAGE_PIXELS == limit"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_our_pixel_limit_applies_and_pillows_is_restored(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    text_limit = PngImagePlugin.MAX_TEXT_CHUNK
    assert open_header(build_png_header(14_100)).size == (14_100, 14_100)
    with ThreadPoolExecutor(4) as threads:
        assert len(list(threads.map(decode, [encode(make_image(0))] * 200))) == 200
    with pytest.raises(UnreadableImageError):
        decode(b"<html>")
    assert (10, text_limit) == (Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_agrees_with_pillow(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode(make_image(0), format, exif=exif)
    assert np.array_equal(decode(data), ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_malformed_exif_leaves_an_image_readable(format):
    orientation = struct.pack("<HHII", 274, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"II*\0\x08\0\0\0\x02\0" + orientation + resolution_as_text + bytes(4)
    upright = np.asarray(decode(encode(make_image(0), format)))
    rotated = decode(encode(make_image(0), format, exif=b"Exif\0\0" + exif))
    assert np.array_equal(rotated, np.rot90(upright, -1))
    rng = random.Random(0)
    for _ in range(60):
        mutated = bytes(rng.randrange(256) if rng.random() < 0.1 else byte for byte in exif)
        image = decode(encode(make_image(0), format, exif=b"Exif\0\0" + mutated))
        assert np.asarray(image).sum() == upright.sum()


@pytest.mark.parametrize("chunk", ["zTXt", "iTXt", "iCCP", "zTXt after IDAT"])
def test_large_png_metadata_is_accepted(chunk):
    info, text = PngImagePlugin.PngInfo(), "node " * 600_000
    options = {"icc_profile": text.encode()} if chunk == "iCCP" else {"pnginfo": info}
    (info.add_itxt if chunk == "iTXt" else info.add_text)("workflow", text, zip=True)
    data = encode(make_image(0), **options)
    if chunk == "zTXt after IDAT":
        start, end = data.index(b"zTXt") - 4, data.index(b"IDAT") - 4
        data = data[:start] + data[end:-12] + data[start:end] + data[-12:]
    assert np.array_equal(decode(data), make_image(0))


JPEG_OPTIONS = [{}, {"progressive": True}, {"restart_marker_blocks": 2}]


@pytest.mark.parametrize("options", JPEG_OPTIONS)
@pytest.mark.parametrize(
    "trailer", [b"", b"\0\0\x01\x0aImage_UTC_Data1500000000SEFH\0\0SEFT", b"\0\xff\x13abc" * 9]
)
def test_a_complete_jpeg_needs_no_end_marker(options, trailer):
    data = encode(make_image(0), "JPEG", **options)
    assert np.array_equal(decode(data[:-2] + trailer), decode(data))


@pytest.mark.parametrize("options", JPEG_OPTIONS)
def test_a_truncated_jpeg_is_rejected_or_exact(options):
    data = encode(make_image(0), "JPEG", **options)
    accepted_lengths = []
    for length in range(data.index(b"\xff\xda"), len(data)):
        try:
            image = decode(data[:length])
        except UnreadableImageError:
            continue
        accepted_lengths.append(length)
        assert np.array_equal(image, decode(data)), length
    assert min(accepted_lengths) >= len(data) - 4
