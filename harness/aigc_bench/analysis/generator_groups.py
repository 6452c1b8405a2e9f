"""The generated images of each generator or lineage, each with its real images."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from aigc_bench.data.columns import factorize, is_equal
from aigc_bench.data.names import FAKE, PAIRED_SEPARATOR
from aigc_bench.stats.roc import BoolArray, FloatArray

Indices = NDArray[np.intp]
UNNAMED = "(unnamed)"


class Group(NamedTuple):
    name: str
    real_indices: Indices
    """The real images paired with its generators, or else all. Equal arrays are one object."""
    fake_indices: Indices

    def build_masks(self, image_count: int) -> tuple[BoolArray, BoolArray]:
        """Of its real and of its generated images."""
        real, fake = (np.bincount(indices, minlength=image_count) > 0 for indices in self[1:])
        return real, fake


def build_groups(images: pa.Table, column: str, fake_mask: BoolArray | None = None) -> list[Group]:
    """Groups generated images by `column`. Unnamed ones are a group, unless all are unnamed."""
    is_fake = is_equal(images, "label", FAKE)
    all_real = np.flatnonzero(~is_fake)
    codes, values = factorize(images[column])
    generator_codes, generators = factorize(images["generator"])
    pairing_codes, pairings = factorize(images["paired"].take(all_real))
    pairings_by_generator = defaultdict(set)
    for code, pairing in enumerate(pairings):
        for name in filter(None, pairing.split(PAIRED_SEPARATOR)):
            pairings_by_generator[name].add(code)

    groups, real_indices = [], {frozenset[int](): all_real}
    indices = np.flatnonzero(is_fake if fake_mask is None else fake_mask)
    indices = indices[np.argsort(codes[indices], kind="stable")]
    for members in filter(len, np.split(indices, np.flatnonzero(np.diff(codes[indices])) + 1)):
        names = (generators[code] for code in np.unique(generator_codes[members]))
        key = frozenset(code for name in names for code in pairings_by_generator[name])
        if key not in real_indices:
            real_indices[key] = all_real[np.isin(pairing_codes, list(key))]
        groups.append(Group(values[codes[members[0]]] or UNNAMED, real_indices[key], members))
    groups.sort(key=lambda group: group.name)
    return [] if [group.name for group in groups] == [UNNAMED] else groups


def sort_group_scores(
    groups: Sequence[Group], scores: FloatArray
) -> list[tuple[FloatArray, FloatArray]]:
    """Each group's real and generated scores, ascending. Shared real images are sorted once."""
    distinct = {id(group.real_indices): group.real_indices for group in groups}
    real_scores = {key: np.sort(scores[indices]) for key, indices in distinct.items()}
    return [(real_scores[id(g.real_indices)], np.sort(scores[g.fake_indices])) for g in groups]
