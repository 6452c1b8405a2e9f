"""Aggregates runs of one suite over seeds, or over held-out lineages."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.comparison.changes import build_evaluation
from aigc_bench.analysis.leaderboard import Leaderboard, build_leaderboard
from aigc_bench.analysis.ranking import RankingEntry, build_ranking
from aigc_bench.analysis.score_matrix import Key, ScoreMatrix
from aigc_bench.runs.comparability import check_comparability


@dataclass(frozen=True)
class MetricSpread:
    """A row of `seeds.csv`."""

    detector: str
    figure: str
    seeds: int
    mean: float
    sd: float
    lowest: float
    highest: float


def aggregate_seeds(runs: Sequence[AnalyzedRun], has_new_splits: bool) -> list[MetricSpread]:
    """A metric that some seed lacks is excluded."""
    values = defaultdict(list)
    for _, ranking in _rank_alike(runs, has_new_splits):
        for entry in ranking:
            for name, estimate in entry.metrics.items():
                values[entry.detector, name].append(estimate.value)
    return _build_spreads(values, len(runs))


def aggregate_conditions(runs: Sequence[AnalyzedRun], has_new_splits: bool) -> list[MetricSpread]:
    """The AUC under each condition, whose name is the `figure`."""
    values = defaultdict(list)
    for board, ranking in _rank_alike(runs, has_new_splits):
        for entry in ranking:
            for condition, estimates in board.ranked[entry.detector].items():
                values[entry.detector, condition].append(estimates["auc"].value)
    return _build_spreads(values, len(runs))


def _build_spreads(values: Mapping[Key, Sequence[float]], run_count: int) -> list[MetricSpread]:
    return [
        MetricSpread(*key, len(v), fmean(v), stdev(v), min(v), max(v))
        for key, v in values.items()
        if len(v) == run_count
    ]


def average_folds(runs: Sequence[AnalyzedRun]) -> dict[str, float]:
    """The mean ranking AUC of each detector that every fold ranks."""
    values = defaultdict(list)
    for entry in (entry for run in runs for entry in run.ranking):
        values[entry.detector].append(entry.ranking_auc.value)
    return {detector: fmean(aucs) for detector, aucs in values.items() if len(aucs) == len(runs)}


def _rank_alike(
    runs: Sequence[AnalyzedRun], has_new_splits: bool
) -> list[tuple[Leaderboard, list[RankingEntry]]]:
    """Ranks every seed on the same slice, which a detector that fails with one seed would move."""
    if not all(run.ranking for run in runs):
        return []
    shared = check_comparability(list(map(build_evaluation, runs)))
    # New splits have other images by design, but must agree on excluding the seen lineages.
    subsets = [run.board.subset for run in runs]
    ranks_on_seen = [not s.excluded for s in subsets if any(s.seen_fractions.values())]
    is_mixed = has_new_splits and len(set(ranks_on_seen)) > 1
    scored = [{entry.detector for entry in run.ranking} for run in runs]
    complete = set.intersection(*scored)
    if complete == set.union(*scored) and not (is_mixed if has_new_splits else shared.mismatches):
        return [(run.board, run.ranking) for run in runs]
    rankings = []
    for run in runs:
        detectors, sources = [], [] if is_mixed else [run] if has_new_splits else runs
        for detector in (detector for detector in run.record.rows if detector.name in complete):
            seen = [name for s in sources for name in s.record.row(detector.name).seen_lineages]
            detectors.append(detector.model_copy(update={"seen_lineages": seen}))
        record = run.record.model_copy(update={"rows": detectors})
        cells = {key: outputs for key, outputs in run.matrix.cells.items() if key[0] in complete}
        matrix = ScoreMatrix(run.matrix.images, cells, run.matrix.seed)
        matrix = matrix if has_new_splits else matrix.select_images(shared.images[0]["sha256"])
        board = build_leaderboard(matrix, record)
        rankings.append((board, build_ranking(board, record, matrix)))
    return rankings
