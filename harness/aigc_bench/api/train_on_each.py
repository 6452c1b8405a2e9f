"""`run --train-on-each`: one run per training generator, all with the same test set."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from aigc_bench.analysis.cross_generator import TrainedModel, compute_cross_metrics
from aigc_bench.api.run import RunOptions, split_run_options
from aigc_bench.api.run_series import RunSeries, TableBuilders
from aigc_bench.data.dataset import load_dataset
from aigc_bench.data.training_generator import list_training_generators
from aigc_bench.io.cache_directory import create_cache_directory
from aigc_bench.io.errors import InputError, format_unknown_choice
from aigc_bench.io.log import logger
from aigc_bench.report.cross_generator import (
    build_cross_chart,
    build_cross_table,
    iter_cross_matrices,
)
from aigc_bench.report.document import Heading
from aigc_bench.report.figures import write_charts
from aigc_bench.report.html.page import Part
from aigc_bench.report.paper_tables import CROSS_GENERATOR
from aigc_bench.suite.load import load_suite
from aigc_bench.suite.model import SplitRule


class CrossGeneratorRuns(RunSeries[str]):
    """The runs are by training generator."""

    index_file, option, key_phrase = "generators.json", "--train-on-each", "trained on"
    title = "Trained on one generator, tested on each"

    def save_figures(
        self,
        folder: str | Path,
        format: str = "pdf",
        *,
        condition: str | None = None,
        detectors: Sequence[str] = (),
    ) -> list[Path]:
        """Writes each matrix as a heat map, in `pdf`, `svg` or `png`."""
        condition = self._first_run.resolve_condition(condition)
        if not (models := self._compute_models(condition)):
            raise InputError(f"--figures: {self.folder} ranks no detector, so it has no charts.")
        for name in (name for name in detectors if name not in models):
            raise InputError(f"--detector: {format_unknown_choice('detector', name, models)}")
        selected = {name: models[name] for name in detectors or models}
        charts = map(build_cross_chart, iter_cross_matrices(selected, condition))
        return write_charts([(chart.title, chart) for chart in charts], Path(folder), format)

    @property
    def _tables(self) -> TableBuilders:
        return {CROSS_GENERATOR: lambda c: build_cross_table(self._compute_models(c), c)}

    def _compute_models(self, condition: str) -> dict[str, list[TrainedModel]]:
        return compute_cross_metrics(self.runs, condition)

    def _build_page(self) -> list[Part]:
        condition = self._first_run.condition_names[0]
        parts: list[Part] = [Heading(self.title), "Blue is better than chance, and orange worse."]
        for matrix in iter_cross_matrices(self._compute_models(condition), condition):
            parts += [Heading(matrix.title), matrix.heat_map, matrix.caption]
        return [*parts, Heading("Notes"), *self._build_notes()]


def train_on_each(
    suite: str | Path,
    *,
    out: str | Path | None = None,
    executor: str = "local",
    **options: Unpack[RunOptions],
) -> CrossGeneratorRuns:
    """Fits on one generator and tests on all of them, for each generator in turn.

    The split is the data's own if it has one, and otherwise by group.
    """
    overrides, resources = split_run_options(options)
    loaded = load_suite(suite, **overrides)
    if not any(config.needs_fit and not config.skipped for config in loaded.detectors):
        raise InputError(
            "--train-on-each: the suite has no detector to train. For trained ones, use `run` and "
            "then `report --table methods`."
        )
    rule = loaded.splits.model_copy(update={"train_on": None})
    if rule.named or rule.hold_out or loaded.options.margin:
        raise InputError(
            "--train-on-each tests every model on the same images of every generator. Remove "
            "`margin`, and any lineages or `hold_out` in `splits`."
        )
    directory = CrossGeneratorRuns.choose_directory(loaded, out)
    cache = create_cache_directory(resources.get("cache"))
    dataset = load_dataset(replace(loaded, splits=rule), cache, resources)
    if dataset.assignment.by == "lineage":
        if rule.source_run:
            raise InputError(
                f"--train-on-each needs each generator in train and in test, but the split of "
                f"{rule.source_run} does not have that. Remove `from` in `splits`."
            )
        logger.info("Splitting by group, so that every generator is in train and in test.")
        fractions = rule.shares if rule.shares["train"] else {}
        rule = SplitRule.model_validate({"by": "group", **fractions})
        dataset = load_dataset(replace(loaded, splits=rule), cache, resources)
    if len(generators := list_training_generators(dataset.images)) < 2:
        raise InputError(
            f"--train-on-each needs 2 named generators in train, and {dataset.source} has "
            f"{len(generators)}. Select a subset that has more, such as bench:genimage/all, or "
            "divide its test set with --set splits.by=group."
        )
    suites = {
        generator: replace(loaded, splits=rule.model_copy(update={"train_on": generator}))
        for generator in generators
    }
    return CrossGeneratorRuns.run_suites(suites, directory, executor, resources)
