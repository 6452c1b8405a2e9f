"""Compares a run with its repetition: each detector's scores, and each of their inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.comparison.changes import build_evaluation
from aigc_bench.cache.validation import TOLERANCES
from aigc_bench.data.columns import is_equal, is_in
from aigc_bench.io.errors import format_truncated_list
from aigc_bench.runs.comparability import Comparability, check_comparability
from aigc_bench.runs.directory import IMAGE_COLUMNS
from aigc_bench.runs.records.provenance import PluginRecord
from aigc_bench.runs.records.run import RunRecord
from aigc_bench.stats.roc import BoolArray, FloatArray
from aigc_bench.suite.recorded import build_portable_settings


@dataclass(frozen=True)
class DetectorReproduction:
    detector: str
    problems: Sequence[str]
    """Why it did not match. Empty if it did."""
    max_difference: float | None
    """Between the scores that both runs have."""
    changed_inputs: Sequence[str]
    """Its own. Those that all detectors share are in `Reproduction.changed_inputs`."""

    @property
    def matched(self) -> bool:
        return not self.problems


def get_tolerance(*precisions: str) -> tuple[float, float]:
    """As a fraction of the scores' standard deviation, and of the score itself."""
    return TOLERANCES["bf16" if any("bf16" in text for text in precisions) else "fp32"]


def find_deviations(
    actual: FloatArray, expected: FloatArray, tolerance: tuple[float, float], std: float
) -> BoolArray:
    return ~np.isclose(actual, expected, tolerance[1], tolerance[0] * std, equal_nan=True)


def compare_detectors(
    old: AnalyzedRun, new: AnalyzedRun, names: Sequence[str]
) -> list[DetectorReproduction]:
    shared = check_comparability([build_evaluation(old), build_evaluation(new)])
    return [_compare_detector(old, new, name, shared) for name in names]


def _compare_detector(
    old: AnalyzedRun, new: AnalyzedRun, name: str, shared: Comparability
) -> DetectorReproduction:
    before, after = old.record.row(name), new.record.row(name)
    if after.status in ("failed", "skipped"):
        return DetectorReproduction(name, [f"it {after.status}: {after.reason}"], None, [])
    problems = []
    if shared.select_mismatches("images", "labels", "metadata"):
        problems.append("the test images or their labels differ")
    if shared.select_mismatches("conditions"):
        problems.append("the conditions differ")
    expected, actual = (
        _collect_scores(run, name, shared.images[0], conditions)
        for run, conditions in zip((old, new), shared.conditions, strict=True)
    )
    tolerance = get_tolerance(old.record.precision, new.record.precision)
    is_finite = np.isfinite(expected)
    std = float(expected[is_finite].std()) if is_finite.any() else 0.0
    pairs = {"scores": (actual, expected), "attacks' scores": _align_attack_scores(new, old, name)}
    for title, pair in pairs.items():
        if count := int(find_deviations(*pair, tolerance, std).sum()):
            problems.append(f"{count:,} of {len(pair[1]):,} {title} differ")
    thresholds = np.array([[after.threshold], [before.threshold]], float)
    if find_deviations(thresholds[0], thresholds[1], tolerance, std).any():
        problems.append("the threshold differs")
    differences = np.abs(actual - expected)[is_finite & np.isfinite(actual)]
    max_difference = float(differences.max()) if len(differences) else None
    inputs = list(_iter_detector_changes(old.record, new.record, name))
    return DetectorReproduction(name, problems, max_difference, inputs)


def _collect_scores(
    run: AnalyzedRun, name: str, images: pa.Table, conditions: Sequence[str]
) -> FloatArray:
    cells = {**run.matrix.cells, **run.matrix.partial}
    indices = np.asarray(pc.index_in(images["sha256"], run.matrix.images["sha256"]))
    return np.ravel([cells[name, condition].scores[indices] for condition in conditions])


