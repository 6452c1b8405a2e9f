"""What a file declares about its own origin. No detector and no benchmark sees it."""

from dataclasses import dataclass, field

from PIL import Image

from aigc_bench.data.provenance.c2pa_manifests import C2paReport, read_c2pa
from aigc_bench.data.provenance.embedded_text import read_generator_metadata, read_source_types

GENERATED_SOURCE_TYPES = frozenset(
    {
        "trainedalgorithmicmedia",
        "compositewithtrainedalgorithmicmedia",
        "compositesynthetic",
        "trainedalgorithmicdata",
    }
)
"""In lower case. IPTC's `algorithmicMedia` is absent: it means rendered with no trained model."""


@dataclass(frozen=True)
class Provenance:
    """A file's claims. Anyone can add or remove those that are not signed."""

    c2pa: C2paReport | None = None
    digital_source_type: str | None = None
    """IPTC's term in the XMP, such as `trainedAlgorithmicMedia` or `digitalCapture`."""
    generator_metadata: dict[str, str] = field(default_factory=dict)
    """The start of each field that a generator wrote, such as a PNG's `parameters`."""
    declaration: str | None = None
    """How the file declares itself generated, if it does."""


def read_provenance(image: Image.Image, data: bytes) -> Provenance:
    """`image` must be loaded, since a PNG's text may follow its pixels. `data` may be empty."""
    c2pa, metadata = read_c2pa(data) if data else None, read_generator_metadata(image)
    source_types = read_source_types(image)
    iptc_type, declaration = _find_generated_type(source_types), None
    if c2pa and (c2pa_type := _find_generated_type(c2pa.digital_source_types)):
        declaration = f"its C2PA manifest ({c2pa.state}) declares it generated: {c2pa_type}"
    elif iptc_type:
        declaration = f"its IPTC digital source type declares it generated: {iptc_type}"
    elif metadata:
        declaration = f"it has a generator's metadata: {', '.join(metadata)}"
    return Provenance(c2pa, iptc_type or next(iter(source_types), None), metadata, declaration)


def _find_generated_type(source_types: tuple[str, ...]) -> str | None:
    return next((name for name in source_types if name.lower() in GENERATED_SOURCE_TYPES), None)
