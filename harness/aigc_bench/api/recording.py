"""Turns the engine's results into what a run directory or a model directory stores."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aigc_bench.cache.keys import CacheKeyBuilder
from aigc_bench.cache.score_store import SCHEMA
from aigc_bench.cache.source_digest import get_library_version
from aigc_bench.data.columns import concat_tables, count_values, is_equal, set_column
from aigc_bench.data.domains import infer_domains
from aigc_bench.data.lineages import Lineages
from aigc_bench.data.names import EXTRA, normalise_name
from aigc_bench.data.seen_images import find_seen_images
from aigc_bench.engine.results import DetectorResult, ResolvedDetector, Results
from aigc_bench.io.cache_directory import hash_path
from aigc_bench.io.hashing import compute_digest
from aigc_bench.plugins.capabilities import Described, call_optional
from aigc_bench.plugins.detector import Assessment
from aigc_bench.plugins.model_card import InputRule
from aigc_bench.runs.records.base import StoredRecord
from aigc_bench.runs.records.detector import DetectorRecord, FitRecord, ScoreMeaning
from aigc_bench.runs.records.run import RunRecord
from aigc_bench.runtime.hardware import Hardware
from aigc_bench.suite.model import Suite

PACKAGES = ("aigc-bench", "torch", "timm", "open-clip-torch", "diffusers", "pillow", "numpy")
KEY_COLUMNS = ("split", "path", "sha256", "label", "generator", "lineage")


@dataclass(frozen=True)
class Outcome:
    """A run that has not been saved yet."""

    results: Results
    record: RunRecord
    scores: pa.Table


def describe_origin(hardware: Hardware) -> StoredRecord:
    return StoredRecord(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        versions={"python": platform.python_version()}
        | {p: get_library_version(p) for p in PACKAGES},
        device=hardware.device,
        precision=hardware.precision,
    )


def describe_fit(
    resolved: ResolvedDetector, keys: CacheKeyBuilder, suite: Suite, images: pa.Table
) -> FitRecord:
    threshold, lineages = resolved.threshold, Lineages(suite.lineages)
    pairs = count_values(images, "generator", "lineage")
    fitted = resolved.seen_images
    seen = set() if fitted is None else set(fitted["lineage"].unique().to_pylist())
    for name in resolved.seen_lineages:
        seen |= lineages.match_training_name(name, pairs) or {name}
    return FitRecord(
        threshold=threshold.value if threshold else None,
        target_fpr=threshold.fpr if threshold else None,
        threshold_reals=threshold.real_count if threshold else 0,
        threshold_from=threshold.origin if threshold else None,
        seen_lineages=sorted(seen - {""}),
        weights=dict(resolved.weights),
        setting_files=keys.hash_setting_files(resolved.config.detector) if resolved.key else {},
        val_check=resolved.val_check,
    )


def describe_detector(
    result: DetectorResult, suite: Suite, images: pa.Table, keys: CacheKeyBuilder
) -> DetectorRecord:
    resolved, config = result.resolved, result.resolved.config
    detector, is_test = config.detector, is_equal(images, "split", "test")
    test = images.filter(is_test)
    own_names = set(map(normalise_name, call_optional(detector, Described.own_generators)))
    rule, small_counts = config.input_rule, {}
    if config.windows > 1:
        rule = rule or InputRule(description="the whole image")
        prefix = f"{config.windows} windows, whose scores are averaged; in each, "
        rule = rule.model_copy(update={"description": prefix + rule.description})
    if rule and rule.smallest_side and result.scores:
        is_small = pc.less(result.scores[0]["short_side"], rule.smallest_side).fill_null(False)
        small_counts = count_values(images.filter(is_test & np.asarray(is_small)), "label")
    warnings = list(result.warnings)
    if config.model and result.status == "ok" and not resolved.has_perceptual_hashes:
        warnings.append(
            f"{config.name} was saved by an older release, so only exact copies of its training "
            "images can be found in test. Train it again to find near duplicates too."
        )
    is_unseen = Described.is_unseen_severity
    meaning = getattr(detector, "score_means", Described.score_means)
    return DetectorRecord(
        **dict(describe_fit(resolved, keys, suite, images)),
        name=config.name,
        status=result.status,
        reason=result.reason,
        window=config.window,
        key=resolved.key and compute_digest(resolved.key, [n.split()[0] for n in result.devices]),
        code=keys.hash_code(type(detector)),
        seen_test_images=_count_seen_images(resolved, test),
        own_generators=[
            n for n in test["generator"].unique().to_pylist() if normalise_name(n) in own_names
        ],
        score_means=ScoreMeaning(**meaning._asdict()),
        is_control=config.is_control,
        is_saved_model=config.model is not None,
        model_digest=hash_path(config.model.folder, keys.cache) if config.model else "",
        unscorable=list(result.unscorable.values()),
        unevaluated_attacks=dict(result.unevaluated_attacks),
        unseen_severities=[
            condition.name
            for condition in suite.conditions
            if any(
                call_optional(detector, is_unseen, step.use, step.degradation.dump_settings())
                for step in condition.steps
            )
        ],
        views_computed=result.views_computed,
        views_reused=result.views_reused,
        seconds_per_view=result.seconds_per_view,
        cost=result.cost,
        devices=list(result.devices),
        batch_sizes=list(result.batch_sizes),
        warnings=warnings,
        card=call_optional(detector, Described.model_card),
        input=rule,
        small_test_images={label: count for (label,), count in small_counts.items()},
        skips_window=config.skips_window,
    )


def _count_seen_images(resolved: ResolvedDetector, test: pa.Table) -> int:
    """How many test images are training images, or near duplicates of them in any orientation."""
    if (seen := resolved.seen_images) is None:
        return 0
    return int(find_seen_images(test, seen).sum())


def build_score_table(
    results: Mapping[str, DetectorResult], suite: Suite, images: pa.Table
) -> pa.Table:
    """The contents of `scores.parquet`."""
    columns = [*KEY_COLUMNS, "group", "paired", "format", "width", "height"]
    metadata = images.select([*columns, *(EXTRA + name for name in suite.options.slices)])
    short_side = pc.min_element_wise(images["width"], images["height"])
    metadata = set_column(metadata, "short_side", short_side)
    if "domains" in suite.options.show:
        metadata = set_column(metadata, "domain", infer_domains(images))
    # Most cells have the same images, and so can share their columns' memory.
    subsets: dict[bytes, pa.Table] = {}
    cells = [_build_cell("", "", metadata[:0], SCHEMA.empty_table())]
    for name, result in results.items():
        names = (condition.name for condition in suite.all_conditions)
        tables = dict(zip(names, result.scores, strict=False)) | dict(result.attack_scores)
        for condition, scores in tables.items():
            is_scored = np.asarray(scores["score"].is_valid())
            if (key := is_scored.tobytes()) not in subsets:
                subsets[key] = metadata.filter(is_scored)
            cells.append(_build_cell(name, condition, subsets[key], scores.filter(is_scored)))
    if suite.attacks:
        cells[0] = set_column(cells[0], "mse", pa.array([], pa.float64()))
    return concat_tables(cells)


def _build_cell(detector: str, condition: str, metadata: pa.Table, scores: pa.Table) -> pa.Table:
    table = set_column(set_column(metadata, "detector", detector), "condition", condition)
    for name in Assessment._fields:
        table = set_column(table, name, scores[name])
    if "mse" in scores.column_names:
        table = set_column(table, "mse", scores["mse"])
    leading = ["detector", "condition", *KEY_COLUMNS, *Assessment._fields]
    return table.select(leading + [name for name in table.column_names if name not in leading])
