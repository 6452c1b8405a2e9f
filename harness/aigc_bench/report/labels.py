"""The marks beside a detector's name, and the sentences that several tables share."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.slices import is_training_unknown
from aigc_bench.io.errors import format_truncated_list
from aigc_bench.report.document import format_count, format_percent
from aigc_bench.stats.roc import compute_guaranteed_fpr

MARK_MEANINGS = {
    "control": "sees file metadata and no pixels",
    "partial": "could not score some images",
    "FPR over target": "its test FPR is significantly above its target under some condition",
    "own output": "some generated images came from its own autoencoder",
    "not held out": "trained on some test images, or copies of them",
    "may be guessing": "its validation AUC is not significantly above 0.5",
    "seen": "the fraction of generated test images whose lineage it trained on",
    "training unknown": "it may have trained on any of these generators",
    "non-commercial": "its licence forbids commercial use",
    "no licence": "its authors state none",
    "unverified": "its scores were not checked against its authors' code",
}


def list_marks(run: AnalyzedRun, detector: str) -> list[str]:
    """The caveats that accompany a detector's name everywhere."""
    record, point = run.record.row(detector), run.operating_points.get(detector)
    seen_fraction, card = run.board.subset.seen_fractions.get(detector, 0), record.card
    applies = {
        "control": record.is_control,
        "partial": record.status == "partial",
        "FPR over target": point and point.over_target_condition,
        "own output": record.own_generators,
        "not held out": record.seen_test_images,
        "may be guessing": record.guessing_note,
        f"seen {format_percent(seen_fraction)}": seen_fraction,
        "training unknown": is_training_unknown(record),
        "non-commercial": card and card.allows_commercial_use is False,
        "no licence": card and card.allows_commercial_use is None,
        "unverified": card and card.verified == "unverified",
    }
    return [mark for mark in applies if applies[mark]]


def list_series_marks(runs: Iterable[AnalyzedRun], detector: str) -> list[str]:
    """The marks that the detector has in any of `runs`."""
    return list(dict.fromkeys(mark for run in runs for mark in list_marks(run, detector)))


def format_label(run: AnalyzedRun, detector: str, separator: str = "\n") -> str:
    return append_marks(detector, list_marks(run, detector), separator)


def append_marks(name: str, marks: Sequence[str], separator: str = "\n") -> str:
    return f"{name}{separator}({f',{separator}'.join(marks)})" if marks else name


def explain_marks(run: AnalyzedRun, detectors: Iterable[str]) -> str:
    return explain_mark_list(mark for name in detectors for mark in list_marks(run, name))


def explain_mark_list(marks: Iterable[str]) -> str:
    used = {mark.rstrip(" .%0123456789") for mark in marks}
    return " ".join(
        f"{mark[0].upper()}{mark[1:]}: {meaning}."
        for mark, meaning in MARK_MEANINGS.items()
        if mark in used
    )


def describe_threshold(run: AnalyzedRun, detector: str) -> str:
    """Completes "The threshold is ..."."""
    record, point = run.record.row(detector), run.operating_points[detector]
    target, count = format_percent(point.target_fpr), record.threshold_reals
    if point.origin == "half":
        return "probability 0.5"
    if point.origin == "test":
        return f"set for {target} FPR on the test images themselves, which is optimistic"
    text = {
        "val reals": f"set for {target} FPR on {format_count(count, 'real validation image')}",
        "detector": "the detector's own choice",
        None: "from the validation set or the detector (this run did not record which)",
    }[record.threshold_from]
    if count and (bound := compute_guaranteed_fpr(count, point.target_fpr)) > point.target_fpr:
        text += f", with too few images to guarantee better than {format_percent(bound)}"
    return text


def explain_thresholds(run: AnalyzedRun, detectors: Iterable[str]) -> str:
    names = defaultdict(list)
    for name in filter(run.operating_points.__contains__, detectors):
        names[describe_threshold(run, name)].append(name)
    if not names:
        return ""
    usual, *others = sorted(names, key=lambda text: -len(names[text]))
    exceptions = (f"; for {format_truncated_list(names[text], 3)}, {text}" for text in others)
    return f"The threshold is {usual}{''.join(exceptions)}."


def describe_subset(run: AnalyzedRun) -> str:
    """Which images the ranking uses."""
    subset = run.board.subset
    text = "Ranked on test: {:,} real and {:,} generated images".format(*subset.slice.counts)
    if lineage_count := len(run.ranking[0].by_lineage):
        text += f" from {format_count(lineage_count, 'lineage')} (generator families)"
    if subset.excluded:
        count = subset.excluded.counts[1]
        text += f". That excludes {count:,} generated images whose lineage a detector trained on"
    elif any(subset.seen_fractions.values()):
        text += ". None is excluded, since detectors trained on the lineages of over half"
    return f"{text}."


def describe_inputs(run: AnalyzedRun) -> str:
    """How the images were cropped, and for which detectors they were not."""
    records, sentences = list(map(run.record.row, run.ranked_names)), []
    for window in sorted({r.window for r in records if r.window and not r.skips_window}):
        others = [r.name for r in records if r.window != window and not r.skips_window]
        exception = f", except for {format_truncated_list(others)}" if others else ""
        sentences.append(f"Images were cropped to a {window} px window{exception}.")
    if names := format_truncated_list(r.name for r in records if r.skips_window):
        sentences.append(f"{names} got the published input, with no window.")
    return " ".join(sentences)
