"""A stored run with its analysis results, each computed on first use."""

from functools import cached_property

from aigc_bench.analysis.attacks import AttackAnalysis, analyze_attacks
from aigc_bench.analysis.leaderboard import Leaderboard, build_leaderboard
from aigc_bench.analysis.operating_point import (
    OperatingPoint,
    UnrankedEntry,
    build_unranked_entries,
    compute_operating_point,
)
from aigc_bench.analysis.ranking import RankingEntry, build_ranking
from aigc_bench.analysis.score_matrix import ScoreMatrix, read_matrix
from aigc_bench.runs.directory import StoredRun
from aigc_bench.suite.model import CLEAN


class AnalyzedRun(StoredRun):
    @cached_property
    def condition_names(self) -> list[str]:
        """With `clean` first. A table of one condition shows the first of these."""
        return sorted((c.name for c in self.record.suite.conditions), key=lambda c: c != CLEAN)

    @cached_property
    def matrix(self) -> ScoreMatrix:
        return read_matrix(self.iter_score_batches, self.score_columns, self.record)

    @cached_property
    def board(self) -> Leaderboard:
        return build_leaderboard(self.matrix, self.record)

    @cached_property
    def ranking(self) -> list[RankingEntry]:
        return build_ranking(self.board, self.record, self.matrix)

    @property
    def ranked_detectors(self) -> list[RankingEntry]:
        """`ranking` without the controls."""
        return [entry for entry in self.ranking if not entry.is_control]

    @property
    def ranked_names(self) -> list[str]:
        return [entry.detector for entry in self.ranked_detectors]

    @cached_property
    def attacks(self) -> AttackAnalysis:
        subset = self.board.subset.slice
        return analyze_attacks(self.iter_score_batches, self.matrix, subset, self.record)

    @cached_property
    def unranked(self) -> list[UnrankedEntry]:
        return build_unranked_entries(self.matrix)

    @cached_property
    def operating_points(self) -> dict[str, OperatingPoint]:
        """By detector. A ranked control has none."""
        parts = dict.fromkeys(self.ranked_names, self.board.subset.slice)
        parts |= {entry.detector: entry.scored for entry in self.unranked}
        cells, points = {**self.matrix.cells, **self.matrix.partial}, {}
        for name, part in parts.items():
            outputs = {condition: cells[name, condition] for condition in self.condition_names}
            records = self.record.row(name), self.record.suite
            if point := compute_operating_point(outputs, part, self.matrix.resampler, *records):
                points[name] = point
        return points
