"""Fits a detector, or reuses a cached fit whose key covers every input."""

import shutil
import uuid
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import pyarrow as pa

from aigc_bench.cache.fit_store import FitMetadata, read_fit, write_fit_files
from aigc_bench.cache.keys import find_undeclared_in_pipeline, has_declared_inputs
from aigc_bench.cache.validation import is_reproduced
from aigc_bench.data.columns import count_values
from aigc_bench.data.dataset import Dataset
from aigc_bench.data.groups import get_group_anchors, get_source_photos
from aigc_bench.data.image_ref import open_row_group_copies
from aigc_bench.data.names import REAL
from aigc_bench.engine.context import RunContext
from aigc_bench.engine.reproducibility import SAMPLES_PER_DETECTOR
from aigc_bench.engine.results import DetectorFailedError, ResolvedDetector, Threshold
from aigc_bench.engine.training_data import build_training_data
from aigc_bench.engine.validation_check import check_above_chance
from aigc_bench.io.cache_directory import acquire_lock
from aigc_bench.io.hashing import compute_digest
from aigc_bench.io.log import logger
from aigc_bench.plugins.capabilities import Trainable, call_optional, has_method
from aigc_bench.plugins.detector import Detector
from aigc_bench.plugins.windows import Windowed
from aigc_bench.runtime.device import disable_tf32
from aigc_bench.runtime.hardware import is_main_process
from aigc_bench.suite.model import Suite

SEEN_COLUMNS = ["sha256", "split", "label", "lineage", "phash"]


def fit_or_load_detector(
    resolved: ResolvedDetector, suite: Suite, dataset: Dataset, context: RunContext
) -> ResolvedDetector:
    """`dataset` holds only the images that a fit may see."""
    fit, score_cache = _Fit(resolved, suite, dataset, context), context.score_cache
    directory = context.keys.cache / "fits" / fit.key
    # Of several shards or runs, one trains. A launcher's other processes follow their main one.
    lock = acquire_lock(directory.with_suffix(".lock"), f"the fit of {resolved.name}")
    with lock if is_main_process() else nullcontext():
        is_fresh = score_cache.is_fresh(resolved.name) and not score_cache.is_shard
        if is_fresh:
            shutil.rmtree(fit.checkpoint_directory, ignore_errors=True)
        # Only shards store a fit with unkeyed inputs under its key, since they must share it.
        is_shared = fit.is_declared or score_cache.is_shard
        if not is_shared and context.gathers_shards:
            context.gathered_fits.append(directory)
        if (
            not is_fresh
            and (is_shared or context.gathers_shards)
            and (cached := fit.load(directory))
        ):
            return cached
        if not is_shared:
            directory = directory.with_name(compute_digest(fit.key, score_cache.run_id))
            context.temporary_fits.append(directory)
        return fit.train(directory)


