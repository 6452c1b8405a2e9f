"""`leaderboard verify`: checks each entry, and where possible scores a sample of it again."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np

from aigc_bench.analysis.entry_metrics import ProtocolSubsets
from aigc_bench.analysis.entry_ranking import CheckedEntry
from aigc_bench.analysis.reproduction import get_tolerance
from aigc_bench.analysis.spot_check import draw_sample_mask, find_discrepancy
from aigc_bench.api.leaderboard.check import CACHE_DIRECTORY, InvalidEntry, check_entries
from aigc_bench.api.leaderboard.init import format_today
from aigc_bench.api.leaderboard.rescore import Rescorer, RescoringUnavailableError
from aigc_bench.io.cache_directory import use_cache_directory
from aigc_bench.io.errors import InputError
from aigc_bench.io.hashing import compute_digest
from aigc_bench.plugins.registry import PluginSource
from aigc_bench.report.document import Document, Statement
from aigc_bench.runs.leaderboard.entry import list_entry_directories
from aigc_bench.runs.leaderboard.protocol import read_protocols
from aigc_bench.runs.leaderboard.pull_request import extract_added_entries
from aigc_bench.runs.records.leaderboard import Disclosure, Status, VerificationRecord
from aigc_bench.runtime.hardware import Resources

DEFAULT_SAMPLE_COUNT, MIN_SAMPLE_COUNT = 300, 20


class EntryStatus(NamedTuple):
    protocol: int
    id: str
    status: Status
    reason: str


@dataclass(frozen=True)
class Verification:
    entries: Sequence[EntryStatus]

    @property
    def passed(self) -> bool:
        return all(entry.status != "failed" for entry in self.entries)

    def build_document(self) -> Document:
        lines = [
            Statement(f"entries/{e.protocol}/{e.id}", f"{e.status}: {e.reason}")
            for e in self.entries
        ]
        return lines or ["There are no entries to verify."]


def verify_leaderboard(
    directory: str | Path,
    *,
    data: Sequence[str | Path] = (),
    plugins: Sequence[PluginSource] = (),
    weights: Sequence[str | Path] = (),
    samples: int = DEFAULT_SAMPLE_COUNT,
    pull_request: str | None = None,
    author: str | None = None,
    yes: bool = False,
    **resources: Unpack[Resources],
) -> Verification:
    """Recomputes each entry's metrics, scores `samples` again, and records the result.

    With the commit `pull_request`, it checks that merging would only add entries by `author`,
    verifies those, and records nothing.
    """
    if samples < MIN_SAMPLE_COUNT:
        raise InputError(f"--samples must be >= {MIN_SAMPLE_COUNT}, got {samples}.")
    if author is not None and pull_request is None:
        raise InputError("--author requires --pull-request.")
    protocols, results = read_protocols(Path(directory)), []
    resources = Resources(precision="fp32") | resources
    with use_cache_directory(resources.get("cache")) as cache, tempfile.TemporaryDirectory() as tmp:
        if pull_request is None:
            entries = [(p, path) for p in protocols for path in list_entry_directories(p)]
        else:
            entries = extract_added_entries(protocols, pull_request, Path(tmp))
        for protocol in protocols:
            paths = [path for own, path in entries if own is protocol]
            files = list(map(Path, weights))
            rescorer = Rescorer(protocol, data, plugins, files, yes, cache, resources)
            for checked in check_entries(paths, ProtocolSubsets.build(protocol), cache):
                outcome = _verify_entry(checked, rescorer, samples, author, pull_request is None)
                results.append(EntryStatus(protocol.version, *outcome))
    return Verification(results)


def _verify_entry(
    checked: CheckedEntry | InvalidEntry,
    rescorer: Rescorer,
    sample_count: int,
    author: str | None,
    should_record: bool,
) -> tuple[str, Status, str]:
    if isinstance(checked, InvalidEntry):
        return checked.id, "failed", checked.reason
    entry, record = checked.entry, checked.verification
    if author is not None and entry.record.submitter.lower() != author.lower():
        reason = f"its submitter is not the pull request's author. Pass --submitter {author}."
        return entry.record.id, "failed", reason

    def get_marker(record: VerificationRecord) -> Path:
        return rescorer.cache / CACHE_DIRECTORY / compute_digest(record.to_json(), sample_count)

    if record and (record.status == "failed" or get_marker(record).exists()):
        return entry.record.id, record.status, record.reason
    # Only the entry's own version of the detector can overrule a comparison, and that result is
    # final, so nobody can retry until a sample passes. It also exposes a forged success.
    was_compared = record is not None and (record.status == "verified" or record.has_mismatched)
    result = _rescore_entry(checked, rescorer, sample_count, needs_same_version=was_compared)
    is_inconclusive = was_compared and result.status == "self-reported"
    if not record or not (is_inconclusive or _has_same_finding(record, result)):
        record = result
    if should_record:
        entry.write_verification(record)
        if result.status == "verified":
            get_marker(record).touch()
    return entry.record.id, record.status, record.reason


def _has_same_finding(first: VerificationRecord, second: VerificationRecord) -> bool:
    return first == second.model_copy(update={"created": first.created})


def _rescore_entry(
    checked: CheckedEntry, rescorer: Rescorer, sample_count: int, *, needs_same_version: bool
) -> VerificationRecord:
    entry, is_fake = checked.entry, checked.metrics.subsets.resampler.is_fake
    conclude = partial(VerificationRecord, created=format_today(), entry=entry.digest)
    mask = draw_sample_mask(is_fake, len(entry.protocol.condition_names), sample_count)
    try:
        rescored = rescorer.score_sample(entry.record, mask, needs_same_version=needs_same_version)
    except RescoringUnavailableError as error:
        if not needs_same_version and _has_labels_as_scores(checked):
            return conclude(status="failed", reason="its scores are the labels.")
        return conclude(status="self-reported", reason=str(error))
    tolerance = get_tolerance(entry.record.precision, rescored.precision)
    submitted, labels = entry.read_scores()[mask], is_fake[np.nonzero(mask)[1]]
    if not (discrepancy := find_discrepancy(submitted, rescored.scores, labels, tolerance)):
        reason = (
            f"{len(submitted):,} of its {mask.size:,} scores were drawn at random, and matched "
            f"within {tolerance[0]:.0%} of their standard deviation."
        )
        disclosure = Disclosure.model_validate(dict(rescored.detector))
        return conclude(status="verified", reason=reason, disclosure=disclosure)
    if rescored.is_same_version or _has_labels_as_scores(checked):
        return conclude(status="failed", reason=discrepancy)
    reason = f"another version of it is installed, with which {discrepancy}"
    return conclude(status="self-reported", reason=reason, has_mismatched=True)


def _has_labels_as_scores(checked: CheckedEntry) -> bool:
    """Whether, under every condition, each class has a single score and the AUC is 1."""
    if any(metrics["auc"] < 1 for metrics in checked.metrics.by_condition.values()):
        return False
    return all(len(np.unique(scores)) == 2 for scores in checked.entry.read_scores())
