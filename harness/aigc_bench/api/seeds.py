"""`run --seeds`: one run per seed, with each metric's mean and standard deviation."""

from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

from aigc_bench.analysis.repeated_runs import MetricSpread, aggregate_conditions, aggregate_seeds
from aigc_bench.api.run import RunOptions, split_run_options
from aigc_bench.api.run_result import write_text_atomically
from aigc_bench.api.run_series import RunSeries, TableBuilders
from aigc_bench.io.errors import InputError
from aigc_bench.io.log import logger
from aigc_bench.report.csv_export import to_csv
from aigc_bench.report.generator_tables import build_method_table
from aigc_bench.report.repeated_runs import (
    build_seed_conditions,
    build_seed_ranking,
    describe_seeds,
)
from aigc_bench.suite.load import load_suite


class SeedRuns(RunSeries[int]):
    index_file, option, key_phrase = "seeds.json", "--seeds", "with seed"
    title = "Mean over seeds"

    @property
    def new_splits(self) -> bool:
        """Whether the seeds selected different images."""
        records = [run.record for run in self.runs.values()]
        split_seeds = {
            r.suite.seed if r.suite.split_seed is None else r.suite.split_seed for r in records
        }
        return len(split_seeds) > 1 and len({record.data.fingerprint for record in records}) > 1

    @cached_property
    def metrics(self) -> Sequence[MetricSpread]:
        return aggregate_seeds(list(self.runs.values()), self.new_splits)

    @property
    def spread(self) -> list[dict[str, Any]]:
        """The rows of `seeds.csv`."""
        return list(map(asdict, self.metrics))

    def write_reports(self) -> None:
        columns = [field.name for field in fields(MetricSpread)]
        write_text_atomically(self.folder / "seeds.csv", to_csv(self.spread, columns))
        super().write_reports()

    @property
    def _tables(self) -> TableBuilders:
        runs, note = list(self.runs.values()), describe_seeds(list(self.runs), self.new_splits)
        return {
            "ranking": lambda _: build_seed_ranking(runs, self.metrics, note),
            "methods": lambda condition: build_method_table(runs, condition, note),
            "conditions": lambda _: build_seed_conditions(
                runs, aggregate_conditions(runs, self.new_splits), note
            ),
        }

    @classmethod
    def _parse_key(cls, text: str) -> int:
        return int(text)

    @classmethod
    def _name_directory(cls, key: int) -> str:
        return f"seed-{key}"


def run_seeds(
    suite: str | Path,
    seeds: Sequence[int],
    *,
    new_splits: bool = False,
    out: str | Path | None = None,
    executor: str = "local",
    **options: Unpack[RunOptions],
) -> SeedRuns:
    """Runs a suite once for each seed. Unless `new_splits`, the suite's seed selects the images."""
    if len(seeds) < 2 or len(set(seeds)) < len(seeds) or min(seeds) < 0:
        raise InputError(f"--seeds must be two or more distinct integers >= 0, got {list(seeds)}.")
    if new_splits and options.get("seed") is not None:
        raise InputError("--seed selects one split for all --seeds. Drop it or --new-splits.")
    overrides, resources = split_run_options(options)
    loaded = load_suite(suite, **overrides)
    if new_splits and (pinned := loaded.splits.source_run):
        raise InputError(f"--new-splits: the suite pins its split to {pinned}. Drop either.")
    if loaded.options.margin and not new_splits:
        raise InputError(
            "--seeds keeps one sample, and with a margin each seed would stop at another size. "
            "Use --limit instead of the margin, or add --new-splits."
        )
    directory, suites = SeedRuns.choose_directory(loaded, out), {}
    for seed in seeds:
        split_seed = seed if new_splits else loaded.options.effective_split_seed
        seeded = loaded.options.model_copy(update={"seed": seed, "split_seed": split_seed})
        suites[seed] = replace(loaded, options=seeded)
    result = SeedRuns.run_suites(suites, directory, executor, resources)
    if new_splits and not result.new_splits:
        logger.info("--new-splits changed nothing: no image's split is random in this suite.")
    return result


def parse_seeds(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--seeds must be integers such as 0,1,2, got '{text}'.") from None
