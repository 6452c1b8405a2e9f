"""Locates a detector's weights and computes its cache key, also for a saved model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from aigc_bench.cache.keys import CacheKeyBuilder, find_setting_files, find_undeclared_in_pipeline
from aigc_bench.cache.score_store import list_score_sets
from aigc_bench.cache.validation import is_reproduced
from aigc_bench.data.synthetic import write_synthetic_images
from aigc_bench.engine.context import RunContext
from aigc_bench.engine.results import DetectorFailedError, ResolvedDetector, Threshold
from aigc_bench.io.cache_directory import hash_path
from aigc_bench.io.errors import InputError, format_truncated_list
from aigc_bench.io.hashing import compute_digest
from aigc_bench.plugins.capabilities import Described, Trainable, call_optional
from aigc_bench.runs.records.model import ReferenceScores
from aigc_bench.suite.model import DetectorConfig
from aigc_bench.suite.saved_model import SavedModel


def resolve_detector(
    config: DetectorConfig, keys: CacheKeyBuilder, precision: str
) -> ResolvedDetector:
    """Downloads weights if necessary, and loads no model."""
    files = config.detector.weights()
    weights = keys.hash_files(files)
    resolved = ResolvedDetector(
        config,
        keys.hash_detector(config, weights, precision),
        weights,
        _get_file_sizes([*files.values(), *find_setting_files(config.detector).values()]),
        seen_lineages=list(call_optional(config.detector, Described.seen_lineages)),
    )
    return _attach_saved_model(resolved, config.model, keys) if config.model else resolved


def _get_file_sizes(paths: Sequence[Path]) -> dict[str, int]:
    files = (file for path in map(Path, paths) for file in (path, *path.rglob("*")))
    return {str(file.resolve()): file.stat().st_size for file in files if file.is_file()}


def _attach_saved_model(
    resolved: ResolvedDetector, model: SavedModel, keys: CacheKeyBuilder
) -> ResolvedDetector:
    record = model.record
    changed = [
        name
        for name, sha256 in record.files.items()
        if not (file := model.folder / name).is_file() or hash_path(file, keys.cache) != sha256
    ]
    changed += [
        n for n, sha256 in resolved.weights.items() if sha256 not in record.weights.values()
    ]
    if changed:
        raise InputError(
            f"{model.folder}: missing, or changed since training: "
            f"{format_truncated_list(changed)}. Restore the originals, or train again."
        )
    needs_fit = call_optional(resolved.config.detector, Trainable.needs_fit)
    generators = record.data.list_training_generators(record.seen_lineages)
    return replace(
        resolved,
        key=compute_digest(resolved.key, record.files),
        file_sizes={**resolved.file_sizes, **_get_file_sizes([model.folder])},
        saved_fit=model.folder if needs_fit else None,
        threshold=Threshold(
            record.threshold, record.target_fpr, record.threshold_reals, record.threshold_from
        ),
        seen_images=model.read_seen_images(),
        seen_lineages=[*resolved.seen_lineages, *record.seen_lineages, *generators],
        val_check=record.val_check,
    )


def require_unchanged_model(
    resolved: ResolvedDetector, model: SavedModel, context: RunContext
) -> None:
    """A threshold applies only to the scoring function that it was set on."""
    if model.record.synthetic_scores is None:
        return
    # A shard has passed this check under the same key, and gathering must not need the model.
    is_checked = any(s.is_from_shard for s in list_score_sets(context.keys.cache, resolved.key))
    if is_checked and context.gathers_shards and not find_undeclared_in_pipeline(resolved.config):
        return
    actual = context.score_clean(resolved, write_synthetic_images(context.keys.cache))
    require_reproduced_scores(resolved, model, actual)


def require_reproduced_scores(
    resolved: ResolvedDetector, model: SavedModel, actual: ReferenceScores
) -> None:
    """`actual` are the unbatched scores of the synthetic images."""
    if (expected := model.record.synthetic_scores) is None:
        return
    is_complete = expected.scores.keys() <= actual.scores.keys()
    if not (is_complete and is_reproduced(expected, actual, model.record.score_spread)):
        is_same_precision = expected.precision == actual.precision
        hint = "" if is_same_precision else f"pass --precision {expected.precision}, "
        raise DetectorFailedError(
            f"the current code gives other scores than when {model.folder} was trained, so its "
            f"threshold no longer applies. Restore the code and files of '{resolved.config.use}', "
            f"{hint}or train again."
        )