class _Fit:
    def __init__(
        self, resolved: ResolvedDetector, suite: Suite, dataset: Dataset, context: RunContext
    ) -> None:
        self.resolved, self.suite, self.context = resolved, suite, context
        self.images: pa.Table = dataset.images
        classes = {n: suite.registry.degradations[n] for n in resolved.config.training_degradations}
        self.degradation_code = {n: context.keys.hash_code(cls) for n, cls in classes.items()}
        self.is_declared = not find_undeclared_in_pipeline(resolved.config) and all(
            map(has_declared_inputs, classes.values())
        )
        groups = get_source_photos(self.images), get_group_anchors(self.images).tolist()
        inputs = (
            self.degradation_code,
            suite.options.target_fpr,
            dataset.compute_fingerprint(),
            groups,
        )
        self.key = compute_digest(resolved.key, inputs)
        self.checkpoint_directory = context.keys.cache / "checkpoints" / self.key

    def load(self, directory: Path) -> ResolvedDetector | None:
        if (metadata := read_fit(directory, self.context.keys.cache)) is None:
            return None
        cached, name = self._attach(metadata, directory), self.resolved.name
        if metadata.reference is None:
            return cached
        # A fit that no longer loads, as after a change of shapes, is stale too.
        with suppress(DetectorFailedError):
            actual = self.context.score_clean(cached, self.images[:SAMPLES_PER_DETECTOR])
            if is_reproduced(metadata.reference, actual):
                logger.info(f"Using the fit of '{name}' that a shard stored. `--fresh` refits it.")
                return cached
        logger.info(f"Cache validation failed for the shards' fit of '{name}'. Fitting it again.")
        return None

    def train(self, directory: Path) -> ResolvedDetector:
        context, local = self.context, self.context.local_executor
        detector = self._run_training()
        if not is_main_process():
            return self.resolved
        counts = count_values(self.images, "split", "label")
        train_count, val_count = (counts.get((split, REAL), 0) for split in ("train", "val"))
        metadata = FitMetadata(
            # Another fit may come out differently, so an unsaved one never shares its scores.
            digest=uuid.uuid4().hex,
            threshold=call_optional(detector, Trainable.flag_threshold),
            threshold_real_count=call_optional(
                detector, Trainable.flag_threshold_reals, train_count, val_count
            ),
        )
        if self.resolved.config.windows > 1 and not has_method(detector, Windowed.assess_windows):
            # Its own threshold is for one window, so the harness sets one for their mean.
            metadata = metadata.model_copy(update={"threshold": None})
        if not has_method(detector, Trainable.save):
            local.detach(self.resolved)
            return self._validate(replace(self._attach(metadata, None), fitted_instance=detector))
        digest = write_fit_files(directory, context.keys.cache, cast(Trainable, detector).save)
        shutil.rmtree(self.checkpoint_directory, ignore_errors=True)
        # Scoring from the saved files makes a first run, a rerun and `detect` agree.
        del detector
        local.release()
        metadata = metadata.model_copy(update={"digest": digest})
        fitted, reference = self._validate(self._attach(metadata, directory)), None
        if context.score_cache.is_shard and not self.is_declared:
            reference = context.score_clean(fitted, self.images[:SAMPLES_PER_DETECTOR])
        changes = {"val_check": fitted.val_check, "reference": reference}
        metadata.model_copy(update=changes).save(directory)
        return fitted

    def _run_training(self) -> Detector:
        context, config = self.context, self.resolved.config
        features = self.checkpoint_directory / "features"
        if self.is_declared and not context.score_cache.is_fresh(config.name):
            inputs = context.keys.hash_context(config, context.hardware.precision)
            features = (
                context.keys.cache / "features" / compute_digest(inputs, self.degradation_code)
            )
        context.local_executor.release()
        detector = context.local_executor.load(self.resolved).detector
        workers = context.local_executor.hardware.workers
        with open_row_group_copies(self.images, context.keys.cache) as copies, disable_tf32():
            data = build_training_data(
                self.resolved,
                self.suite,
                self.images,
                copies,
                workers,
                self.checkpoint_directory,
                features,
            )
            call_optional(detector, Trainable.fit, data)
        return detector

    def _attach(self, metadata: FitMetadata, directory: Path | None) -> ResolvedDetector:
        threshold, fpr = None, self.suite.options.target_fpr
        if metadata.threshold is not None:
            threshold = Threshold(
                metadata.threshold, fpr, metadata.threshold_real_count, "detector"
            )
        return replace(
            self.resolved,
            key=compute_digest(self.key, metadata.digest),
            saved_fit=directory,
            threshold=threshold,
            seen_images=self.images.select(SEEN_COLUMNS),
            val_check=metadata.val_check,
        )

    def _validate(self, fitted: ResolvedDetector) -> ResolvedDetector:
        score = partial(self.context.score_clean, fitted, is_batched=True)
        return replace(fitted, val_check=check_above_chance(self.images, score))
