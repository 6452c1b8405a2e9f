"""Joins the detectors of several runs, on the images and conditions that all of them have."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aigc_bench.data import columns
from aigc_bench.data.columns import factorize, is_equal, is_in, set_column
from aigc_bench.data.names import FAKE, REAL
from aigc_bench.io.errors import InputError, format_truncated_list
from aigc_bench.plugins.detector import Assessment
from aigc_bench.runs.comparability import (
    Comparability,
    Evaluation,
    check_comparability,
    get_pipelines,
)
from aigc_bench.runs.directory import StoredRun
from aigc_bench.runs.records.data import DataRecord, ImageCount
from aigc_bench.runs.records.detector import DetectorRecord
from aigc_bench.runs.records.run import RunRecord, Seconds
from aigc_bench.stats.paired import are_scores_close
from aigc_bench.suite.model import CLEAN

_LEAK_OUTCOMES = ("clean", "unverified", "leaking")
_STATUSES = ("ok", "partial", "failed", "skipped")
_METRIC_OPTIONS = ("target_fpr", "prevalence", "ap_positive")


@dataclass(frozen=True)
class _Source:
    run: StoredRun
    images: pa.Table
    conditions: Mapping[str, str]
    """From this run's names to the merged run's."""

    @cached_property
    def predictions(self) -> dict[tuple[str, str], pa.Table]:
        """By detector and merged condition. Each row has its image's index, not its metadata."""
        parts = defaultdict(list)
        keys = ["detector", "condition", "split", "sha256"]
        for batch in self.run.iter_score_batches([*keys, *Assessment._fields]):
            index = pc.index_in(batch["sha256"], self.images["sha256"])
            values = batch.select(Assessment._fields).append_column("index", index)
            is_shared = np.asarray(index.is_valid()) & is_equal(batch, "split", "test")
            codes, names = factorize(
                pc.binary_join_element_wise(batch["detector"], batch["condition"], "\0")
            )
            for code, (detector, condition) in enumerate(name.split("\0") for name in names):
                if condition in self.conditions:
                    part = values.filter(is_shared & (codes == code))
                    parts[detector, self.conditions[condition]].append(part)
        return {key: pa.Table.from_batches(part).sort_by("index") for key, part in parts.items()}


_Version = tuple[_Source, DetectorRecord]


def merge_runs(evaluations: Sequence[Evaluation]) -> tuple[RunRecord, pa.Table, list[str]]:
    """Returns the record, the scores, and notes on what was excluded or renamed.

    The first run that has scores gives the names. No metric depends on the order.
    """
    scored = [e for e in evaluations if any(row.status == "ok" for row in e.run.record.rows)]
    if not scored:
        raise InputError("No detector in these runs has complete scores: nothing to merge.")
    runs, shared = [evaluation.run for evaluation in scored], check_comparability(scored)
    _require_mergeable(runs, shared)
    images = _merge_images(shared.images)
    sources = []
    for evaluation in evaluations:
        names = shared.conditions[0]
        if any(evaluation.run is run for run in runs):
            own = shared.conditions[[id(run) for run in runs].index(id(evaluation.run))]
            conditions = dict(zip(own, names, strict=True))
        else:
            # Only partial scores, which restrict no other run's images or conditions.
            pair = check_comparability([scored[0], evaluation])
            _require_same_steps(pair)
            conditions = {b: a for a, b in zip(*pair.conditions, strict=True) if a in names}
        sources.append(_Source(evaluation.run, images, conditions))
    detectors, notes = _select_detectors(sources)
    record = _merge_records(runs, detectors, shared, images)
    excluded = shared.select_mismatches("images", "labels", "conditions")
    notes += [f"Excluded the {mismatch}." for mismatch in excluded]
    notes += _describe_differences(runs, shared, record)
    origin = f"Merged from {format_truncated_list((str(s.run.folder) for s in sources), 20)}."
    data = record.data.model_copy(update={"notes": [origin, *notes, *record.data.notes]})
    scores = [table for source in sources for table in _iter_scores(source, detectors)]
    return record.model_copy(update={"data": data}), columns.concat_tables(scores), notes


def _require_same_steps(shared: Comparability) -> None:
    if mismatches := shared.select_mismatches("prepare"):
        raise InputError(
            f"The detectors received different images. {'. '.join(map(str, mismatches))}. "
            "Run both suites with the same `prepare` and `finish`."
        )


def _require_mergeable(runs: Sequence[StoredRun], shared: Comparability) -> None:
    def require(is_met: object, problem: str, remedy: str) -> None:
        if not is_met:
            directories = format_truncated_list(str(run.folder) for run in runs)
            raise InputError(f"Cannot merge {directories}: {problem}. Run them with {remedy}.")

    missing = [name for name in (REAL, FAKE) if not is_equal(shared.images[0], "label", name).any()]
    same_data = f"the same data, `lineages` and `splits: {{from: {runs[0].folder}}}`"
    require(not missing, f"they share no test image labelled {' or '.join(missing)}", same_data)
    for mismatch in shared.select_mismatches("metadata"):
        require(False, str(mismatch), same_data)
    require(shared.conditions[0], "they share no condition by definition", "the same `conditions`")
    is_clean = {tuple(name == CLEAN for name in names) for names in shared.conditions}
    require(len(is_clean) == 1, "they differ on which condition is `clean`", "the same names")
    for option in _METRIC_OPTIONS:
        values = [getattr(run.record.suite, option) for run in runs]
        require(len(set(values)) == 1, f"`{option}` differs: {values}", f"the same `{option}`")
    _require_same_steps(shared)


