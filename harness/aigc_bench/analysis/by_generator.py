"""Metrics for each generator and their unweighted mean, and a paper's metrics for the same data."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.generator_groups import Group, build_groups, sort_group_scores
from aigc_bench.analysis.slices import ALL, build_seen_mask
from aigc_bench.data.names import normalise_name
from aigc_bench.runs.records.run import PublishedMetric
from aigc_bench.stats.roc import compute_balanced_precision, compute_fractions_below

MEAN = "mean"
SUMMARY_METRICS = ("balanced_accuracy", "ap_balanced", "auc")


class GeneratorMetrics(NamedTuple):
    """The fields are named as the CSV columns. An accuracy is None without any threshold."""

    generator: str
    n_real: int
    n_fake: int
    trained_on: bool
    real_accuracy: float | None
    fake_accuracy: float | None
    balanced_accuracy: float | None
    ap_balanced: float
    auc: float
    ap_real_balanced: float


class Spread(NamedTuple):
    mean: float | None
    sd: float | None
    """The sample standard deviation. None for a single value."""


class GeneratorSummary(NamedTuple):
    generator: str
    run_count: int
    trained_on: bool
    metrics: Mapping[str, Spread]
    """By the names in `SUMMARY_METRICS`."""


def compute_generator_metrics(
    run: AnalyzedRun, detector: str, condition: str, groups: Sequence[Group]
) -> list[GeneratorMetrics]:
    """One result for each group, then the mean. Accuracy is at probability 0.5 if there is one."""
    record, outputs = run.record.row(detector), run.matrix.cells[detector, condition]
    probabilities, is_seen = outputs.probabilities, build_seen_mask(run.matrix.images, record)
    flagged = outputs.compute_flags() if probabilities is None else probabilities > 0.5
    results = []
    for group, (real, fake) in zip(groups, sort_group_scores(groups, outputs.scores), strict=True):
        tnr = tpr = accuracy = None
        if flagged is not None:
            fpr, tpr = (float(flagged[i].mean()) for i in (group.real_indices, group.fake_indices))
            tnr, accuracy = 1 - fpr, (1 - fpr + tpr) / 2
        is_trained = bool(is_seen[group.fake_indices].any()) or group.name in record.own_generators
        ap, auc = compute_balanced_precision(real, fake), compute_fractions_below(real, fake).mean()
        real_ap = compute_balanced_precision(-fake[::-1], -real[::-1])
        values = tnr, tpr, accuracy, ap, float(auc), real_ap
        results.append(GeneratorMetrics(group.name, len(real), len(fake), is_trained, *values))
    return [*results, average_generator_metrics(MEAN, list(zip(groups, results, strict=True)))]


def average_generator_metrics(
    name: str, results: Sequence[tuple[Group, GeneratorMetrics]]
) -> GeneratorMetrics:
    real_indices = {id(group.real_indices): group.real_indices for group, _ in results}
    real_count = len(np.unique(np.concatenate(list(real_indices.values()))))
    _, _, fake_counts, trained_on, *metrics = zip(*(result for _, result in results), strict=True)
    means: list[Any] = [_compute_spread(values).mean for values in metrics]
    return GeneratorMetrics(name, real_count, sum(fake_counts), any(trained_on), *means)


def summarize_generators(
    runs: Sequence[AnalyzedRun], detector: str, condition: str, are_folds: bool
) -> list[GeneratorSummary]:
    """Each generator over the runs that test it, then the mean.

    Seeds each have their own mean. Folds divide the generators, and so have one mean.
    """
    by_generator, means = defaultdict(list), []
    for run in runs:
        is_fake = run.matrix.resampler.is_fake
        pooled = Group(ALL, np.flatnonzero(~is_fake), np.flatnonzero(is_fake))
        groups = build_groups(run.matrix.images, "generator") or [pooled]
        *results, mean = compute_generator_metrics(run, detector, condition, groups)
        means.append(mean)
        for result in results:
            by_generator[result.generator].append(result)
    summaries = [_summarize_runs(name, by_generator[name]) for name in sorted(by_generator)]
    if not are_folds:
        return [*summaries, _summarize_runs(MEAN, means)]
    metrics = {
        key: Spread(
            _compute_spread([summary.metrics[key].mean for summary in summaries]).mean, None
        )
        for key in SUMMARY_METRICS
    }
    return [*summaries, GeneratorSummary(MEAN, 1, any(m.trained_on for m in means), metrics)]


def _summarize_runs(generator: str, results: Sequence[GeneratorMetrics]) -> GeneratorSummary:
    metrics = {key: _compute_spread([getattr(r, key) for r in results]) for key in SUMMARY_METRICS}
    return GeneratorSummary(generator, len(results), any(r.trained_on for r in results), metrics)


def _compute_spread(values: Sequence[float | None]) -> Spread:
    if len(defined := [value for value in values if value is not None]) < len(values):
        return Spread(None, None)
    return Spread(fmean(defined), stdev(defined) if len(defined) > 1 else None)


def select_published_metrics(
    published: Sequence[PublishedMetric], generators: Collection[str]
) -> list[PublishedMetric]:
    """The metrics of the only dataset that shares over half of its generators with `generators`.

    A few shared names are not enough, since many datasets have a generator called ADM.
    """
    tested, datasets = set(map(normalise_name, generators)), defaultdict(list)
    for metric in published:
        datasets[normalise_name(metric.dataset)].append(metric)
    matches = []
    for metrics in datasets.values():
        names = {normalise_name(metric.generator) for metric in metrics} - {MEAN}
        if 2 * len(tested & names) > max(len(tested), len(names)):
            matches.append(metrics)
    return matches[0] if len(matches) == 1 else []
