"""A run as a document: briefly for the terminal and notebooks, and in full."""

import textwrap

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.io.errors import format_truncated_list
from aigc_bench.report import attacks, tables
from aigc_bench.report.document import Block, Heading, format_count
from aigc_bench.report.notes import build_notes, build_warnings
from aigc_bench.report.published import build_published_section
from aigc_bench.report.studies import build_studies
from aigc_bench.report.summary import build_summary
from aigc_bench.report.terminal import count_printed_lines

MAX_BRIEF_LINES = 39
"""With the line that says where the run was saved, that makes 40."""
MIN_DETECTORS_BEFORE_WARNINGS, MAX_WARNING_CHARACTERS = 5, 230


def build_opening(run: AnalyzedRun) -> list[Block]:
    return [Heading(f"Leaderboard: {run.record.suite.name}"), *build_summary(run)]


def build_full_document(run: AnalyzedRun) -> list[Block]:
    return [
        *build_opening(run),
        *tables.build_ranking_section(run),
        *tables.build_unranked_section(run, run.condition_names),
        *build_published_section(run),
        *(block for study in build_studies(run, []) for block in study.document),
        *tables.build_threshold_sections(run),
        *tables.build_condition_section(run, "auc"),
        *tables.build_condition_section(run, "tpr_at_1_fpr"),
        *attacks.build_attack_section(run),
        *tables.build_model_card_section(run),
        Heading("Notes"),
        *build_notes(run),
    ]


def build_notebook_document(run: AnalyzedRun) -> list[Block]:
    return [
        *build_opening(run),
        *tables.build_ranking_section(run),
        *tables.build_unranked_section(run, run.condition_names[:1]),
        *attacks.build_attack_summary(run),
        *build_warnings(run),
        "The run's report.html has more tables, and the notes to read before quoting.",
    ]


def build_terminal_document(run: AnalyzedRun) -> list[Block]:
    """The summary, and as much of one leaderboard and the warnings as fits."""
    opening, warnings = build_opening(run), build_warnings(run)
    if run.ranked_names:
        warnings += (tables.describe_partial_entry(run, entry) for entry in run.unranked)
    skipped = [detector for detector in run.record.rows if detector.status == "skipped"]
    if len(skipped) > 2:
        warnings.append(f"Skipped: {format_truncated_list(d.name for d in skipped)}.")
    else:
        warnings += [f"{detector.name} skipped: {detector.reason}" for detector in skipped]
    warnings = [textwrap.shorten(w, MAX_WARNING_CHARACTERS, placeholder=" ...") for w in warnings]
    total = len(run.ranked_names or run.unranked)
    detector_count, warning_count = min(total, MAX_BRIEF_LINES), min(len(warnings), 6)
    attack_lines = attacks.build_attack_summary(run)
    while True:
        if run.ranked_names or not run.unranked:
            board = tables.build_short_ranking(run, detector_count)
        else:
            board = tables.build_unranked_section(run, run.condition_names[:1], detector_count)[1:]
        hidden = {"detector": total - detector_count, "warning": len(warnings) - warning_count}
        rest = "".join(f"{format_count(n, f'more {noun}')}, " for noun, n in hidden.items() if n)
        footer = f"--details has {rest}more tables, and the notes to read before quoting."
        document = [*opening, "", *board, *attack_lines, *warnings[:warning_count], footer]
        if count_printed_lines(document) <= MAX_BRIEF_LINES:
            return document
        if warning_count > 2 or (warning_count and detector_count <= MIN_DETECTORS_BEFORE_WARNINGS):
            warning_count -= 1
        elif detector_count > 1:
            detector_count -= 1
        else:
            return document
