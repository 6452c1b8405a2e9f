"""Scores the clean condition first, so that a slow run shows a leaderboard early."""

import logging
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from rich.console import Console

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.api.recording import Outcome
from aigc_bench.engine.plan import make_plan
from aigc_bench.engine.run import Engine, ResolvedDetectors, list_resolved
from aigc_bench.io.log import logger
from aigc_bench.report.document import Heading
from aigc_bench.report.tables import build_short_ranking
from aigc_bench.report.terminal import print_document
from aigc_bench.suite.model import Suite

MIN_WEIGHT_BYTES = 40_000_000
"""On a CPU, models of this size take far longer than decoding each image a second time."""


def select_clean_pass(
    engine: Engine, detectors: ResolvedDetectors, images: pa.Table
) -> Suite | None:
    """The suite reduced to its clean condition, or None if an extra pass would cost much."""
    suite, hardware = engine.suite, engine.context.hardware
    clean = tuple(condition for condition in suite.conditions if not condition.steps)
    if hardware.kind != "cpu" or not 0 < len(clean) < len(suite.conditions + suite.attacks):
        return None
    # With several groups, every model would be loaded twice.
    groups = make_plan(list_resolved(detectors), suite, images, hardware).groups
    if len(groups) != 1 or sum(sum(d.file_sizes.values()) for d in groups[0]) < MIN_WEIGHT_BYTES:
        return None
    return replace(
        suite,
        conditions=clean,
        attacks=(),
        detectors=tuple(resolved.config for resolved in groups[0]),
    )


def print_clean_ranking(outcome: Outcome) -> None:
    """Prints nothing if all scores were cached, since the full leaderboard then follows at once."""
    is_new = any(detector.views_computed for detector in outcome.record.rows)
    if is_new and logger.isEnabledFor(logging.INFO):
        run = AnalyzedRun.from_table(Path(), outcome.record, outcome.scores)
        if run.ranking:
            heading = Heading("Clean images only. The other conditions follow.")
            document = [heading, *build_short_ranking(run, len(run.ranking))]
            print_document(document, Console(stderr=True, highlight=False))
