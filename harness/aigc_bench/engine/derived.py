"""Scores the detectors that need no pixels, from file metadata and other detectors' scores."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from aigc_bench.cache.keys import find_undeclared_plugins
from aigc_bench.cache.score_store import SCHEMA, Mask
from aigc_bench.data.columns import hash_text_table, hash_to_uniform, is_equal, set_column
from aigc_bench.data.names import FAKE
from aigc_bench.data.near_duplicates import cluster_related_images
from aigc_bench.data.sampling import rank_within_strata
from aigc_bench.engine.context import RunContext
from aigc_bench.engine.plan import (
    FOLD_COUNT,
    build_learning_mask,
    build_required_mask,
    get_sample_names,
)
from aigc_bench.engine.results import (
    DetectorResult,
    DetectorSkippedError,
    ResolvedDetector,
    describe_unscorable,
)
from aigc_bench.engine.runner import DetectorRunner
from aigc_bench.io.cache_directory import mark_used
from aigc_bench.io.errors import PluginError
from aigc_bench.io.files import write_file_atomically
from aigc_bench.io.hashing import compute_digest, derive_seed
from aigc_bench.plugins.detector import Assessment
from aigc_bench.plugins.fact_detector import FactDetector, Facts
from aigc_bench.runtime.context import Runtime
from aigc_bench.suite.model import Suite

FILE_FACTS = (
    "width",
    "height",
    "bytes",
    "format",
    "jpeg_quality",
    "has_exif",
    "has_colour_profile",
)
Predictions = NDArray[np.float64]
"""Of shape (conditions, images, 2): the score and the probability, each NaN if absent."""


def score_derived(
    resolved: ResolvedDetector,
    results: Mapping[str, DetectorResult],
    suite: Suite,
    images: pa.Table,
    context: RunContext,
) -> DetectorResult:
    detector = resolved.config.detector
    assert isinstance(detector, FactDetector)
    members = [results[name] for name in detector.members()]
    if unfinished := [member for member in members if member.status != "ok"]:
        is_skipped = all(member.status == "skipped" for member in unfinished)
        reason = f"it needs the scores of {', '.join(m.resolved.name for m in unfinished)}."
        return DetectorResult(resolved, "skipped" if is_skipped else "failed", reason)
    training_images = images.filter(build_learning_mask(detector, suite, images).any(axis=0))
    seen = [m.resolved.seen_images for m in members if m.resolved.seen_images is not None]
    seen.append(training_images.select(["sha256", "split", "label", "lineage"]))
    lineages = [name for member in members for name in member.resolved.seen_lineages]
    resolved = replace(
        resolved,
        seen_images=pa.concat_tables(seen, promote_options="default"),
        seen_lineages=[*resolved.seen_lineages, *lineages],
    )
    required, start_time = build_required_mask(resolved, suite, images), time.perf_counter()
    predictions, is_cached = _load_or_predict(resolved, members, required, suite, images, context)
    seconds = (time.perf_counter() - start_time) / max(1, int(required.sum()))
    seconds += sum(member.seconds_per_view or 0 for member in members)
    is_incomplete = (required & ~np.isfinite(predictions[..., 0])).any(axis=0)
    unscorable = {
        image["sha256"]: f"{image['path']} (it returned no score)"
        for image in images.select(["sha256", "path"]).filter(is_incomplete).to_pylist()
    }
    predictions[~required | is_incomplete] = np.nan
    tables, count = [], int((required & ~is_incomplete).sum())
    for values in predictions:
        table = SCHEMA.empty_table().take(pa.nulls(len(images), pa.int64()))
        columns = {"score": values[:, 0], "probability": values[:, 1]}
        for name, column in (columns | {"seconds": np.full(len(images), seconds)}).items():
            table = set_column(table, name, pa.array(column, mask=np.isnan(column)))
        tables.append(table)
    computed, reused = (0, count) if is_cached else (count, 0)
    result = DetectorResult(resolved, "ok", "", tables, computed, reused, unscorable)
    if unscorable:
        reason = describe_unscorable(unscorable)
        return replace(result, status="partial" if count else "failed", reason=reason)
    return result


def _load_or_predict(
    resolved: ResolvedDetector,
    members: Sequence[DetectorResult],
    required: Mask,
    suite: Suite,
    images: pa.Table,
    context: RunContext,
) -> tuple[Predictions, bool]:
    """Only a control with declared inputs is cached. The others are quick to compute again."""
    config = resolved.config
    if members or not config.is_control or find_undeclared_plugins(config.detector):
        return _predict(resolved, members, required, suite, images), False
    images_key = hash_text_table(images.select(["sha256", "label", "split", "group"]))
    conditions = [context.keys.hash_steps(condition.steps) for condition in suite.all_conditions]
    key = compute_digest(resolved.key, images_key, conditions, required.any(axis=1).tolist())
    file = context.keys.cache / "scores" / f"{key}.npz"
    if not context.score_cache.is_fresh(resolved.name):
        with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(file) as cached:
            mark_used(file)
            return cached["predictions"], True
    predictions = _predict(resolved, members, required, suite, images)
    with write_file_atomically(file) as temporary_path, temporary_path.open("wb") as stream:
        np.savez_compressed(stream, predictions=predictions)
    return predictions, False


def _predict(
    resolved: ResolvedDetector,
    members: Sequence[DetectorResult],
    required: Mask,
    suite: Suite,
    images: pa.Table,
) -> Predictions:
    config, runner = resolved.config, DetectorRunner(resolved, Runtime())
    detector: Any = runner.detector
    features = {
        f"score:{member.resolved.name}": np.array([np.asarray(t["score"]) for t in member.scores])
        for member in members
    }
    if detector.learns_from() == "nothing":
        # A path reveals the label, and identifies only a sample that no step has modified.
        is_original = [
            not (config.prepare or c.steps or config.finish) for c in suite.all_conditions
        ]
        features["path"] = np.where(np.array(is_original)[:, None], np.asarray(images["path"]), "")

    def select_facts(mask: Mask) -> Facts:
        metadata = images.select(FILE_FACTS).take(np.nonzero(mask)[1])
        names = [
            get_sample_names(suite, config, condition, images.filter(is_selected))
            for condition, is_selected in zip(suite.all_conditions, mask, strict=True)
        ]
        facts = {name: np.asarray(metadata[name]) for name in FILE_FACTS}
        facts |= {name: values[mask] for name, values in features.items()}
        return facts | {"view": np.concatenate(names)}

    is_fake = np.broadcast_to(is_equal(images, "label", FAKE), required.shape)
    predictions = np.full((*required.shape, 2), np.nan)
    try:
        folds = [(build_learning_mask(detector, suite, images), required)]
        if config.is_control:
            folds = _split_into_folds(images, required, suite.options.seed)
        for train, test in folds:
            outputs = detector.predict(select_facts(train), is_fake[train], select_facts(test))
            if len(outputs) and isinstance(outputs[0], Assessment):
                predictions[test] = np.array([(a.score, a.probability) for a in outputs], float)
            elif (shape := np.shape(outputs)) == (test.sum(),):
                predictions[test, 0] = outputs
            else:
                raise PluginError(f"it must return one number per sample, but returned {shape}.")
    finally:
        runner.close()
    return predictions


def _split_into_folds(images: pa.Table, required: Mask, seed: int) -> list[tuple[Mask, Mask]]:
    """A group and its near duplicates stay in one fold, so that memorising gains nothing."""
    is_tested = required.any(axis=0)
    tested = images.filter(is_tested)
    is_fake = is_equal(tested, "label", FAKE)
    _, first_indices, clusters = np.unique(
        cluster_related_images(tested), return_index=True, return_inverse=True
    )
    # Round-robin within each stratum (real, mixed, generated) gives all folds the same class mix.
    strata = np.rint(2 * np.bincount(clusters, is_fake) / np.bincount(clusters)).astype(np.int64)
    draws = hash_to_uniform(tested["sha256"].take(first_indices), derive_seed(seed, "folds"))
    folds = np.full(len(images), -1)
    folds[is_tested] = (rank_within_strata(strata, draws) % FOLD_COUNT)[clusters]
    if any(len(set(is_fake[folds[is_tested] != fold])) < 2 for fold in range(FOLD_COUNT)):
        raise DetectorSkippedError(
            "all test images of one class are one group, or near duplicates."
        )
    # Conditions do not change a file's metadata, so one is enough to learn from.
    first_condition = required & (np.arange(len(required)) == 0)[:, None]
    return [
        (first_condition & (folds != fold), required & (folds == fold))
        for fold in np.unique(folds[is_tested])
    ]
