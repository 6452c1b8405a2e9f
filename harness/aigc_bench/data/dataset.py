"""The images of a suite: listed, hashed, split, balanced and sampled."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from aigc_bench.data import near_duplicates
from aigc_bench.data.columns import (
    count_values,
    hash_text_table,
    is_equal,
    is_in,
    map_unique,
    set_column,
)
from aigc_bench.data.exclusions import UNREADABLE, record_exclusions
from aigc_bench.data.image_ref import ImageRef, RowGroupCopies
from aigc_bench.data.leaks import check_lineages, deduplicate_images
from aigc_bench.data.lineages import Lineages, load_lineage_table
from aigc_bench.data.manifest import describe_inferred_labels, read_manifest
from aigc_bench.data.metadata import scan_image_metadata
from aigc_bench.data.names import EXTRA, FAKE
from aigc_bench.data.sampling import sample_stratified, select_balanced
from aigc_bench.data.sources.benchmark import Benchmark
from aigc_bench.data.splits import apply_splits, assign_splits
from aigc_bench.data.training_generator import keep_training_generator
from aigc_bench.io.errors import InputError, format_truncated_list, format_unknown_choice
from aigc_bench.io.hashing import compute_digest
from aigc_bench.io.log import logger
from aigc_bench.plugins.capabilities import Described, call_optional
from aigc_bench.plugins.source import Context, Source
from aigc_bench.runs.records.data import AssignmentRecord, ExclusionRecord, LeakRecord
from aigc_bench.runtime.hardware import Resources
from aigc_bench.suite.model import SPLITS, Suite
from aigc_bench.suite.shipped import SAMPLER

MAX_UNREADABLE_FRACTION = 0.05


@dataclass(frozen=True)
class Dataset:
    source: str
    """The data's name in messages."""
    images: pa.Table
    """One row per distinct image, sorted by `sha256`."""
    assignment: AssignmentRecord
    leaks: LeakRecord
    excluded: tuple[ExclusionRecord, ...]
    notes: tuple[str, ...]
    index: Path
    """The cache file for these images' metadata."""
    unreadable: Mapping[str, float]
    """By label, the fraction of images that have failed to decode."""
    expected_generators: frozenset[str]
    """Those of the complete test split, and those that a benchmark declares and its copy lacks."""
    near_duplicates: pa.Table | None = None
    """`sha256, path, reason` of near duplicates that no fit may see. None before the search."""

    def compute_fingerprint(self, *splits: str) -> str:
        """A digest of the images and labels in these splits, or in all."""
        images = self.images.select(["sha256", "label", "lineage", "split"])
        return hash_text_table(images.filter(is_in(images["split"], splits)) if splits else images)

    def exclude_unreadable(self, reasons: Mapping[str, str]) -> "Dataset":
        """Excludes images that failed to decode. `reasons` is keyed by SHA-256."""
        if not reasons:
            return self
        errors = map_unique(self.images["sha256"], lambda sha256: reasons.get(sha256, ""))
        return self._exclude_errors(set_column(self.images, "error", errors))

    def _exclude_errors(self, images: pa.Table) -> "Dataset":
        images, records, fractions = _drop_unreadable(images, self.source, self.unreadable)
        return replace(self, images=images, excluded=self.excluded + records, unreadable=fractions)

    def find_near_duplicates(self, workers: int | None = None) -> "Dataset":
        """Decodes every image to add perceptual hashes. Near duplicates in test share a `group`."""
        images, index = self.images, self.index.with_suffix(".phash.parquet")
        hashes = near_duplicates.compute_perceptual_hashes(images, index, workers)
        for name in hashes.column_names:
            images = set_column(images, name, hashes[name])
        readable = self._exclude_errors(images)
        return replace(
            readable,
            images=near_duplicates.group_test_duplicates(readable.images),
            near_duplicates=near_duplicates.find_cross_split_duplicates(readable.images),
        )

    def select_for_fitting(self) -> "Dataset":
        """Train and val, without the near duplicates of images in later splits."""
        leaked = [] if self.near_duplicates is None else self.near_duplicates["sha256"].to_pylist()
        mask = ~is_equal(self.images, "split", "test") & ~is_in(self.images["sha256"], leaked)
        return replace(self, images=self.images.filter(mask))


def get_image_refs(images: pa.Table) -> list[ImageRef]:
    return RowGroupCopies().build_refs(images)


def list_test_generators(images: pa.Table) -> set[str]:
    mask = is_equal(images, "split", "test") & is_equal(images, "label", FAKE)
    return set(images["generator"].filter(mask).unique().to_pylist()) - {""}


def scan_dataset_images(
    images: pa.Table, sources: Sequence[Source], cache: Path, workers: int | None = None
) -> tuple[pa.Table, Path]:
    """The images with their metadata, and the index file that caches it."""
    index = cache / "files" / f"{compute_digest([source.path for source in sources])}.parquet"
    return scan_image_metadata(images, index, workers), index


