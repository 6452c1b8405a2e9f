"""Thumbnails of each detector's worst errors. They need the images, and are opt-in."""

import base64
import io
from collections.abc import Mapping

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.curves import find_worst_errors
from aigc_bench.data.decode import UnreadableImageError
from aigc_bench.data.image_ref import ImageRef
from aigc_bench.io.errors import InputError
from aigc_bench.report.document import format_count
from aigc_bench.report.html.page import Gallery
from aigc_bench.report.labels import format_label

MAX_IMAGES_PER_CLASS, THUMBNAIL_PIXELS = 4, 128


def build_error_galleries(run: AnalyzedRun, refs: Mapping[str, ImageRef]) -> list[Gallery]:
    """`refs` locates the images by SHA-256."""
    galleries, condition = [], run.condition_names[0]
    for name in run.operating_points:
        errors, pictures = find_worst_errors(run, name), []
        for kind, ranked in zip(("false positive", "false negative"), errors, strict=True):
            for index, score in ranked[:MAX_IMAGES_PER_CLASS]:
                (image,) = run.matrix.images.slice(index, 1).to_pylist()
                caption = f"{kind}, scored {score:.3g}: {image['path']}"
                pictures.append((encode_thumbnail(image, refs), caption))
        count = format_count(sum(map(len, errors)), "error")
        title = f"{format_label(run, name, ' ')}, {condition}: {count}"
        galleries.append(Gallery(title, pictures, name))
    return galleries


def encode_thumbnail(image: Mapping[str, str], refs: Mapping[str, ImageRef]) -> str:
    try:
        picture = refs[image["sha256"]].decode()
    except (KeyError, UnreadableImageError):
        raise InputError(
            f"{image['path']} is gone or has changed. Pass the run's images with --data."
        ) from None
    picture.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=80)
    return base64.b64encode(encoded.getvalue()).decode()
