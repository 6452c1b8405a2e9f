"""Restricts train and val to one generator, for `splits.train_on`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from aigc_bench.data.columns import is_equal, is_in
from aigc_bench.data.names import FAKE, PAIRED_SEPARATOR
from aigc_bench.data.sampling import select_balanced
from aigc_bench.io.errors import InputError, format_unknown_choice


def list_training_generators(images: pa.Table) -> list[str]:
    mask = is_equal(images, "split", "train") & is_equal(images, "label", FAKE)
    return sorted(filter(None, images["generator"].filter(mask).unique().to_pylist()))


def keep_training_generator(
    images: pa.Table, generator: str, balance: Sequence[str], seed: int
) -> pa.Table:
    """Test is unchanged. If `generator` has paired real images, those of others are dropped too."""
    if generator not in (valid := list_training_generators(images)):
        raise InputError(f"splits.train_on: {format_unknown_choice('generator', generator, valid)}")
    is_fake, is_test = is_equal(images, "label", FAKE), is_equal(images, "split", "test")
    pairings = images["paired"].unique().to_pylist()
    own_pairings = [text for text in pairings if generator in text.split(PAIRED_SEPARATOR)]
    real_mask = ~is_fake
    if (is_in(images["paired"], own_pairings) & ~is_fake & ~is_test).any():
        real_mask &= is_in(images["paired"], ["", *own_pairings])
    mask = ~is_test & np.where(is_fake, is_equal(images, "generator", generator), real_mask)
    if balance:
        mask[mask] = select_balanced(images.filter(mask), balance, seed)
    return images.filter(mask | is_test)
