"""`train`: from one detector of a suite to a model directory."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aigc_bench.api.model_directory import (
    require_image_detector,
    score_synthetic_images,
    write_model_directory,
)
from aigc_bench.api.recording import describe_fit, describe_origin
from aigc_bench.api.review_budget import ReviewBand, require_valid_budget
from aigc_bench.api.run import RunOptions, create_numbered_directory, split_run_options
from aigc_bench.data.audit import describe_data
from aigc_bench.data.columns import is_equal, set_column
from aigc_bench.data.dataset import Dataset, load_dataset
from aigc_bench.data.names import FAKE, REAL
from aigc_bench.data.near_duplicates import find_independent_images
from aigc_bench.data.sampling import sample_stratified
from aigc_bench.data.seen_images import add_source_files
from aigc_bench.engine.fit import SEEN_COLUMNS
from aigc_bench.engine.plan import build_threshold_mask, get_skip_reason
from aigc_bench.engine.results import DetectorResult, ResolvedDetector
from aigc_bench.engine.run import Engine, log_run_summary, start_engine
from aigc_bench.io.errors import InputError, PluginError, format_truncated_list
from aigc_bench.io.files import require_replaceable
from aigc_bench.io.log import logger
from aigc_bench.plugins.capabilities import Trainable, has_method
from aigc_bench.report.data_record import build_data_notes
from aigc_bench.report.notes import build_small_val_note
from aigc_bench.runs.records.model import ExpectedRates, ModelRecord
from aigc_bench.runtime.hardware import Resources
from aigc_bench.stats.roc import FloatArray
from aigc_bench.suite.load import load_suite
from aigc_bench.suite.model import CLEAN, Condition, Suite
from aigc_bench.suite.saved_model import RECORD_FILE, SavedModel, read_model

MAX_EVALUATION_IMAGES = 600
"""The size of the sample on which the expected TPR and FPR are measured."""


def train(
    suite: str | Path,
    *,
    detector: str | None = None,
    out: str | Path,
    review_budget: float | None = None,
    **options: Unpack[RunOptions],
) -> SavedModel:
    """Fits a detector, sets its threshold and saves both.

    A training-free detector needs only real images. A fit whose validation AUC is at chance level
    is saved too, but never replaces a better one. `review_budget` is the fraction of real images
    that may go to review, in place of the detector's own review band.
    """
    require_valid_budget(review_budget)
    overrides, resources = split_run_options(options)
    overrides["detectors"] = [detector] if detector else []
    # With no test conditions, the engine scores only what the threshold needs.
    loaded = replace(load_suite(suite, with_attacks=False, **overrides), conditions=())
    require_replaceable(out := Path(out), RECORD_FILE, "model directory")
    if not detector and len(loaded.detectors) > 1:
        choices = format_truncated_list(config.name for config in loaded.detectors)
        raise InputError(f"{suite} has several detectors. Choose one with --detector: {choices}.")
    detector = detector or loaded.detectors[0].name
    _require_trainable(loaded)
    with start_engine(loaded, resources) as engine:
        cache = engine.keys.cache
        dataset = engine.find_near_duplicates(_load_training_dataset(loaded, cache, resources))
        detectors, dataset = engine.resolve_detectors(dataset)
        results, images = engine.score(detectors, dataset.images)
        log_run_summary(results)
        if (result := results.detectors[detector]).status != "ok":
            raise PluginError(f"{detector} failed, so no model was saved.")
        if (resolved := result.resolved).seen_images is None:
            seen_images = images.filter(build_threshold_mask(loaded, images).any(axis=0))
            resolved = replace(resolved, seen_images=seen_images.select(SEEN_COLUMNS))
        expected, held_out_scores, generated_scores = _evaluate_on_held_out(
            engine, resolved, images
        )
        band = _fit_review_band(engine, result, images)
        fit = describe_fit(resolved, engine.keys, loaded, dataset.images)
        data = describe_data(loaded, dataset.exclude_unreadable(results.unreadable))
        notes = build_small_val_note(fit.threshold_reals, loaded.options.target_fpr)
        notes += build_data_notes(data)
        record = ModelRecord(
            **dict(describe_origin(engine.context.hardware)),
            **dict(fit),
            seed=loaded.options.seed,
            data=data,
            notes=notes,
            row=resolved.config.describe(),
            files={},
            synthetic_scores=score_synthetic_images(engine, resolved),
            score_spread=pc.stddev(
                pa.concat_tables([*result.scores, *held_out_scores])["score"]
            ).as_py()
            or 0,
            expected=expected,
            decision=None if review_budget is None else band.build_rule(review_budget),
            review_rates=band.list_rates(generated_scores, review_budget),
        )
        if record.guessing_note:
            logger.warning(f"{record.guessing_note}")
            out = _avoid_replacing_better_model(out)
        workers = resources.get("workers")
        seen_images = add_source_files(resolved.seen_images, images, dataset.index, workers)
        write_model_directory(out, resolved, record, seen_images, cache)
    return read_model(out)


def _avoid_replacing_better_model(out: Path) -> Path:
    if not (out / RECORD_FILE).exists() or ModelRecord.read(out / RECORD_FILE).guessing_note:
        return out
    logger.info(f"The earlier model in {out} is kept.")
    return create_numbered_directory(f"{out.resolve().name}-guessing", out.resolve().parent)


def _require_trainable(suite: Suite) -> None:
    config = suite.detectors[-1]
    require_image_detector(config)
    if config.model:
        raise InputError(
            f"{config.name} is already a trained model. Name a detector that has settings."
        )
    if config.needs_fit and not has_method(config.detector, Trainable.save):
        raise InputError(
            f"{config.name} cannot be saved. Give '{config.use}' `save` and `load` methods."
        )


def _load_training_dataset(suite: Suite, cache: Path, resources: Resources) -> Dataset:
    (config,) = suite.detectors
    dataset = load_dataset(suite, cache, resources, for_training=True)
    dataset.leaks.require_no_leak(dataset.source)
    if reason := get_skip_reason(config, dataset):
        raise InputError(f"{config.name} cannot be trained: {reason}")
    if not config.needs_fit and not build_threshold_mask(suite, dataset.images).any():
        # With no validation split, real images set the threshold and generated ones give the TPR.
        splits = np.where(is_equal(dataset.images, "label", REAL), "val", "test")
        unsplit = replace(dataset.assignment, note="")
        dataset = replace(
            dataset, images=set_column(dataset.images, "split", splits), assignment=unsplit
        )
    if not build_threshold_mask(suite, dataset.images).any():
        raise InputError(f"{dataset.source}: a threshold needs real validation images. Add some.")
    return dataset


def _evaluate_on_held_out(
    engine: Engine, resolved: ResolvedDetector, images: pa.Table
) -> tuple[ExpectedRates | None, list[pa.Table], FloatArray]:
    """Applies the threshold to clean test images, or else to generated validation images.

    Also returns all their scores, and those of the generated images.
    """
    is_fake, split = is_equal(images, "label", FAKE), "test"
    is_selected = is_equal(images, "split", split)
    if not (is_selected & is_fake).any():
        split = "val"
        is_selected = is_equal(images, "split", split) & is_fake
    if not is_selected.any():
        return None, [], np.empty(0)
    sample = set_column(
        sample_stratified(images.filter(is_selected), MAX_EVALUATION_IMAGES, 0), "split", "test"
    )
    clean = replace(engine.suite, conditions=(Condition(CLEAN),), threshold_conditions=())
    results, sample = replace(engine, suite=clean).score({resolved.name: resolved}, sample)
    if (result := results.detectors[resolved.name]).status != "ok":
        log_run_summary(results)
        return None, [], np.empty(0)
    assert resolved.threshold
    is_fake, scores = is_equal(sample, "label", FAKE), np.asarray(result.scores[0]["score"])
    is_flagged = scores > resolved.threshold.value
    rates = ExpectedRates(
        split=split,
        fakes=int(is_fake.sum()),
        caught=int((is_fake & is_flagged).sum()),
        reals=int((~is_fake).sum()),
        false_alarms=int((~is_fake & is_flagged).sum()),
    )
    return rates, list(result.scores), scores[is_fake]


def _fit_review_band(engine: Engine, result: DetectorResult, images: pa.Table) -> ReviewBand:
    """Uses the real validation images, under the suite's `threshold_conditions`."""
    resolved, tables = result.resolved, result.scores
    is_selected = build_threshold_mask(engine.suite, images).any(axis=0)
    is_selected[is_selected] = find_independent_images(images.filter(is_selected))
    assert resolved.threshold
    if resolved.threshold.origin == "detector":
        # Only a detector with no threshold has scored the validation images.
        sample = images.filter(is_selected)[:MAX_EVALUATION_IMAGES]
        results, _ = engine.score({resolved.name: replace(resolved, threshold=None)}, sample)
        if results.detectors[resolved.name].status != "ok":
            log_run_summary(results)
            raise PluginError(f"{resolved.name} failed, so no model was saved.")
        tables = results.detectors[resolved.name].scores
    else:
        tables = [table.filter(is_selected) for table in tables]
    return ReviewBand(resolved.threshold.value, np.array([np.asarray(t["score"]) for t in tables]))
