"""`leaderboard submit`: writes one detector of a run as an entry."""

import getpass
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from pydantic import ValidationError

from aigc_bench.analysis.comparison.changes import build_evaluation
from aigc_bench.analysis.entry_metrics import EntryMetrics, ProtocolSubsets
from aigc_bench.api.leaderboard.init import format_today
from aigc_bench.api.run_result import Run, open_run
from aigc_bench.io.errors import InputError, format_truncated_list, format_unknown_choice
from aigc_bench.io.files import hash_file, write_directory_atomically
from aigc_bench.runs.comparability import check_comparability, get_pipelines
from aigc_bench.runs.leaderboard.entry import RECORD_FILE, SCORES_FILE, require_size, write_scores
from aigc_bench.runs.leaderboard.protocol import SUITE_FILE, Protocol, read_protocols
from aigc_bench.runs.records.leaderboard import Disclosure, EntryRecord, describe_problem
from aigc_bench.stats.roc import FloatArray
from aigc_bench.suite.recorded import build_portable_settings

_MISSING = {
    "images": "it lacks test images",
    "labels": "it has other labels for",
    "conditions": "it lacks or redefines the conditions",
}


def submit_entry(
    run: str | Path | Run,
    detector: str,
    *,
    to: str | Path,
    name: str | None = None,
    release: str | None = None,
    submitter: str | None = None,
    training_data: str = "",
    protocol: int | None = None,
) -> Path:
    """Returns the entry's directory. By default, the newest protocol and the next release."""
    run = run if isinstance(run, Run) else open_run(run)
    protocols = {p.version: p for p in read_protocols(Path(to))}
    if (target := protocols.get(max(protocols) if protocol is None else protocol)) is None:
        versions = map(str, protocols)
        raise InputError(f"--protocol: {format_unknown_choice('version', protocol, versions)}")
    scores, source = _select_scores(run, detector, target), run.record.row(detector)
    subsets, use = ProtocolSubsets.build(target), run.record.suite.get_settings(detector)["use"]
    try:
        record = EntryRecord(
            created=format_today(),
            name=name or detector,
            release=release or "1",
            submitter=submitter or getpass.getuser(),
            protocol=target.record.digest,
            use=use,
            settings=build_portable_settings(run.record, detector),
            weights=source.weights,
            plugin=run.record.find_plugin(use),
            versions=run.record.versions,
            precision=run.record.precision,
            training_data=training_data or (source.card.training_data if source.card else ""),
            disclosure=Disclosure.model_validate(dict(source)),
            published=[m for m in run.record.published if m.detector.lower() == detector.lower()],
            metrics=EntryMetrics(subsets, subsets.compute_arrays(scores)).by_condition,
            scores_sha256="",
        )
    except ValidationError as error:
        raise InputError(f"The entry is invalid ({describe_problem(error)}).") from None
    record = _choose_release(record, target, release)
    directory = target.get_directory("entries") / record.id
    with write_directory_atomically(directory) as temporary_directory:
        write_scores(temporary_directory / SCORES_FILE, target, list(scores))
        digest = hash_file(temporary_directory / SCORES_FILE)
        text = record.model_copy(update={"scores_sha256": digest}).to_json().encode()
        require_size(RECORD_FILE, len(text), target)
        (temporary_directory / RECORD_FILE).write_bytes(text)
    return directory


def _select_scores(run: Run, detector: str, protocol: Protocol) -> FloatArray:
    """Of shape (conditions, images). The run may have more of either than the protocol."""
    if detector not in (names := [row.name for row in run.record.rows]):
        raise InputError(f"--detector: {format_unknown_choice('detector', detector, names)}")
    if (record := run.record.row(detector)).status != "ok" or record.is_control:
        cause = f"is {record.status}: {record.reason}" if record.reason else "is a control."
        raise InputError(f"{run.folder}: {detector} cannot be submitted, since it {cause}")
    expected, pipeline = protocol.setup, get_pipelines(run.record)[detector]
    shared = check_comparability([expected, replace(build_evaluation(run).setup, name="")])
    problems = [
        f"{_MISSING[m.kind]} ({len(m.items):,}): {format_truncated_list(m.items)}"
        for m in shared.mismatches
        if m.kind in _MISSING and m.directory == expected.name
    ]
    if not pipeline.follows(protocol.record.prepare, protocol.record.finish):
        problems.append(f"{detector} has {pipeline}, expected {expected.pipelines[0]}")
    if run.record.suite.seed != protocol.record.seed:
        problems.append(f"its seed is {run.record.suite.seed}, expected {protocol.record.seed}")
    if problems:
        raise InputError(
            f"{run.folder} does not follow {expected.name}: {'; '.join(problems)}. "
            f"Run {protocol.get_directory() / SUITE_FILE} with --detector and --data."
        )
    indices = np.asarray(pc.index_in(protocol.images["sha256"], run.matrix.images["sha256"]))
    return np.array([run.matrix.cells[detector, c].scores[indices] for c in shared.conditions[1]])


def _choose_release(record: EntryRecord, protocol: Protocol, release: str | None) -> EntryRecord:
    for candidate in [release] if release else map(str, count(1)):
        record = record.model_copy(update={"release": candidate})
        if not (protocol.get_directory("entries") / record.id).exists():
            return record
    raise InputError(
        f"{record.submitter} has already submitted release {release} of {record.name}, and an "
        "entry is never replaced. Pass another --release."
    )
