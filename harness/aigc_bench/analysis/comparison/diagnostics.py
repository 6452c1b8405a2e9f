"""What explains a comparison: changed inputs, the images that moved most, and new generators."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from aigc_bench.analysis.comparison.changes import RunPair
from aigc_bench.analysis.generator_groups import UNNAMED, build_groups
from aigc_bench.runs.records.run import RunRecord
from aigc_bench.stats.estimate import Metric
from aigc_bench.stats.metrics import EvaluationSet, estimate_auc, estimate_rate
from aigc_bench.stats.roc import compute_fractions_below

MAX_MOVED_IMAGES = 5
_SUITE_KEYS = {"seed", "split_seed", "splits", "limit", "margin", "balance", "lineages"}
_SUITE_KEYS |= {"target_fpr", "threshold_conditions"}


@dataclass(frozen=True)
class InputChange:
    section: str
    detector: str | None
    values: Mapping[str, tuple[Any, Any]]
    """The old and the new value of each key that differs."""


@dataclass(frozen=True)
class MovedImage:
    detector: str
    path: str
    label: str
    condition: str
    old_percentile: float
    new_percentile: float


@dataclass(frozen=True)
class NewGenerator:
    """The new run's metrics on a generator that the old run lacks."""

    detector: str
    generator: str
    images: int
    condition: str
    auc: Metric
    tpr: Metric
    """At the threshold that the new run's summary uses."""


def find_input_changes(runs: RunPair) -> Iterator[InputChange]:
    old, new = runs.old.record, runs.new.record
    sections: list[tuple[Any, ...]] = [(None, _collect_run_inputs(old), _collect_run_inputs(new))]
    for before, after in runs.detectors:
        inputs = map(_collect_detector_inputs, (old, new), (before.name, after.name))
        sections.append((after.name, *inputs))
    for detector, old_inputs, new_inputs in sections:
        for section, first in old_inputs.items():
            second = new_inputs[section]
            values = {key: (first.get(key), second.get(key)) for key in {**first, **second}}
            # Older runs recorded no files or devices, which is not a difference.
            is_recorded = section not in ("files", "hardware") or (first and second)
            if is_recorded and (changed := {k: v for k, v in values.items() if v[0] != v[1]}):
                yield InputChange(section, detector, changed)


def _collect_run_inputs(record: RunRecord) -> dict[str, Mapping[str, Any]]:
    return {
        "suite": record.suite.model_dump(include=_SUITE_KEYS),
        "data": {"fingerprint": record.data.fingerprint[:8]},
        "packages": record.versions,
        "hardware": {"device": record.device, "precision": record.precision},
    }


def _collect_detector_inputs(record: RunRecord, name: str) -> dict[str, Mapping[str, Any]]:
    detector = record.row(name)
    hardware: dict[str, list[Any]] = {
        "batch size": detector.batch_sizes,
        "device": detector.devices,
    }
    return {
        "settings": record.suite.get_settings(name) | {"as": ""},
        "weights": {"sha256": sorted({digest[:8] for digest in detector.weights.values()})},
        "files": {setting: digest[:8] for setting, digest in detector.setting_files.items()},
        "hardware": {key: sorted(set(values)) for key, values in hardware.items() if values},
        "code": {"digest, with its libraries": detector.code[:8]},
        "threshold": {"value": detector.threshold},
    }


def find_moved_images(runs: RunPair) -> Iterator[MovedImage]:
    """By percentile among the shared images, since two versions' score scales may differ."""
    images, conditions = runs.matrices[1].images, list(runs.conditions)
    for pair in runs.comparable_detectors:
        scores = ([cell.outputs.scores for cell in cells] for cells in runs.get_cells(pair))
        old, new = (
            100 * np.array([compute_fractions_below(np.sort(x), x) for x in by_condition])
            for by_condition in scores
        )
        moves = np.abs(new - old)
        for image in np.argsort(-moves.max(axis=0), kind="stable")[:MAX_MOVED_IMAGES]:
            if moves[index := (moves[:, image].argmax(), image)]:
                path, label = images["path"][image].as_py(), images["label"][image].as_py()
                percentiles = float(old[index]), float(new[index])
                yield MovedImage(pair.new.name, path, label, conditions[index[0]], *percentiles)


def measure_new_generators(runs: RunPair) -> Iterator[NewGenerator]:
    old, new = runs.old.matrix, runs.new.matrix
    condition = runs.new.condition_names[0]
    # The new run's names of the shared images cover generators that were only renamed.
    known = {
        name
        for matrix in (old, runs.matrices[1])
        for name in matrix.images["generator"].filter(matrix.resampler.is_fake).unique().to_pylist()
    }
    for group in build_groups(new.images, "generator") if runs.comparable_detectors else ():
        if group.name == UNNAMED or group.name in known:
            continue
        masks, image_count = group.build_masks(len(new.images)), len(group.fake_indices)
        for name in runs.new.ranked_names:
            cell = EvaluationSet(new.cells[name, condition], *masks)
            flagged = runs.new.operating_points[name].flagged[condition]
            auc = estimate_auc(cell, cell.build_roc(), new.resampler)
            tpr = estimate_rate(flagged, cell.fake_mask, new.resampler)
            yield NewGenerator(name, group.name, image_count, condition, auc, tpr)