def _merge_images(tables: Sequence[pa.Table]) -> pa.Table:
    """Images that any run resamples as one group form one group."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    images, first_members = tables[0], []
    for table in tables:
        for name in table.column_names:
            if name not in images.column_names:
                images = set_column(images, name, table[name])
        groups = pc.if_else(pc.equal(table["group"], ""), table["sha256"], table["group"])
        first_members.append(np.asarray(pc.index_in(groups, groups)))
    if np.all(first_members == first_members[0]):
        return images
    edges = np.tile(np.arange(len(images)), len(tables)), np.concatenate(first_members)
    graph = coo_array((np.ones(len(edges[0])), edges), (len(images), len(images)))
    return set_column(images, "group", connected_components(graph, False)[1].astype(str))


def _select_detectors(sources: Sequence[_Source]) -> tuple[dict[str, _Version], list[str]]:
    """Keeps a repeated detector once, and renames different detectors that share a name."""
    by_name: dict[str, list[_Version]] = defaultdict(list)
    for source in sources:
        for detector in source.run.record.rows:
            by_name[detector.name].append((source, detector))
    selected, notes = {}, []
    for name, versions in by_name.items():
        # Sorted, so that the order of the arguments cannot decide which version is kept.
        versions.sort(key=lambda v: (_STATUSES.index(v[1].status), v[0].run.folder.resolve()))
        distinct = versions[:1]
        for source, detector in versions[1:]:
            if detector.status != "ok":
                notes.append(f"Excluded {name} of {source.run.folder} ({detector.status}).")
            elif not any(_is_repeat((source, detector), kept) for kept in distinct):
                distinct.append((source, detector))
        for source, detector in distinct:
            alias = name
            if len(distinct) > 1:
                stem = f"{name}@{source.run.folder.resolve().name}"
                aliases = (
                    stem,
                    *(f"{stem}-{n}" for n in range(2, len(sources) + len(by_name) + 2)),
                )
                alias = next(a for a in aliases if a not in by_name and a not in selected)
                notes.append(f"Renamed {name} of {source.run.folder} to {alias}: the runs differ.")
            selected[alias] = source, detector
    return selected, notes


def _is_repeat(*versions: _Version) -> bool:
    first, second = (detector for _, detector in versions)
    # A control is cross-validated on the test set, so its scores depend on the other images.
    if first.is_control and second.is_control:
        return True
    if any(
        getattr(first, field) != getattr(second, field) for field in ("seen_lineages", "is_control")
    ) or (first.threshold is None) != (second.threshold is None):
        return False
    values = [
        np.concatenate(
            [source.predictions[detector.name, c]["score"] for c in source.conditions.values()]
            + [[detector.threshold or 0]]
        )
        for source, detector in versions
    ]
    return (
        are_scores_close(*values)
        if first.key == second.key
        else np.array_equal(values[0], values[1])
    )


def _describe_differences(
    runs: Sequence[StoredRun], shared: Comparability, merged: RunRecord
) -> Iterator[str]:
    first = runs[0]
    for run, images, names in zip(runs, shared.images, shared.conditions, strict=True):
        suite, new_names = run.record.suite, dict(zip(names, shared.conditions[0], strict=True))
        if renamed := [f"{old} -> {new}" for old, new in new_names.items() if old != new]:
            yield f"Renamed conditions of {run.folder}: {format_truncated_list(renamed)}."
        if suite.seed != merged.suite.seed:
            yield f"{run.folder} has another seed, {suite.seed}, for its random degradations."
        calibrated_on = {new_names.get(name, name) for name in suite.threshold_conditions}
        if calibrated_on != set(first.record.suite.threshold_conditions):
            yield f"{run.folder} has other `threshold_conditions`: {suite.threshold_conditions}."
        if not images["lineage"].equals(shared.images[0]["lineage"]):
            yield f"Renamed lineages of {run.folder} to those of {first.folder}."
        if suite.attacks:
            yield f"Excluded the attacks of {run.folder}, which its own report shows."
        if stop := run.record.early_stop:
            yield (
                f"{run.folder} scored {stop.images:,} of {stop.of_images:,} test images, for a "
                f"margin of {stop.margin:g} that does not apply to the merged metrics."
            )
    if shared.select_mismatches("ranking"):
        yield "The runs were ranked on different generated images. All are now ranked on one set."
    steps = {name: str(pipeline) for name, pipeline in get_pipelines(merged).items()}
    if len(set(steps.values())) > 1:
        listed = "; ".join(f"{name} has {text}" for name, text in steps.items())
        yield f"Some detectors have their own steps: {listed}."
    if len({run.record.data.fingerprint for run in runs}) > 1:
        yield (
            "The runs' data differ. Each detector keeps its own fit and threshold. The audit and "
            f"the training and validation counts are those of {first.folder}."
        )


def _iter_scores(source: _Source, detectors: Mapping[str, _Version]) -> Iterator[pa.Table]:
    """The test scores share one table of images, which keeps the memory small."""
    names = {d.name: alias for alias, (origin, d) in detectors.items() if origin is source}
    leading = ["detector", "condition", "split", "path", "sha256", "label", "generator", "lineage"]
    for (detector, condition), values in source.predictions.items():
        if detector in names:
            table = source.images
            table = table if len(values) == len(table) else table.take(values["index"])
            keys = {"detector": names[detector], "condition": condition, "split": "test"}
            for name, column in (keys | {f: values[f] for f in Assessment._fields}).items():
                table = set_column(table, name, column)
            order = dict.fromkeys([*leading, *Assessment._fields, *table.column_names])
            yield table.select(list(order))
    # The validation scores, on which each threshold was set.
    kept = source.run.record.suite.threshold_conditions
    conditions = {n: n for n in kept if n not in source.conditions.values()} | {**source.conditions}
    for batch in source.run.iter_score_batches():
        is_kept = is_in(batch["detector"], names) & is_in(batch["condition"], conditions)
        table = pa.table(batch.filter(is_kept & ~is_equal(batch, "split", "test")))
        for name, new_names in (("detector", names), ("condition", conditions)):
            table = set_column(table, name, columns.map_unique(table[name], new_names.__getitem__))
        yield table


def _merge_records(
    runs: Sequence[StoredRun],
    detectors: Mapping[str, _Version],
    shared: Comparability,
    images: pa.Table,
) -> RunRecord:
    records = [run.record for run in runs]

    def join_distinct(values: Iterable[str | None]) -> str:
        return " and ".join(dict.fromkeys(filter(None, values)))

    def rename_values(column: str, names: Sequence[str]) -> list[str]:
        """Adds the merged run's names for the images that any run gives one of `names`."""
        is_named = np.any([is_in(table[column], names) for table in shared.images], axis=0)
        return list(dict.fromkeys([*names, *images[column].filter(is_named).unique().to_pylist()]))

    suite = {
        "seed": min(record.suite.seed for record in records),
        "conditions": [c for c in records[0].suite.conditions if c.name in shared.conditions[0]],
        "detectors": [
            source.run.record.suite.get_settings(detector.name) | {"as": alias}
            for alias, (source, detector) in detectors.items()
        ],
        "attacks": [],
        "margin": None,
        "slices": list(dict.fromkeys(name for record in records for name in record.suite.slices)),
    }
    rows = []
    for alias, (source, detector) in detectors.items():
        unseen = (
            new for old, new in source.conditions.items() if old in detector.unseen_severities
        )
        update = {
            "name": alias,
            "unevaluated_attacks": {},
            "seen_lineages": rename_values("lineage", detector.seen_lineages),
            "own_generators": rename_values("generator", detector.own_generators),
            "unseen_severities": list(unseen),
        }
        rows.append(detector.model_copy(update=update))
    seconds = {key: sum(getattr(r.seconds, key) for r in records) for key in Seconds.model_fields}
    return RunRecord(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        versions={
            package: join_distinct(other.versions.get(package) for other in records)
            for record in records
            for package in record.versions
        },
        device=join_distinct(record.device for record in records),
        precision=join_distinct(record.precision for record in records),
        executor=join_distinct(record.executor for record in records),
        seconds=Seconds(**seconds),
        suite=records[0].suite.model_copy(update=suite),
        rows=rows,
        published=list(dict.fromkeys(metric for record in records for metric in record.published)),
        data=_merge_data_records([record.data for record in records], images),
    )


def _merge_data_records(records: Sequence[DataRecord], images: pa.Table) -> DataRecord:
    first = records[0]
    update: dict[str, object] = {
        "notes": list(dict.fromkeys(note for record in records for note in record.notes)),
        "near_duplicates": next(filter(None, (r.near_duplicates for r in records)), None),
        "leaks": max((r.leaks for r in records), key=lambda x: _LEAK_OUTCOMES.index(x.outcome)),
        "demonstration": any(record.demonstration for record in records),
    }
    if len(images) != sum(count.images for count in first.counts if count.split == "test"):
        keys = ("label", "lineage", "generator")
        update["counts"] = [count for count in first.counts if count.split != "test"] + [
            ImageCount(split="test", images=size, **dict(zip(keys, values, strict=True)))
            for values, size in columns.count_values(images, *keys).items()
        ]
        update["fingerprint"] = columns.hash_text_table(images.select(["sha256", *keys[:2]]))
    return first.model_copy(update=update)
