"""Images that must stay in one split, such as a photo and its img2img version."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from aigc_bench.data.columns import is_equal
from aigc_bench.data.names import EXTRA, FAKE

PAIR = EXTRA + "pair"


def get_group_anchors(images: pa.Table) -> NDArray[np.intp]:
    """For each image, the index of its group's first real (else first) image, or its own index."""
    real_first = np.argsort(is_equal(images, "label", FAKE), kind="stable")
    anchors = real_first[pc.index_in(images["group"], images["group"].take(real_first)).to_numpy()]
    return np.where(is_equal(images, "group", ""), np.arange(len(images)), anchors)


def get_source_photos(images: pa.Table) -> list[str]:
    """For each image, the SHA-256 of the only real image in its group and pair, or else its own."""
    pairs = images[PAIR].to_pylist() if PAIR in images.column_names else [""] * len(images)
    keys = list(zip(images["group"].to_pylist(), pairs, strict=True))
    hashes, photos = images["sha256"].to_pylist(), defaultdict(list)
    for key, sha256, is_fake in zip(keys, hashes, is_equal(images, "label", FAKE), strict=True):
        if key[0] and not is_fake:
            photos[key].append(sha256)
    return [
        photos[key][0] if len(photos[key]) == 1 else sha256
        for key, sha256 in zip(keys, hashes, strict=True)
    ]
