"""`data index` and `data audit`: a dataset on its own, with no detectors."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from aigc_bench.data.audit import describe_data
from aigc_bench.data.columns import is_equal, set_column
from aigc_bench.data.dataset import load_dataset
from aigc_bench.data.lineages import UNCONFIRMED, Lineages
from aigc_bench.data.manifest import COLUMNS, read_manifest
from aigc_bench.data.names import EXTRA, FAKE, REAL
from aigc_bench.data.sampling import sample_stratified
from aigc_bench.engine.training_data import build_examples
from aigc_bench.io.cache_directory import create_cache_directory
from aigc_bench.io.errors import InputError
from aigc_bench.io.files import write_file_atomically
from aigc_bench.io.log import logger
from aigc_bench.plugins.capabilities import Example
from aigc_bench.report.csv_export import escape_formula_column
from aigc_bench.report.data_record import (
    build_data_notes,
    build_shortcut_note,
    build_shortcut_table,
    count_images,
)
from aigc_bench.report.document import Document, Heading
from aigc_bench.runs.records.data import DataRecord
from aigc_bench.suite.load import DataOverrides, load_data_suite
from aigc_bench.suite.shipped import SAMPLER


@dataclass(frozen=True)
class Audit:
    data: DataRecord
    """As in `run.json`. Its `shortcuts` has each metadata feature's AUC and remedy."""

    def build_document(self) -> Document:
        real, fake = (count_images(self.data, label=label) for label in (REAL, FAKE))
        shortcut_note = build_shortcut_note(self.data.shortcuts)
        return [
            Heading(f"AUC of file metadata alone, on {real:,} real and {fake:,} generated images"),
            *build_shortcut_table(self.data.shortcuts),
            *(note for note in build_data_notes(self.data) if note != shortcut_note),
        ]


def audit(
    data: str | Path,
    *,
    balance: Sequence[str] = (),
    cache: str | Path | None = None,
    **changes: Unpack[DataOverrides],
) -> Audit:
    """Measures the shortcuts in a dataset, or in a suite's data, after any balancing."""
    suite = load_data_suite(data, list(balance), **changes)
    dataset = load_dataset(suite, create_cache_directory(cache))
    return Audit(describe_data(replace(suite, detectors=()), dataset))


def index(
    data: str | Path,
    *,
    out: str | Path,
    cache: str | Path | None = None,
    **changes: Unpack[DataOverrides],
) -> int:
    """Writes a dataset, or a suite's data, as a manifest. Returns how many images it lists."""
    out = Path(out).absolute()
    if out.suffix not in (".csv", ".parquet") or out.exists():
        raise InputError(f"{out}: --out must be a new file that ends in .csv or .parquet.")
    suite = load_data_suite(data, [], **changes)
    manifest = read_manifest(suite.data, create_cache_directory(cache))
    for record in manifest.left_out:
        logger.info(f"Excluded ({record.kind}): {record.count:,} {record.label}.")
    for note in manifest.notes:
        logger.info(note)
    table = _build_manifest_table(manifest.images, Lineages(suite.lineages), out.parent)
    with write_file_atomically(out) as temporary_path:
        if out.suffix == ".parquet":
            pq.write_table(table, temporary_path)
        else:
            escaped = {name: escape_formula_column(table[name]) for name in table.column_names}
            pyarrow.csv.write_csv(pa.table(escaped), temporary_path)
    return len(table)


def _build_manifest_table(images: pa.Table, lineages: Lineages, directory: Path) -> pa.Table:
    """The non-empty manifest columns, with paths relative to `directory`."""
    lineage = lineages.apply(images)[0]["lineage"]
    marks = pc.if_else(pc.ends_with(images["lineage"], UNCONFIRMED), UNCONFIRMED, "")
    files = [os.path.relpath(file, directory) for file in images["file"].to_pylist()]
    is_loose = is_equal(images, "member", "")
    # A spreadsheet would evaluate a path that starts like a formula.
    paths = pc.if_else(is_loose, files, images["path"])
    paths = pc.replace_substring_regex(paths, r"^[=+\-@]", r"./\0")
    table = set_column(images, "lineage", pc.binary_join_element_wise(lineage, marks, ""))
    table = set_column(set_column(table, "path", paths), "file", pc.if_else(is_loose, "", files))
    names = [name for name in table.column_names if name in COLUMNS or name.startswith(EXTRA)]
    names = [name for name in names if not is_equal(table, name, "").all()]
    return pa.table({name.removeprefix(EXTRA): table[name] for name in names})


def load_images(
    data: str | Path | None = None,
    *,
    per_class: int | None = None,
    seed: int = 0,
    cache: str | Path | None = None,
    **changes: Unpack[DataOverrides],
) -> list[Example]:
    """The real, then the generated images of `data`: by default, of the sample images."""
    suite = load_data_suite(data or SAMPLER, [], **changes)
    images = load_dataset(suite, create_cache_directory(cache)).images
    classes = (images.filter(is_equal(images, "label", label)) for label in (REAL, FAKE))
    samples = (sample_stratified(table, per_class, seed) for table in classes)
    return [example for sample in samples for example in build_examples(sample, (), seed)]
