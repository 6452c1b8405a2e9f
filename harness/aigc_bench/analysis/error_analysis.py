"""The test images that a detector misclassifies at its threshold, and where they cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from aigc_bench.analysis.score_matrix import Key, ScoreMatrix
from aigc_bench.data.columns import factorize
from aigc_bench.data.names import EXTRA, FAKE, REAL
from aigc_bench.stats.roc import BoolArray
from aigc_bench.stats.weak_slices import SliceTests

_SIDE_BOUNDS_PIXELS = (256, 512, 1024, 2048)
_SIDE_NAMES = ("under 256 px", "256-511 px", "512-1023 px", "1024-2047 px", "2048 px or more")
_IMAGE_COLUMNS = ("sha256", "generator", "lineage", "format", "width", "height", "short_side")


@dataclass(frozen=True)
class WeakSlice:
    """Images of one class with a significantly higher error rate than the rest of that class."""

    detector: str
    condition: str
    label: str
    column: str
    value: str
    images: int
    mistakes: int
    other_images: int
    other_mistakes: int
    p: float
    """Corrected for every slice, detector and condition that was searched."""

    @property
    def gap(self) -> float:
        return self.mistakes / self.images - self.other_mistakes / self.other_images


class _Partition(NamedTuple):
    """The images of one class, divided by one column."""

    label: str
    column: str
    indices: NDArray[np.intp]
    codes: NDArray[np.int64]
    values: Sequence[str]
    tested: NDArray[np.intp]
    """One image of each group, since errors within a group are correlated."""


@dataclass(frozen=True)
class ErrorAnalysis:
    matrix: ScoreMatrix
    cells: Sequence[Key]

    def count_errors(self, key: Key) -> dict[str, tuple[int, int]]:
        """The errors and the images of each label."""
        is_error, is_fake = self._find_errors(key), self.matrix.resampler.is_fake
        masks = {FAKE: is_fake, REAL: ~is_fake}
        return {label: (int((is_error & m).sum()), int(m.sum())) for label, m in masks.items()}

    def build_table(self, key: Key, limit: int | None = None) -> pa.Table:
        """False negatives, then false positives: `limit` of each, the most confident first."""
        outputs, is_fake = self.matrix.cells[key], self.matrix.resampler.is_fake
        errors = np.flatnonzero(self._find_errors(key))
        errors = errors[
            np.argsort(np.where(is_fake, 1, -1)[errors] * outputs.scores[errors], stable=True)
        ]
        order = np.append(errors[is_fake[errors]][:limit], errors[~is_fake[errors]][:limit])
        images = self.matrix.images.take(order)
        is_missed = pc.equal(images["label"], FAKE)
        columns = {
            "detector": pa.repeat(key[0], len(order)),
            "condition": pa.repeat(key[1], len(order)),
            "mistake": pc.if_else(is_missed, "missed fake", "wrongly flagged photo"),
            "path": images["path"],
            "label": images["label"],
            "score": outputs.scores[order],
            "threshold": pa.repeat(outputs.threshold, len(order)),
        }
        names = (n for n in images.column_names if n in _IMAGE_COLUMNS or n.startswith(EXTRA))
        return pa.table(columns | {name: images[name] for name in names})

    @cached_property
    def weak_slices(self) -> list[WeakSlice]:
        """The largest gap first, at a family-wise level of 5%."""
        partitions = list(self._build_partitions())

        def iter_tests() -> Iterator[tuple[Key, _Partition, BoolArray, SliceTests]]:
            for key in self.cells:
                all_errors = self._find_errors(key)
                for partition in partitions:
                    is_error, tested = all_errors[partition.indices], partition.tested
                    tests = SliceTests(partition.codes[tested], is_error[tested])
                    yield key, partition, is_error, tests

        test_count, slices = sum(tests.count_testable() for *_, tests in iter_tests()), []
        for key, partition, is_error, tests in iter_tests() if test_count else ():
            for code, p in tests.find_significant(test_count):
                inside = partition.codes == code
                masks = (inside, inside & is_error, ~inside, ~inside & is_error)
                images, errors, others, other_errors = (int(mask.sum()) for mask in masks)
                names = *key, partition.label, partition.column, partition.values[code] or "(empty)"
                slices.append(WeakSlice(*names, images, errors, others, other_errors, p))
        return sorted((weak for weak in slices if weak.gap > 0), key=lambda weak: -weak.gap)

    def _find_errors(self, key: Key) -> BoolArray:
        outputs = self.matrix.cells[key]
        assert outputs.threshold is not None
        return (outputs.scores > outputs.threshold) != self.matrix.resampler.is_fake

    def _build_partitions(self) -> Iterator[_Partition]:
        resampler, metadata = self.matrix.resampler, _collect_metadata(self.matrix.images)
        for label, mask in ((FAKE, resampler.is_fake), (REAL, ~resampler.is_fake)):
            indices, seen_codes = np.flatnonzero(mask), set()
            tested = np.unique(resampler.unit[indices], return_index=True)[1]
            for name, column in metadata.items():
                codes, values = factorize(column.take(indices))
                # A column that divides the images as an earlier one does adds no test.
                if len(values) > 1 and codes.tobytes() not in seen_codes:
                    seen_codes.add(codes.tobytes())
                    title = "source" if (label, name) == (REAL, "generator") else name
                    yield _Partition(label, title, indices, codes, values, tested)


def _collect_metadata(images: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Text columns by display name. Older runs recorded no format, width or height."""
    present = images.column_names
    columns = {name: images[name] for name in ("generator", "lineage", "format") if name in present}
    if "format" not in present:
        suffixes = pc.extract_regex(pc.utf8_lower(images["path"]), r"\.(?P<suffix>\w{1,5})$")
        columns["file ending"] = pc.struct_field(suffixes, "suffix")
    bins = np.digitize(np.asarray(images["short_side"]), _SIDE_BOUNDS_PIXELS)
    columns["short side"] = pa.array(_SIDE_NAMES).take(bins)
    if "width" in present:
        shapes = np.sign(np.asarray(images["width"], int) - np.asarray(images["height"], int)) + 1
        columns["shape"] = pa.array(["portrait", "square", "landscape"]).take(shapes)
    for name in (name for name in present if name == "domain" or name.startswith(EXTRA)):
        title = name.removeprefix(EXTRA)
        columns[name if title in columns else title] = images[name]
    return {name: pc.fill_null(values.cast(pa.string()), "") for name, values in columns.items()}
