"""Reads IPTC's digital source type, and the fields that image generators write."""

import re
from collections.abc import Iterator
from contextlib import suppress

from PIL import ExifTags, Image

MAX_REPORTED_CHARACTERS = 1000
_PNG_XMP = "XML:com.adobe.xmp"
_GENERATOR_FIELDS = frozenset(
    {"parameters", "prompt", "invokeai_metadata", "invokeai_graph", "sd-metadata", "Dream", "AIGC"}
)
"""PNG keywords of Stable Diffusion web UI, ComfyUI and InvokeAI, and the label of GB 45438."""
_GENERATOR_TEXT = re.compile(
    r"Steps: \d+, Sampler: "  # Stable Diffusion web UI, also in EXIF's UserComment.
    r'|"class_type":|"last_node_id":'  # ComfyUI's graphs, also in a WebP's EXIF.
    r'|"sui_image_params"'  # SwarmUI.
    r"|^NovelAI$"
    r"|Job ID: [0-9a-f]{8}-[0-9a-f]{4}-"  # Midjourney.
    r"|TC260:AIGC"  # GB 45438 in XMP.
)
# The value is an attribute, a resource or an element's text. A pattern also reads malformed XML.
_SOURCE_TYPE = re.compile(
    r":DigitalSource(?:File)?Type"
    r"""(?:\s*=\s*["']|\s+rdf:resource\s*=\s*["']|[^<>]{0,200}>\s*(?:<rdf:\w+>\s*){0,2})"""
    r"([\w:/.]{1,200})"
)


def read_source_types(image: Image.Image) -> tuple[str, ...]:
    """The terms, without their vocabulary's URI."""
    uris = _SOURCE_TYPE.findall(_decode_text(image.info.get("xmp") or image.info.get(_PNG_XMP)))
    return tuple(re.split("[/:]", uri)[-1] for uri in uris)


def read_generator_metadata(image: Image.Image) -> dict[str, str]:
    return {
        name: text[:MAX_REPORTED_CHARACTERS]
        for name, text in _iter_text_fields(image)
        if text and (name in _GENERATOR_FIELDS or _GENERATOR_TEXT.search(text))
    }


def _iter_text_fields(image: Image.Image) -> Iterator[tuple[str, str]]:
    for name, value in image.info.items():
        # Pillow gives a PNG's XMP under its keyword too.
        if name in ("xmp", "comment") or (isinstance(value, str) and name != _PNG_XMP):
            yield str(name), _decode_text(value)
    tags: dict[int, object] = {}
    # Pillow raises many types on damaged EXIF, which must not cost the image its verdict.
    with suppress(Exception):
        tags |= (exif := image.getexif())
        tags |= exif.get_ifd(ExifTags.IFD.Exif)
    for tag, value in tags.items():
        yield f"EXIF {ExifTags.TAGS.get(tag, tag)}", _decode_text(value).removeprefix("UNICODE")


def _decode_text(value: object) -> str:
    if isinstance(value, bytes):
        # Without its NUL bytes, ASCII in UTF-16 of either byte order is valid UTF-8.
        return value.replace(b"\0", b"").decode(errors="replace")
    return str(value) if isinstance(value, str) else ""
