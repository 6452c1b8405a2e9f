"""Each detector's metrics on every generator, after training on each one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.by_generator import (
    GeneratorMetrics,
    average_generator_metrics,
    compute_generator_metrics,
)
from aigc_bench.analysis.comparison.changes import build_evaluation
from aigc_bench.analysis.generator_groups import build_groups
from aigc_bench.io.errors import InputError
from aigc_bench.runs.comparability import check_comparability

UNSEEN_MEAN = "mean of unseen"


@dataclass(frozen=True)
class TrainedModel:
    training_generator: str | None
    """None for a detector whose metrics are the same in every run."""
    run: AnalyzedRun
    results: Sequence[GeneratorMetrics]
    """For each test generator, then their mean."""
    unseen_mean: GeneratorMetrics | None
    """Over the generators whose lineage it did not train on."""


def compute_cross_metrics(
    runs: Mapping[str, AnalyzedRun], condition: str
) -> dict[str, list[TrainedModel]]:
    """By detector. `runs` is by training generator. A run in which a detector failed is omitted."""
    runs = {generator: run for generator, run in runs.items() if run.ranked_names}
    if not runs:
        return {}
    comparability = check_comparability(list(map(build_evaluation, runs.values())))
    for mismatch in comparability.select_mismatches("images", "labels", "metadata"):
        raise InputError(f"The runs differ in the {mismatch}. Run --train-on-each again.")
    models: dict[str, list[TrainedModel]] = {}
    for generator, run in runs.items():
        groups = build_groups(run.matrix.images, "generator")
        for name in run.ranked_names if groups else ():
            results = compute_generator_metrics(run, name, condition, groups)
            unseen = [(g, r) for g, r in zip(groups, results, strict=False) if not r.trained_on]
            mean = average_generator_metrics(UNSEEN_MEAN, unseen) if unseen else None
            models.setdefault(name, []).append(TrainedModel(generator, run, results, mean))
    for name, (first, *others) in models.items():
        if len(others) + 1 == len(runs) > 1 and all(m.results == first.results for m in others):
            models[name] = [TrainedModel(None, first.run, first.results, first.unseen_mean)]
    return models
