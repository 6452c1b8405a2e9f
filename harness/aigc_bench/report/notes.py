"""What a reader must know before quoting a run's metrics."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.slices import MAX_SLICE_VALUES, is_training_unknown
from aigc_bench.io.errors import format_truncated_list
from aigc_bench.report.data_record import build_data_notes, list_lineages
from aigc_bench.report.document import format_percent
from aigc_bench.report.published import build_gap_warnings
from aigc_bench.runs.records.detector import DetectorRecord
from aigc_bench.stats.roc import compute_guaranteed_fpr
from aigc_bench.suite.model import CLEAN


def build_notes(run: AnalyzedRun) -> list[str]:
    record, notes = run.record, build_warnings(run)
    scored = [detector for detector in record.rows if detector.status in ("ok", "partial")]
    notes += _group_notes(
        (f"{d.name} skipped", d.reason) for d in record.rows if d.status == "skipped"
    )
    notes += (note for detector in scored for note in _iter_exposure_notes(run, detector))
    notes += _group_notes((d.name, text) for d in scored for text in _iter_card_notes(d))
    thresholded = [detector for detector in scored if detector.threshold is not None]
    if not thresholded and any(not d.is_control and d.status == "ok" for d in scored):
        notes.append("No detector has a fixed threshold: there are no real validation images.")
    for count, fpr in sorted({(d.threshold_reals, d.target_fpr or 1) for d in thresholded}):
        notes += build_small_val_note(count, fpr)
    generators = {c.generator for c in record.data.counts if c.split == "test" and c.lineage}
    if len(generators) > MAX_SLICE_VALUES:
        notes.append(
            f"Of {len(generators):,} generators, the {MAX_SLICE_VALUES} largest have slices of "
            "their own. Means, ranges and `report --table generators` cover the others too."
        )
    return list(dict.fromkeys([*notes, *build_data_notes(record.data)]))


def build_warnings(run: AnalyzedRun) -> list[str]:
    """The notes on what went wrong, which even the short report shows."""
    records = run.record.rows
    notes = [
        f"{d.name} {d.status}: {d.reason}" for d in records if d.reason and d.status != "skipped"
    ]
    for detector in records:
        notes += [
            text if detector.name in text else f"{detector.name}: {text}"
            for text in detector.warnings
        ]
    notes += _group_notes((detector.name, detector.guessing_note) for detector in records)
    notes += (note for note in run.record.data.notes if "incomplete copy" in note)
    notes += build_gap_warnings(run)
    for entry in run.ranking:
        if conditions := format_truncated_list(entry.constant_conditions):
            notes.append(f"{entry.detector} gives every image the same score under: {conditions}.")
        if conditions := format_truncated_list(entry.inverted_conditions):
            text = f"{entry.detector} is well below chance under: {conditions}. It was not flipped."
            hint = " Check the labels and the score's direction."
            notes.append(text + hint if CLEAN in entry.inverted_conditions else text)
    return notes


def build_small_val_note(real_count: int, target_fpr: float) -> list[str]:
    if not real_count or (bound := compute_guaranteed_fpr(real_count, target_fpr)) == target_fpr:
        return []
    return [
        f"The validation set is too small to support {format_percent(target_fpr)} FPR, which "
        f"takes {1 / target_fpr - 1:,.0f} real images. With {real_count:,}, the threshold "
        f"guarantees an expected FPR of {format_percent(bound)} (1/{real_count + 1:,})."
    ]


def _iter_exposure_notes(run: AnalyzedRun, detector: DetectorRecord) -> Iterator[str]:
    name = detector.name
    if detector.is_control:
        yield (
            f"{name} is a control: it sees only the metadata of the original files, so no "
            "condition changes it. It is cross-validated on test."
        )
    if generators := format_truncated_list(detector.own_generators):
        yield f"{name} has seen its own autoencoder's output: {generators}."
    if count := detector.seen_test_images:
        yield f"{name} is not held out: it trained on {count:,} test images or near duplicates."
    if seen := sorted(set(detector.seen_lineages) & set(list_lineages(run.record.data, "test"))):
        text = f"{name} has seen these test lineages: {format_truncated_list(seen)}."
        if (auc := run.board.compute_seen_auc(name)) is not None:
            text += f" On those its AUC is {auc:.3f}, averaged over all conditions."
        elif run.board.subset.seen_fractions.get(name) == 1:
            text += " Its metrics say nothing about unseen generators."
        yield text


def _iter_card_notes(detector: DetectorRecord) -> Iterator[str]:
    if card := detector.card:
        yield card.caveat
        if any(file and not file.has_checksum for file in (card.checkpoint, card.backbone)):
            yield "no checksum is known for the published weights."
    if is_training_unknown(detector):
        yield "the training data is not known, so no generator here is proven to be new."
    if rule := detector.input:
        yield f"the input is {rule.description.rstrip('.')}."
        if counts := [f"{n:,} {label}" for label, n in detector.small_test_images.items() if n]:
            subject = f"test images smaller than {rule.smallest_side} px"
            yield f"{subject} were {rule.small_images_are}: {' and '.join(counts)}."


def _group_notes(notes: Iterable[tuple[str, str]]) -> list[str]:
    """Takes (subject, text) pairs. Subjects with the same text share one note."""
    subjects = defaultdict(list)
    for subject, text in notes:
        subjects[text].append(subject)
    return [f"{', '.join(names)}: {text}" for text, names in subjects.items() if text]
