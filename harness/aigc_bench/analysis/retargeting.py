"""Sets a run's thresholds for another target FPR, from its stored validation scores."""

from collections import defaultdict

import numpy as np

from aigc_bench.data.columns import factorize, is_equal, is_in
from aigc_bench.data.names import REAL
from aigc_bench.io.errors import InputError, format_truncated_list
from aigc_bench.runs.directory import StoredRun
from aigc_bench.runs.records.detector import DetectorRecord
from aigc_bench.runs.records.run import RunRecord
from aigc_bench.stats.roc import FloatArray, compute_threshold


def retarget_record(
    run: StoredRun, target_fpr: float | None, prevalence: float | None
) -> RunRecord:
    """The record that the suite would have given with these values. None keeps the suite's."""
    changes = {"target_fpr": target_fpr, "prevalence": prevalence}
    changes = {key: value for key, value in changes.items() if value is not None}
    for key, value in changes.items():
        if value is not None and not 0 < value < 1:
            option = key.replace("_", "-")
            raise InputError(f"--{option} must be between 0 and 1, as in 0.05 for 5%, got {value}.")
    record = run.record
    detectors = record.rows if target_fpr is None else _set_thresholds(run, target_fpr)
    suite = record.suite.model_copy(update=changes)
    return record.model_copy(update={"suite": suite, "rows": detectors})


def _set_thresholds(run: StoredRun, target_fpr: float) -> list[DetectorRecord]:
    scores, detectors, unchanged = _read_validation_scores(run), [], []
    for detector in run.record.rows:
        changes: dict[str, object] = {}
        if detector.threshold is None or detector.target_fpr == target_fpr:
            pass
        elif _is_threshold_reproduced(detector, scores.get(detector.name)):
            threshold = compute_threshold(
                scores[detector.name], target_fpr, detector.threshold_reals
            )
            changes = {"threshold": threshold, "target_fpr": target_fpr}
        else:
            unchanged.append(detector.name)
            warning = (
                f"{detector.name} keeps its threshold despite --target-fpr, since it was not set "
                "on validation scores that this run stores."
            )
            changes = {"warnings": [*detector.warnings, warning]}
        detectors.append(detector.model_copy(update=changes))
    if unchanged and len(unchanged) == sum(
        d.status == "ok" and not d.is_control for d in detectors
    ):
        raise InputError(
            f"--target-fpr: {run.folder} does not store the validation scores behind the threshold "
            f"of {format_truncated_list(unchanged)}. Run or train it again with "
            f"--set target_fpr={target_fpr:g}, or see --table thresholds."
        )
    return detectors


def _is_threshold_reproduced(detector: DetectorRecord, scores: FloatArray | None) -> bool:
    """False for a saved model, a detector's own choice, or scores that a merge has dropped."""
    if scores is None or detector.threshold_from == "detector" or not detector.target_fpr:
        return False
    threshold = compute_threshold(scores, detector.target_fpr, detector.threshold_reals)
    return threshold == detector.threshold and not detector.is_saved_model


def _read_validation_scores(run: StoredRun) -> dict[str, FloatArray]:
    """By detector, on the real validation images under the threshold's conditions."""
    parts = defaultdict(list)
    for batch in run.iter_score_batches(["detector", "condition", "split", "label", "score"]):
        mask = is_equal(batch, "split", "val") & is_equal(batch, "label", REAL)
        selected = batch.filter(
            mask & is_in(batch["condition"], run.record.suite.threshold_conditions)
        )
        codes, names = factorize(selected["detector"])
        for code, name in enumerate(names):
            parts[name].append(np.asarray(selected["score"])[codes == code])
    return {name: np.concatenate(arrays) for name, arrays in parts.items()}