def load_dataset(
    suite: Suite, cache: Path, resources: Resources | None = None, *, for_training: bool = False
) -> Dataset:
    """`for_training` makes a benchmark download train and val even if no detector needs a fit."""
    options, name = suite.options, ", ".join(source.path for source in suite.data)
    needs_fit = for_training or any(c.needs_fit and not c.skipped for c in suite.detectors)
    context = {k: v for k, v in (resources or {}).items() if k in Context.__annotations__}
    context["splits"] = frozenset(SPLITS if needs_fit else ["test"])
    manifest = read_manifest([source.with_context(**context) for source in suite.data], cache)
    images, excluded, notes = manifest.images, manifest.left_out, manifest.notes
    del manifest
    columns = [n.removeprefix(EXTRA) for n in images.column_names if n.startswith(EXTRA)]
    for column in set(options.slices).difference(columns):
        raise InputError(f"{name}: in `slices`, {format_unknown_choice('column', column, columns)}")
    lineages = Lineages(suite.lineages)
    images, unconfirmed = lineages.apply(images)
    _require_known_training_data(suite, images, lineages)
    # Logged before hashing, which is slow, so that a misread layout can be interrupted.
    if name != str(SAMPLER):
        logger.info("\n".join([describe_inferred_labels(images), *notes]))
    images, index = scan_dataset_images(images, suite.data, cache, (resources or {}).get("workers"))
    images, unreadable, fractions = _drop_unreadable(images, name, {})
    images, duplicates = deduplicate_images(images)
    if not len(images):
        raise InputError(f"{name}: no real or fake images are left to score. Check their labels.")
    seed = options.effective_split_seed
    assignment = assign_splits(images, suite.splits, seed, lineages)
    images, assignment, conflicts = apply_splits(images, assignment)
    is_strict = suite.splits.by == "lineage"
    leaks = check_lineages(images, assignment, unconfirmed, is_strict)
    generators = list_test_generators(images)
    expected = frozenset(generators).union(
        *(s.find_missing_generators(generators) for s in suite.data if isinstance(s, Benchmark))
    )
    if options.balance:
        mask = select_balanced(images, options.balance, seed)
        images, by = images.filter(mask), ", ".join(options.balance)
        notes += (f"Balancing the classes by {by} left {len(images):,} of {len(mask):,} images.",)
    images = sample_stratified(images, options.limit, seed, keep_all_strata=True)
    if options.limit and len(images) > options.limit:
        notes += (f"limit={options.limit} was raised to {len(images):,} to keep every generator.",)
    # After sampling, so that the test images are the same for every training generator.
    if generator := suite.splits.train_on:
        images = keep_training_generator(images, generator, options.balance, seed)
        leaks = check_lineages(images, assignment, unconfirmed, is_strict)
        notes += (f"Of the generators, train and val have only {generator}.",)
    excluded += unreadable + duplicates + conflicts
    return Dataset(name, images, assignment, leaks, excluded, notes, index, fractions, expected)


def _require_known_training_data(suite: Suite, images: pa.Table, lineages: Lineages) -> None:
    """A misspelt `trained_on` name would make a seen generator count as unseen."""
    pairs = count_values(images, "generator", "lineage")
    # A saved model's names were validated against its training data.
    for config in (config for config in suite.detectors if not config.model and not config.skipped):
        names: Sequence[str] = ()
        with suppress(Exception):  # The engine reports a plugin's error as that detector's failure.
            names = list(call_optional(config.detector, Described.seen_lineages))
        for name in (name for name in names if not lineages.match_training_name(name, pairs)):
            choices = {generator for generator, lineage in pairs if generator and lineage}
            choices |= {row["lineage"] for row in load_lineage_table() if row["confirmed"] == "yes"}
            raise InputError(
                f"{config.name}: in `trained_on`, "
                f"{format_unknown_choice('generator or lineage', name, choices)} If the name is "
                f"right, give its lineage in the suite's `lineages`, or write 'unknown:{name}'."
            )


def require_rankable(dataset: Dataset) -> None:
    """Rejects data on which a leaderboard would mislead. A single class gives only TPR or FPR."""
    dataset.leaks.require_no_leak(dataset.source)
    sizes = count_values(dataset.images, "split", "label")
    labels, test_labels = {n for _, n in sizes}, {n for split, n in sizes if split == "test"}
    # A dataset's own test split may have one class. An assigned one lost the other by chance.
    lost = sorted(labels - test_labels) if dataset.assignment.by != "data" else []
    if lost or not test_labels:
        problem = f"no {lost[0]} images, though the data has" if lost else "no images"
        raise InputError(
            f"{dataset.source}: the test split has {problem}. Raise `splits.test`, or add a source "
            f"with `split: test`. {' '.join(dataset.notes)}".strip()
        )


def _drop_unreadable(
    images: pa.Table, source: str, previous_fractions: Mapping[str, float]
) -> tuple[pa.Table, tuple[ExclusionRecord, ...], Mapping[str, float]]:
    """Also returns each label's cumulative unreadable fraction."""
    is_readable = is_equal(images, "error", "")
    if is_readable.all():
        return images, (), previous_fractions
    unreadable, fractions = images.filter(~is_readable), dict(previous_fractions)
    records = record_exclusions(unreadable, UNREADABLE, unreadable["error"])
    for record in records:
        total = int(is_equal(images, "label", record.label).sum())
        previous = fractions.get(record.label, 0)
        fractions[record.label] = previous + (1 - previous) * record.count / total
        if fractions[record.label] > MAX_UNREADABLE_FRACTION + 1e-12:
            paths = format_truncated_list(f"{n.path} ({n.reason})" for n in record.images)
            raise InputError(
                f"{source}: {record.count:,} of {total:,} {record.label} images cannot be read, "
                f"which{' with those that `check` names' if previous else ''} is over "
                f"{MAX_UNREADABLE_FRACTION:.0%}: {paths}. Repair or remove them."
            )
    return images.filter(is_readable), records, fractions
