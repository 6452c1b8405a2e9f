"""`run`: from a suite to a run directory, or with `--shard` to one part of its cached scores."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack, cast

from aigc_bench.api.clean_first import print_clean_ranking, select_clean_pass
from aigc_bench.api.early_stop import score_until_margin
from aigc_bench.api.provenance import describe_provenance
from aigc_bench.api.recording import Outcome, build_score_table, describe_detector, describe_origin
from aigc_bench.api.run_result import Run, write_run
from aigc_bench.data.audit import describe_data
from aigc_bench.data.dataset import Dataset, load_dataset, require_rankable
from aigc_bench.data.published_metrics import read_published_metrics
from aigc_bench.engine.run import log_run_summary, start_engine
from aigc_bench.io.cache_directory import use_cache_directory
from aigc_bench.io.errors import InputError
from aigc_bench.io.log import logger, redirect_stdout_to_stderr
from aigc_bench.runs.directory import RECORD_FILE, require_run_directory
from aigc_bench.runs.records.run import RunRecord, Seconds, SuiteRecord
from aigc_bench.runtime.hardware import Resources
from aigc_bench.suite.load import SuiteOverrides, load_suite
from aigc_bench.suite.model import Suite


class RunOptions(SuiteOverrides, Resources, total=False):
    """The keyword options of the functions that score a suite."""

    margin: float | None


def split_run_options(options: RunOptions) -> tuple[SuiteOverrides, Resources]:
    overrides: dict[str, Any] = dict(options)
    resources = {key: overrides.pop(key) for key in Resources.__annotations__ if key in overrides}
    if (margin := overrides.pop("margin", None)) is not None:
        overrides["settings"] = {**overrides.get("settings", {}), "margin": margin}
    return cast(SuiteOverrides, overrides), cast(Resources, resources)


def run(
    suite: str | Path,
    *,
    out: str | Path | None = None,
    executor: str = "local",
    **options: Unpack[RunOptions],
) -> Run:
    """Scores a suite and writes its run directory. Detectors that failed are in `Run.failed`."""
    overrides, resources = split_run_options(options)
    return run_suite(load_suite(suite, **overrides), out, executor, resources)


def run_suite(suite: Suite, out: str | Path | None, executor: str, resources: Resources) -> Run:
    start_time = time.monotonic()
    require_run_directory(Path(out) if out else _get_next_directory(suite.options.name))
    published, provenance = read_published_metrics(suite), describe_provenance(suite)
    with use_cache_directory(resources.get("cache")) as cache:
        dataset = _load_rankable_dataset(suite, cache, resources)
        data_time = time.monotonic()
        with start_engine(suite, resources, executor, gathers_shards=True) as engine:
            detectors, dataset = engine.resolve_detectors(dataset)
            fit_time = time.monotonic()

            def score(subset: Dataset, suite: Suite = suite) -> Outcome:
                selected = {config.name: detectors[config.name] for config in suite.detectors}
                results, images = replace(engine, suite=suite).score(selected, subset.images)
                seconds = Seconds(
                    data=data_time - start_time,
                    fitting=fit_time - data_time,
                    scoring=time.monotonic() - fit_time,
                )
                record = RunRecord(
                    **dict(describe_origin(engine.context.hardware)),
                    executor=executor,
                    seconds=seconds,
                    suite=SuiteRecord.model_validate(suite.describe()),
                    rows=[
                        describe_detector(result, suite, images, engine.keys)
                        for result in results.detectors.values()
                    ],
                    published=published,
                    provenance=provenance,
                    data=describe_data(suite, subset.exclude_unreadable(results.unreadable)),
                )
                return Outcome(results, record, build_score_table(results.detectors, suite, images))

            if suite.options.margin:
                outcome = score_until_margin(
                    lambda subset: score(engine.find_near_duplicates(subset)), suite, dataset
                )
            else:
                if dataset.near_duplicates is None:
                    dataset = engine.find_near_duplicates(dataset)
                if clean := select_clean_pass(engine, detectors, dataset.images):
                    print_clean_ranking(score(dataset, clean))
                outcome = score(dataset)
    log_run_summary(outcome.results)
    result = write_run(_choose_directory(outcome.record, out), outcome.record, outcome.scores)
    result.write_image_list(dataset.images)
    return result


def _load_rankable_dataset(suite: Suite, cache: Path, resources: Resources) -> Dataset:
    with redirect_stdout_to_stderr():
        dataset = load_dataset(suite, cache, resources)
    require_rankable(dataset)
    return dataset


def _choose_directory(record: RunRecord, out: str | Path | None) -> Path:
    if not out:
        return create_numbered_directory(record.suite.name)
    has_ranking = any(d.status == "ok" and not d.is_control for d in record.rows)
    is_complete = all(detector.status == "ok" for detector in record.rows)
    if has_ranking or is_complete or not Path(out, RECORD_FILE).exists():
        return Path(out)
    resolved = Path(out).resolve()
    sibling = create_numbered_directory(f"{resolved.name}-failed", resolved.parent)
    logger.warning(f"No detector finished, so the run in {out} is kept. Writing to {sibling}.")
    return sibling


@dataclass(frozen=True)
class Shard:
    cache: Path
    precision: str
    """The gathering run finds the scores only under the same precision."""
    computed: dict[str, int]
    """The number of new scores, by detector."""
    failed: dict[str, str]


def score_shard(
    suite: str | Path, shard: str, *, executor: str = "local", **options: Unpack[RunOptions]
) -> Shard:
    """Scores part `I/N` of the images into the cache. I counts from 0 or from 1: N is also 0."""
    match = re.fullmatch(r"(\d{1,9})/([1-9]\d{0,8})", shard.replace(" ", ""))
    if not match or (index := int(match[1])) > (count := int(match[2])):
        raise InputError(f"--shard {shard}: write I/N with I from 1 to N (or from 0), such as 3/8.")
    overrides, resources = split_run_options(options)
    loaded = load_suite(suite, **overrides)
    if loaded.options.margin:
        raise InputError("--shard cannot be combined with a margin: no shard knows when to stop.")
    with use_cache_directory(resources.get("cache")) as cache:
        dataset = _load_rankable_dataset(loaded, cache, resources)
        with start_engine(loaded, resources, executor, is_shard=True) as engine:
            detectors, dataset = engine.resolve_detectors(dataset)
            results, _ = engine.score(detectors, dataset.images, (index % count, count))
    log_run_summary(results)
    items = results.detectors.items()
    return Shard(
        cache,
        engine.context.hardware.precision,
        dict.fromkeys(detectors, 0) | {name: result.views_computed for name, result in items},
        {name: result.reason for name, result in items if result.status in ("failed", "partial")},
    )


def create_numbered_directory(name: str, parent: Path = Path("runs")) -> Path:
    """`mkdir` is atomic, so concurrent runs never share one."""
    parent.mkdir(exist_ok=True)
    while True:
        with suppress(FileExistsError):
            (directory := _get_next_directory(name, parent)).mkdir()
            return directory


def _get_next_directory(name: str, parent: Path = Path("runs")) -> Path:
    stem = re.sub(r"[^\w-]+", "-", name).strip("-")[:100] or "run"
    suffixes = (path.name.rpartition("-")[2] for path in parent.glob(f"{stem}-*"))
    number = max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0) + 1
    return parent / f"{stem}-{number:03}"
