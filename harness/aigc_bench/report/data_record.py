"""The notes and tables that describe a dataset."""

from collections import Counter

from aigc_bench.data.names import FAKE, REAL
from aigc_bench.io.errors import format_truncated_list
from aigc_bench.report.document import Block, Statement, Table, format_count, format_metric
from aigc_bench.runs.records.data import DataRecord, LeakRecord, NamedImage, Shortcut
from aigc_bench.suite.model import SPLITS


def count_images(data: DataRecord, split: str | None = None, label: str | None = None) -> int:
    return sum(
        g.images for g in data.counts if split in (None, g.split) and label in (None, g.label)
    )


def list_lineages(data: DataRecord, split: str) -> list[str]:
    return sorted({g.lineage for g in data.counts if g.split == split and g.lineage})


def build_split_table(data: DataRecord) -> Table:
    rows = [
        [split, format_truncated_list(list_lineages(data, split), 12)]
        + [f"{count_images(data, split=split, label=label):,}" for label in (REAL, FAKE)]
        for split in SPLITS
        if count_images(data, split=split)
    ]
    return Table(["split", "lineages", REAL, FAKE], rows, labels=2)


def build_omissions_statement(data: DataRecord) -> Statement | None:
    """Counts the excluded images and names the missing generators, for the default output."""
    counts, missing = Counter[str](), describe_missing_generators(data)
    for exclusion in data.left_out:
        counts[exclusion.kind] += exclusion.count
    if not counts:
        return Statement(missing) if missing else None
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
    lead = f"The run excludes {format_count(counts.total(), 'image')}:"
    return Statement(lead, f"{kinds}. {missing}".rstrip())


def describe_missing_generators(data: DataRecord) -> str:
    count = format_count(len(data.missing_generators), "generator")
    names = format_truncated_list(data.missing_generators)
    return names and f"The test set lacks {count} of this dataset: {names}."


def build_data_notes(data: DataRecord) -> list[str]:
    notes = [data.assignment.note, *data.notes, _describe_leaks(data.leaks)]
    if (duplicates := data.near_duplicates) and (count := duplicates.count):
        images = _format_images(duplicates.images, count)
        notes.append(f"Near duplicates across splits, which no fit sees: {count:,}: {images}.")
    for kind in dict.fromkeys(group.kind for group in data.left_out):
        groups = [group for group in data.left_out if group.kind == kind]
        sizes = sum((Counter({group.label: group.count}) for group in groups), Counter[str]())
        counts = ", ".join(f"{size:,} {label}" for label, size in sizes.items())
        images = _format_images([image for g in groups for image in g.images], sizes.total())
        notes.append(f"Excluded for every detector ({kind}): {counts}: {images}.")
    notes += [
        f"Smaller than the {small.window} px window, and so cropped to their largest centred "
        f"square: {small.images:,} {small.label}."
        for small in data.smaller_than_window
    ]
    notes.append(build_shortcut_note(data.shortcuts))
    if data.demonstration:
        notes.append(
            "This is a demonstration on the built-in sample images, which are too few and too "
            "unlike each other to judge a detector. Pass your own with --data DIRECTORY."
        )
    return [note for note in notes if note]


def _format_images(images: list[NamedImage], count: int, limit: int = 5) -> str:
    rest = f" and {count - limit:,} more" if count > limit else ""
    return ", ".join(f"{image.path} ({image.reason})" for image in images[:limit]) + rest


def _describe_leaks(leaks: LeakRecord) -> str:
    text = f"Leak check: {leaks.outcome}."
    if leaks.shared:
        text += f" Seen lineages, in more than one split: {format_truncated_list(leaks.shared)}."
    if unknown := format_truncated_list(leaks.unknown):
        text += f" Not proven unseen, since the decoder is not known: {unknown}."
    return text


def build_shortcut_table(shortcuts: list[Shortcut]) -> list[Block]:
    if not shortcuts:
        return ["There is no audit, since it needs both real and generated images."]
    rows = [
        [s.fact, format_metric(s.auc)] + ([s.fakes_are, s.remedy] if s.is_shortcut else ["", ""])
        for s in shortcuts
    ]
    return [Table(["metadata", "AUC", "generated images are", "remedy"], rows, labels=4)]


def build_shortcut_note(shortcuts: list[Shortcut]) -> str:
    facts = ", ".join(f"{s.fact} (AUC {s.auc:.2f})" for s in shortcuts if s.is_shortcut)
    return (
        facts and f"File metadata alone predicts the label: {facts}. `data audit` gives remedies."
    )