def _align_attack_scores(
    new: AnalyzedRun, old: AnalyzedRun, name: str
) -> tuple[FloatArray, FloatArray]:
    """For each attacked sample of `old`, which `ScoreMatrix` does not hold."""
    attacks, columns = [a.name for a in old.record.suite.attacks], ["condition", "sha256", "score"]

    def read_scores(run: AnalyzedRun) -> dict[tuple[str, str], float]:
        scores = {}
        for batch in run.iter_score_batches(["detector", *columns]) if attacks else ():
            mask = is_equal(batch, "detector", name) & is_in(batch["condition"], attacks)
            for row in batch.filter(mask).to_pylist():
                scores[row["condition"], row["sha256"]] = row["score"]
        return scores

    actual, expected = read_scores(new), read_scores(old)
    return np.array([actual.get(key, np.nan) for key in expected]), np.array([*expected.values()])


def _iter_detector_changes(old: RunRecord, new: RunRecord, name: str) -> Iterator[str]:
    before, after = old.row(name), new.row(name)
    settings, new_settings = (build_portable_settings(record, name) for record in (old, new))
    # An older release recorded no digest for a saved model.
    if not before.is_saved_model or before.model_digest:
        for key in (k for k in settings if k in new_settings and settings[k] != new_settings[k]):
            is_file = key in before.setting_files or before.is_saved_model
            value = new.suite.get_settings(name)[key]
            yield f"the {key} {value}" if is_file else f"{key} ({settings[key]}, now {value})"
    named = {*before.setting_files.values(), *before.weights.values()}
    named |= set(after.setting_files.values())
    yield from (
        f"the weights {key}" for key, digest in after.weights.items() if digest not in named
    )
    use = old.suite.get_settings(name)["use"]
    plugin, new_plugin = old.find_plugin(use), new.find_plugin(use)
    if plugin and new_plugin and plugin.digest != new_plugin.digest:
        yield _describe_plugin_change(plugin, new_plugin)
    elif before.code != after.code:
        yield "its code, or a module or library that it imports"


def _describe_plugin_change(old: PluginRecord, new: PluginRecord) -> str:
    return f"the plugin {old}" + (f" (now {new})" if str(old) != str(new) else "")


def iter_shared_changes(old: AnalyzedRun, new: AnalyzedRun) -> Iterator[str]:
    """The inputs of all detectors that differ."""
    yield from _iter_image_changes(old, new)
    before, after = old.record, new.record
    if before.provenance and after.provenance:
        plugins = {plugin.name: plugin for plugin in after.provenance.plugins}
        for plugin in before.provenance.plugins:
            if (current := plugins.get(plugin.name, plugin)).digest != plugin.digest:
                yield _describe_plugin_change(plugin, current)
    settings = (
        {"seed": r.suite.seed, "device": r.device, "precision": r.precision, **r.versions}
        for r in (before, after)
    )
    expected, actual = settings
    for key, value in expected.items():
        if actual.get(key, value) != value:
            yield f"{key} ({value}, now {actual[key]})"


def _iter_image_changes(*runs: AnalyzedRun) -> Iterator[str]:
    old, new = (run.read_image_list() for run in runs)
    if old is None or new is None:
        old, new = (run.matrix.images for run in runs)
    columns = [name for name in IMAGE_COLUMNS[2:] if name in old.column_names]
    removed, added = (
        set(own["path"].filter(pc.invert(pc.is_in(own["sha256"], other["sha256"]))).to_pylist())
        for own, other in ((old, new), (new, old))
    )
    groups = {
        "changed images": removed & added,
        "images that are missing, changed or no longer sampled": removed - added,
        "added images": added - removed,
    }
    indices = pc.index_in(old["sha256"], new["sha256"])
    kept, matches = old.filter(indices.is_valid()), new.take(indices.drop_null())
    for column in columns:
        is_changed = pc.not_equal(kept[column], matches[column])
        groups[f"images with another {column}"] = set(kept["path"].filter(is_changed).to_pylist())
    for title, paths in groups.items():
        if paths:
            yield f"{title} ({len(paths):,}): {format_truncated_list(sorted(paths))}"
