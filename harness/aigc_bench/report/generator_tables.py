"""The paper tables with a row or a column for each generator."""

from collections.abc import Iterable, Iterator, Sequence

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.analysis.by_generator import (
    MEAN,
    GeneratorMetrics,
    GeneratorSummary,
    compute_generator_metrics,
    summarize_generators,
)
from aigc_bench.analysis.generator_groups import build_groups
from aigc_bench.io.errors import InputError
from aigc_bench.report import labels
from aigc_bench.report.document import Table, format_count, join_sentences
from aigc_bench.report.exports import Row
from aigc_bench.report.paper_export import BOLD_NOTE, PaperTable, format_percentage, mark_best
from aigc_bench.report.studies import FAKE_POSITIVE

PAIRING_NOTE = "Each generator is compared with its paired real images, or else with all."
SEEN_NOTE = "† includes a generator whose lineage or output the detector trained on."
_AT_HALF, _AT_THRESHOLD = "probability 0.5", "deployed threshold"
_ACCURACY_NOTES = {
    _AT_HALF: "Accuracy is at probability 0.5.",
    _AT_THRESHOLD: "‡ gives no probabilities, so accuracy is at its fixed threshold.",
    "": "With no probabilities and no threshold, there is no accuracy.",
}
_GENERATOR_COLUMNS = {
    "real_accuracy": "TNR",
    "fake_accuracy": "TPR",
    "balanced_accuracy": "balanced\nacc.",
    "ap_balanced": "AP",
    "auc": "AUC",
}


def get_accuracy_rule(run: AnalyzedRun, detector: str, condition: str) -> str:
    """The value of the CSV column `accuracy_at`."""
    outputs = run.matrix.cells[detector, condition]
    if outputs.probabilities is not None:
        return _AT_HALF
    return "" if outputs.threshold is None else _AT_THRESHOLD


def explain_accuracy(rules: Iterable[str]) -> str:
    used = set(rules)
    return join_sentences(*(note for rule, note in _ACCURACY_NOTES.items() if rule in used))


def mark_accuracy_rule(detector: str, rule: str) -> str:
    return detector + "‡" * (rule == _AT_THRESHOLD)


def build_generator_row(detector: str, condition: str, result: GeneratorMetrics, rule: str) -> Row:
    keys = "generator", "n_real", "n_fake", *_GENERATOR_COLUMNS, "trained_on"
    values = {key: getattr(result, key) for key in keys}
    return {"detector": detector, "condition": condition, **values, "accuracy_at": rule}


def build_generator_tables(run: AnalyzedRun, condition: str) -> PaperTable:
    if not (groups := build_groups(run.matrix.images, "generator")):
        raise InputError("--table generators: the data names no generators. See docs/data.md.")
    names, generator_count = run.ranked_names, format_count(len(groups), "generator")
    results = {name: compute_generator_metrics(run, name, condition, groups) for name in names}
    rules = {name: get_accuracy_rule(run, name, condition) for name in names}

    def format_row(label: str, result: GeneratorMetrics) -> list[str]:
        cells = (format_percentage(getattr(result, key)) for key in _GENERATOR_COLUMNS)
        return [label, f"{result.n_real:,}", f"{result.n_fake:,}", *cells]

    def format_name(name: str, separator: str) -> str:
        marked = mark_accuracy_rule(name + "†" * results[name][-1].trained_on, rules[name])
        return labels.append_marks(marked, labels.list_marks(run, name), separator)

    def build_caption(subject: str, names: Sequence[str]) -> str:
        return join_sentences(
            f"{subject}, in percent, under the condition {condition}.",
            PAIRING_NOTE,
            "TNR and TPR are the accuracy on real and on generated images.",
            explain_accuracy(rules[name] for name in names),
            FAKE_POSITIVE.note,
            f"The mean is unweighted, over the {generator_count} tested.",
            SEEN_NOTE * any(results[name][-1].trained_on for name in names),
            labels.describe_inputs(run),
            labels.explain_marks(run, names),
        )

    headers, captioned = ["real", "generated", *_GENERATOR_COLUMNS.values()], []
    if len(names) > 1:
        rows = [format_row(format_name(name, "\n"), results[name][-1]) for name in names]
        caption = build_caption(f"Means over {generator_count}", names)
        captioned.append((Table(["detector", *headers], rows), caption))
    for name in names:
        rows = [format_row(r.generator + "†" * r.trained_on, r) for r in results[name]]
        caption = build_caption(f"{format_name(name, ' ')} by generator", [name])
        captioned.append((Table(["generator", *headers], rows), caption))
    csv_rows = [
        build_generator_row(name, condition, result, rules[name])
        for name in names
        for result in results[name]
    ]
    return PaperTable(captioned, csv_rows)


def build_method_table(
    runs: Sequence[AnalyzedRun], condition: str, note: str = "", *, are_folds: bool = False
) -> PaperTable:
    """`runs` is one run, a run for each seed or, if `are_folds`, one for each held-out lineage."""
    names = [name for name in runs[0].ranked_names if all(name in r.ranked_names for r in runs)]
    if not names:
        return PaperTable([], [])
    results = {name: summarize_generators(runs, name, condition, are_folds) for name in names}
    rules = {name: get_accuracy_rule(runs[0], name, condition) for name in names}
    marks = {name: labels.list_series_marks(runs, name) for name in names}
    rows = [
        [
            labels.append_marks(mark_accuracy_rule(name, rules[name]), marks[name]),
            *map(_format_method_cell, results[name]),
        ]
        for name in names
    ]
    headers = ["detector", *(summary.generator for summary in results[names[0]])]
    caption = join_sentences(
        f"Accuracy/AP for each generator, in percent, under the condition {condition}.",
        note,
        PAIRING_NOTE,
        "Accuracy is the mean of that on real and on generated images.",
        explain_accuracy(rules.values()),
        FAKE_POSITIVE.note,
        f"The {MEAN} is unweighted, over the generators tested.",
        BOLD_NOTE * (len(names) > 1),
        SEEN_NOTE * any(summaries[-1].trained_on for summaries in results.values()),
        labels.describe_inputs(runs[0]),
        labels.explain_mark_list(mark for name in names for mark in marks[name]),
    )
    csv_rows = [
        {"detector": name, "condition": condition, "generator": summary.generator}
        | dict(_iter_summary_columns(summary, has_seeds=len(runs) > 1 and not are_folds))
        | {"trained_on": summary.trained_on, "accuracy_at": rules[name]}
        for name in names
        for summary in results[name]
    ]
    return PaperTable([(mark_best(Table(headers, rows)), caption)], csv_rows)


def _format_method_cell(summary: GeneratorSummary) -> str:
    spreads = [summary.metrics[key] for key in ("balanced_accuracy", "ap_balanced")]
    text = "/".join(format_percentage(spread.mean) for spread in spreads) + "†" * summary.trained_on
    if summary.run_count == 1:
        return text
    return f"{text}\n±{'/'.join(format_percentage(spread.sd) for spread in spreads)}"


def _iter_summary_columns(
    summary: GeneratorSummary, has_seeds: bool
) -> Iterator[tuple[str, float | None]]:
    for key, spread in summary.metrics.items():
        yield key, spread.mean
        if has_seeds:
            yield f"{key}_sd", spread.sd
    if has_seeds:
        yield "seeds", summary.run_count
