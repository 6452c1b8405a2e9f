"""Measures what a detector's authors report, if the run is on their benchmark."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from statistics import fmean

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.slices import ALL, Slice, build_common_slices
from aigc_bench.plugins.model_card import PublishedMetric
from aigc_bench.plugins.source import BENCHMARK_PREFIX
from aigc_bench.runs.records.run import RunRecord
from aigc_bench.stats.decisions import Outputs
from aigc_bench.stats.metrics import EvaluationSet
from aigc_bench.suite.model import CLEAN

MAX_GAP = 0.02


class Deviation(Enum):
    """A way in which a run departs from the authors' protocol."""

    INCOMPLETE_COPY = auto()
    SAMPLED = auto()
    NEW_SPLIT = auto()
    EXTRA_STEPS = auto()


@dataclass(frozen=True)
class PublishedComparison:
    detector: str
    published: PublishedMetric
    measured: float | None
    """None if the run lacks the column to average over, or probabilities for an accuracy."""
    deviations: list[Deviation]

    @property
    def gap(self) -> float | None:
        return None if self.measured is None else self.measured - self.published.value

    @property
    def has_large_gap(self) -> bool:
        return self.gap is not None and round(abs(self.gap), 9) > MAX_GAP


def compare_with_published(run: AnalyzedRun) -> Iterator[PublishedComparison]:
    """On the whole test split, seen generators included, as the authors measure."""
    records = map(run.record.row, run.ranked_names if CLEAN in run.condition_names else ())
    cards = {record.name: record.card for record in records if record.card}
    benchmark = get_benchmark(run.record) if cards else None
    for name, card in cards.items():
        for published in (metric for metric in card.published if metric.benchmark == benchmark):
            outputs, parts = run.matrix.cells[name, CLEAN], _select_slices(run, published.mean_over)
            is_defined = parts and (
                published.metric in ("AP", "AUC") or outputs.probabilities is not None
            )
            values = (_compute_metric(published.metric, outputs, part) for part in parts)
            measured = fmean(values) if is_defined else None
            yield PublishedComparison(name, published, measured, _list_deviations(run.record, name))


def get_benchmark(record: RunRecord) -> str | None:
    """The only source of test images as a model card names it, such as `bench:genimage/paper`."""
    from aigc_bench.data.benchmarks import BENCHMARKS

    sources = [entry for entry in record.suite.data if entry.get("split") not in ("train", "val")]
    if len(sources) != 1 or not (use := str(sources[0]["use"])).startswith(BENCHMARK_PREFIX):
        return None
    subset = sources[0].get("subset")
    if not subset and (built_in := BENCHMARKS.get(use.removeprefix(BENCHMARK_PREFIX))):
        subset = next(iter(built_in.subsets))
    return f"{use}/{subset}" if subset else use


def _select_slices(run: AnalyzedRun, column: str | None) -> list[Slice]:
    if column is None:
        return [Slice(ALL, ~run.matrix.resampler.is_fake, run.matrix.resampler.is_fake)]
    slices = build_common_slices(run.matrix.images)
    return [part for part in slices if part.name.startswith(f"{column}:")]


def _compute_metric(metric: str, outputs: Outputs, part: Slice) -> float:
    cell = EvaluationSet(outputs, part.real_mask, part.fake_mask)
    if metric == "accuracy":
        assert outputs.probabilities is not None
        is_correct = (outputs.probabilities > 0.5) == part.fake_mask
        return float(is_correct[part.real_mask | part.fake_mask].mean())
    return cell.compute_metrics(cell.build_roc())[metric.lower().replace(" ", "_")]


def _list_deviations(record: RunRecord, detector: str) -> list[Deviation]:
    suite, data, settings = record.suite, record.data, record.suite.get_settings(detector)
    has_stopped_early = record.early_stop and record.early_stop.images < record.early_stop.of_images
    applies = {
        Deviation.INCOMPLETE_COPY: data.missing_generators
        or any("incomplete copy" in note for note in data.notes),
        Deviation.SAMPLED: suite.limit or suite.balance or has_stopped_early,
        Deviation.NEW_SPLIT: data.assignment.by != "data" and data.assignment.shares["test"] < 1,
        Deviation.EXTRA_STEPS: settings.get("prepare") or settings.get("finish"),
    }
    return [deviation for deviation in Deviation if applies[deviation]]
