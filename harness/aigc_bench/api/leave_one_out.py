"""`run --leave-one-out`: one run per lineage, each testing on that lineage alone."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from aigc_bench.api.run import RunOptions, split_run_options
from aigc_bench.api.run_series import RunSeries, TableBuilders
from aigc_bench.data.dataset import load_dataset
from aigc_bench.io.cache_directory import create_cache_directory
from aigc_bench.io.errors import InputError
from aigc_bench.report.generator_tables import build_method_table
from aigc_bench.report.repeated_runs import build_fold_ranking
from aigc_bench.suite.load import load_suite
from aigc_bench.suite.model import SplitRule


class Folds(RunSeries[str]):
    """The runs are by held-out lineage."""

    index_file, option, key_phrase = "folds.json", "--leave-one-out", "on"
    title = "Leave one lineage out"

    @property
    def _tables(self) -> TableBuilders:
        runs = list(self.runs.values())
        note = "Each generator is tested in the fold that holds out its lineage."
        return {
            "ranking": lambda _: build_fold_ranking(self.runs),
            "methods": lambda condition: build_method_table(runs, condition, note, are_folds=True),
        }


def leave_one_out(
    suite: str | Path,
    *,
    out: str | Path | None = None,
    executor: str = "local",
    **options: Unpack[RunOptions],
) -> Folds:
    """Fits on all lineages but one and tests on that one, for each lineage in turn."""
    overrides, resources = split_run_options(options)
    loaded = load_suite(suite, **overrides)
    directory = Folds.choose_directory(loaded, out)
    fractions = (loaded.splits if loaded.splits.shares["train"] else SplitRule(by="lineage")).shares
    cache = create_cache_directory(resources.get("cache"))
    images = load_dataset(replace(loaded, splits=SplitRule(own=False)), cache).images
    lineages = sorted(filter(None, images["lineage"].unique().to_pylist()))
    if len(lineages) < 3:
        raise InputError(f"--leave-one-out needs 3 lineages, and the data has {len(lineages)}.")
    suites = {}
    for lineage in lineages:
        rule = SplitRule.model_validate({"by": "lineage", "hold_out": lineage, **fractions})
        suites[lineage] = replace(loaded, splits=rule)
    return Folds.run_suites(suites, directory, executor, resources)
