"""`calibrate`: a copy of a model with a threshold set on the user's own real images."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np
import pyarrow as pa

from aigc_bench.api.calibration_data import list_seen_images, load_calibration_dataset
from aigc_bench.api.loaded_model import PUBLISHED_THRESHOLD, LoadedModel, load_serving_suite
from aigc_bench.api.model_directory import (
    require_image_detector,
    score_synthetic_images,
    write_model_directory,
)
from aigc_bench.api.recording import describe_fit, describe_origin
from aigc_bench.api.review_budget import ReviewBand, require_valid_budget
from aigc_bench.api.tile_scoring import calibrate_tiles
from aigc_bench.api.tiles import get_tile_side
from aigc_bench.data.audit import describe_data
from aigc_bench.data.columns import is_equal
from aigc_bench.data.dataset import Dataset
from aigc_bench.data.names import REAL
from aigc_bench.engine.decisions import apply_threshold, get_decision_rule, read_assessments
from aigc_bench.engine.results import DetectorResult, ResolvedDetector, Threshold
from aigc_bench.engine.run import Engine, log_run_summary, start_engine
from aigc_bench.io.errors import InputError, PluginError
from aigc_bench.io.files import require_replaceable
from aigc_bench.plugins.capabilities import Described, call_optional
from aigc_bench.report.calibration import describe_exclusions
from aigc_bench.runs.records.model import (
    CalibrationRecord,
    DecisionRule,
    ExpectedRates,
    ModelRecord,
)
from aigc_bench.runs.records.tiles import TileCalibration
from aigc_bench.runtime.hardware import Resources
from aigc_bench.stats import calibration
from aigc_bench.stats.roc import FloatArray
from aigc_bench.suite.load import DataOverrides, load_conditions_suite, load_data_suite
from aigc_bench.suite.model import CLEAN, Condition, DetectorConfig, Suite
from aigc_bench.suite.saved_model import RECORD_FILE, SavedModel, read_model
from aigc_bench.suite.shipped import SAMPLER

MIN_GENERATED_TO_REFIT = 10
DEFAULT_REVIEW_BUDGET = 0.05
TARGET_MISS_RATE = 0.01
"""The review band ends where at most this fraction of generated images would be cleared."""


class CalibrationOptions(DataOverrides, Resources, total=False):
    """How to read the data, and how the work is done."""


@dataclass(frozen=True)
class _Targets:
    fpr: float
    confidence: float | None
    review_budget: float | None

    def __post_init__(self) -> None:
        require_valid_budget(self.review_budget)
        for option, value in (("--target-fpr", self.fpr), ("--confidence", self.confidence)):
            if value is not None and not 0 < value < 1:
                raise InputError(f"{option} must be a fraction in (0, 1), got {value}.")


def calibrate(
    model: str | Path,
    *,
    data: str | Path,
    out: str | Path,
    target_fpr: float | None = None,
    confidence: float | None = None,
    conditions: Sequence[str] = (),
    suite: str | Path = "robustness",
    review_budget: float | None = None,
    tiles: bool = False,
    settings: Mapping[str, Any] | None = None,
    **options: Unpack[CalibrationOptions],
) -> SavedModel:
    """Saves a copy of a model directory, or a named detector, with a threshold set on `data`.

    The expected FPR is at most `target_fpr` (default: the model's, or 0.01). With `confidence`, the
    FPR itself is, with that probability. `conditions` names conditions of `suite`, under each of
    which that holds too. `review_budget` is the fraction of real images that may go to review.
    `tiles` also sets the thresholds of `detect --tiles`, as it must for a model that has them.
    """
    resources = cast(
        Resources, {k: v for k, v in options.items() if k in Resources.__annotations__}
    )
    overrides = cast(DataOverrides, {k: v for k, v in options.items() if k not in resources})
    base, out = load_serving_suite(model, settings or {}, options.get("plugins", ())), Path(out)
    config = base.detectors[-1]
    if target_fpr is None:
        target_fpr = config.model.record.target_fpr if config.model else base.options.target_fpr
    targets = _Targets(target_fpr, confidence, review_budget)
    _require_calibratable(config, out)
    if tiles := tiles or bool(config.model and config.model.record.tiles):
        get_tile_side(config)  # Refuses a detector that cannot be tiled, before any scoring.
    loaded = _build_suite(base, data, suite, conditions, overrides)
    with start_engine(loaded, resources) as engine:
        dataset = load_calibration_dataset(loaded, engine.keys.cache, resources)
        _require_enough_images(dataset, targets)
        resolved, scores = _score_images(engine, config, dataset.images)
        record = _build_record(engine, resolved, dataset, scores, targets)
        if tiles:
            engine.context.local_executor.release()
            tile_calibration = _calibrate_tiles(loaded, resources, dataset.images, targets)
            record = record.model_copy(update={"tiles": tile_calibration})
        seen_images = list_seen_images(config.model, dataset.images)
        write_model_directory(out, resolved, record, seen_images, engine.keys.cache)
    return read_model(out)


def _require_calibratable(config: DetectorConfig, out: Path) -> None:
    require_image_detector(config)
    if config.needs_fit:
        raise InputError(f"{config.name} must be trained first. Run `train`, then calibrate that.")
    if config.model:
        source, target = config.model.folder.resolve(), out.resolve()
        if target.is_relative_to(source) or source.is_relative_to(target):
            raise InputError(
                f"--out {out} overlaps the source model {source}, which `calibrate` never changes. "
                "Choose another --out."
            )
    require_replaceable(out, RECORD_FILE, "model directory")


def _build_suite(
    base: Suite, data: str | Path, suite: str | Path, names: Sequence[str], overrides: DataOverrides
) -> Suite:
    """The detector and seed of `base`, on `data`, under `clean` and then the named conditions."""
    conditions, plugins = [Condition(CLEAN)], overrides.get("plugins", ())
    if names := [name for name in ([names] if isinstance(names, str) else names) if name != CLEAN]:
        named = load_conditions_suite(suite, data=SAMPLER, conditions=names, plugins=plugins)
        for attack in named.attacks:
            raise InputError(f"--condition {attack.name} is an attack. Name a degradation.")
        conditions += named.conditions
    loaded = load_data_suite(data, [], **overrides)
    return replace(
        loaded,
        options=loaded.options.model_copy(update={"seed": base.options.seed}),
        detectors=base.detectors,
        conditions=tuple(conditions),
        threshold_conditions=(),
        attacks=(),
    )


def _require_enough_images(dataset: Dataset, targets: _Targets) -> None:
    count = int(is_equal(dataset.images, "label", REAL).sum())
    if count < (required := calibration.count_required_images(targets.fpr, targets.confidence)):
        confidence = f" with --confidence {targets.confidence:g}" if targets.confidence else ""
        sentences = [
            f"{dataset.source}: --target-fpr {targets.fpr:g}{confidence} needs {required:,} "
            f"independent real images, got {count:,}.",
            *describe_exclusions(dataset.excluded),
            "Add images, or raise --target-fpr.",
        ]
        raise InputError(" ".join(sentences))


def _score_images(
    engine: Engine, config: DetectorConfig, images: pa.Table
) -> tuple[ResolvedDetector, Sequence[pa.Table]]:
    """Returns the detector's own assessments under each condition."""
    if isinstance(resolved := engine.resolve_detector(config), DetectorResult):
        raise PluginError(f"{config.name} cannot be calibrated: {resolved.reason}")
    # Without a threshold, the engine does not apply the rule of an earlier calibration.
    results, _ = engine.score({config.name: replace(resolved, threshold=None)}, images)
    log_run_summary(results)
    if results.unreadable:
        raise InputError("some images changed while they were scored. Run `calibrate` again.")
    if (result := results.detectors[config.name]).status != "ok":
        raise PluginError(f"{config.name} failed, so no model was saved.")
    return resolved, result.scores


def _calibrate_tiles(
    suite: Suite, resources: Resources, images: pa.Table, targets: _Targets
) -> TileCalibration:
    real_images = images.filter(is_equal(images, "label", REAL))
    with closing(LoadedModel(suite, resources, needs_threshold=False)) as model:
        return calibrate_tiles(
            model, real_images, suite.conditions, targets.fpr, targets.confidence
        )


def _build_record(
    engine: Engine,
    resolved: ResolvedDetector,
    dataset: Dataset,
    tables: Sequence[pa.Table],
    targets: _Targets,
) -> ModelRecord:
    config, is_real = resolved.config, is_equal(dataset.images, "label", REAL)
    scores = np.array([np.asarray(table["score"]) for table in tables])
    real, generated = scores[:, is_real], scores[:, ~is_real]
    value = calibration.compute_calibrated_threshold(real, targets.fpr, targets.confidence)
    threshold = Threshold(value, targets.fpr, real.shape[1], "val reals")
    band = ReviewBand(value, real, calibration.compute_miss_bound(generated, TARGET_MISS_RATE))
    rule = _fit_decision_rule(config, band, generated, targets.review_budget)
    assessments = read_assessments(tables[0].filter(is_real))
    verdicts = [apply_threshold(assessment, threshold, rule).verdict for assessment in assessments]
    previous = _get_previous_threshold(resolved)
    fields = _describe_source(engine, resolved, dataset) | dict(
        describe_origin(engine.context.hardware),
        threshold=value,
        target_fpr=targets.fpr,
        threshold_reals=threshold.real_count,
        threshold_from=threshold.origin,
        notes=[],
        synthetic_scores=score_synthetic_images(engine, resolved),
        score_spread=float(scores.std()),
        expected=ExpectedRates(
            split="calibration",
            fakes=generated.shape[1],
            caught=int(np.sum(generated[0] > value)),
            reals=0,
            false_alarms=0,
        ),
        decision=rule,
        review_rates=band.list_rates(generated[0], rule.review_budget),
        calibration=CalibrationRecord(
            source=str(config.model.folder) if config.model else config.name,
            data=dataset.source,
            fingerprint=dataset.compute_fingerprint(),
            conditions=[condition.describe() for condition in engine.suite.conditions],
            confidence=targets.confidence,
            left_out=list(dataset.excluded),
            review_rate=verdicts.count("review") / len(verdicts),
            previous_threshold=previous and previous.value,
            previous_fpr=previous and float(np.mean(real[0] > previous.value)),
        ),
    )
    return ModelRecord.model_validate(fields)


def _describe_source(
    engine: Engine, resolved: ResolvedDetector, dataset: Dataset
) -> dict[str, Any]:
    """The fields of `ModelRecord` that identify the detector and its training."""
    if model := resolved.config.model:
        return dict(model.record)
    fit = describe_fit(resolved, engine.keys, engine.suite, dataset.images)
    data = describe_data(engine.suite, dataset)
    return dict(fit, seed=engine.keys.seed, row=resolved.config.describe(), files={}, data=data)


def _fit_decision_rule(
    config: DetectorConfig, band: ReviewBand, generated_scores: FloatArray, budget: float | None
) -> DecisionRule:
    """What the data or the caller does not give is kept from the source model."""
    previous = get_decision_rule(config) or DecisionRule()
    budget, logistic = previous.review_budget if budget is None else budget, previous.logistic
    if generated_scores.shape[1] >= MIN_GENERATED_TO_REFIT:
        budget = DEFAULT_REVIEW_BUDGET if budget is None else budget
        logistic = calibration.fit_logistic(band.real_scores, generated_scores)
    rule = DecisionRule() if budget is None else band.build_rule(budget)
    return rule.model_copy(update={"logistic": logistic})


def _get_previous_threshold(resolved: ResolvedDetector) -> Threshold | None:
    is_published = call_optional(resolved.config.detector, Described.model_card)
    return resolved.threshold or (PUBLISHED_THRESHOLD if is_published else None)
