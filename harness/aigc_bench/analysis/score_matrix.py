"""The test scores of a run, as arrays that line up with one table of images."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aigc_bench.data.columns import factorize, is_equal, is_in
from aigc_bench.data.names import FAKE
from aigc_bench.plugins.detector import VERDICTS, Assessment
from aigc_bench.runs.records.run import RunRecord
from aigc_bench.stats.decisions import Outputs
from aigc_bench.stats.resampling import Resampler

Key = tuple[str, str]
"""A detector and a condition."""
Batches = Callable[[Sequence[str]], Iterable[pa.RecordBatch]]
_KEYS = ("detector", "condition", "split")


@dataclass(frozen=True)
class ScoreMatrix:
    images: pa.Table
    cells: Mapping[Key, Outputs]
    seed: int
    partial: Mapping[Key, Outputs] = field(default_factory=dict)
    """The same for detectors that could not score every image, with NaN for those."""

    @cached_property
    def resampler(self) -> Resampler:
        group, sha256 = self.images["group"], self.images["sha256"]
        units, _ = factorize(pc.if_else(pc.equal(group, ""), sha256, group))
        return Resampler(is_equal(self.images, "label", FAKE), units, self.seed)

    def select_images(self, hashes: Any) -> "ScoreMatrix":
        """The matrix of the images with these SHA-256 digests, in their order."""
        indices = np.asarray(pc.index_in(hashes, self.images["sha256"]))
        cells = {key: outputs.select(indices) for key, outputs in self.cells.items()}
        return ScoreMatrix(self.images.take(indices), cells, self.seed)


def read_matrix(batches: Batches, columns: Sequence[str], record: RunRecord) -> ScoreMatrix:
    """Streams the score rows, whose text columns would fill the memory if held all at once."""
    detectors = {d.name: d for d in record.rows if d.status in ("ok", "partial")}
    ok_names = [name for name, detector in detectors.items() if detector.status == "ok"]
    conditions = [condition.name for condition in record.suite.conditions]
    images = _read_test_images(batches, columns, ok_names[:1] or list(detectors), conditions[0])
    values: dict[Key, dict[str, Any]] = {
        key: {"score": np.full(len(images), np.nan)} for key in product(detectors, conditions)
    }
    known = images["sha256"].combine_chunks()
    for batch in batches([*_KEYS, "sha256", "score", "probability", "verdict"]):
        test = batch.filter(pc.equal(batch["split"], "test"))
        indices = np.asarray(pc.index_in(test["sha256"], known).fill_null(-1))
        cells, names = factorize(
            pc.binary_join_element_wise(test["detector"], test["condition"], "\0")
        )
        arrays = {name: test[name] for name in ("score", "probability")}
        arrays["verdict"] = pc.index_in(test["verdict"], pa.array(VERDICTS)).cast(pa.float64())
        for code, name in enumerate(names):
            # Attacks have rows too, and their own analysis.
            if tuple(name.split("\0")) not in values:
                continue
            mask = (cells == code) & (indices >= 0)
            for column, array in arrays.items():
                if (part := array.filter(mask)).null_count < len(part):
                    cell = values[tuple(name.split("\0"))]
                    if column not in cell:
                        cell[column] = np.full(len(images), np.nan)
                    cell[column][indices[mask]] = part.to_numpy(zero_copy_only=False)
    outputs = {
        key: _build_outputs(cell, detectors[key[0]].threshold) for key, cell in values.items()
    }
    complete = {key: outputs.pop(key) for key in product(ok_names, conditions)}
    if any(not len(images) or np.isnan(cell.scores).any() for cell in complete.values()):
        raise ValueError("scores.parquet lacks some scores")
    return ScoreMatrix(images, complete, record.suite.seed, outputs)


def _build_outputs(cell: Mapping[str, Any], threshold: float | None) -> Outputs:
    """Probabilities and verdicts count only if every score has one."""
    missing = np.isnan(cell["score"])
    present = {name: array for name, array in cell.items() if (np.isnan(array) == missing).all()}
    return Outputs(cell["score"], threshold, present.get("probability"), present.get("verdict"))


def _read_test_images(
    batches: Batches, columns: Sequence[str], detectors: Sequence[str], condition: str
) -> pa.Table:
    """The metadata of the test images that any of `detectors` scored."""
    metadata = [name for name in columns if name not in (*Assessment._fields, "mse")]
    parts = [
        batch.filter(
            is_in(batch["detector"], detectors)
            & is_equal(batch, "condition", condition)
            & is_equal(batch, "split", "test")
        )
        for batch in batches(metadata)
    ]
    empty = pa.table({name: pa.array([], "str") for name in metadata})
    table = pa.Table.from_batches(parts) if parts else empty
    hashes = table["sha256"]
    firsts = pc.index_in(pc.unique(hashes), hashes.combine_chunks())
    return table.take(firsts).drop_columns(list(_KEYS)).sort_by("sha256")
