"""`report.html`: the summary first, then the evidence."""

from collections import defaultdict
from collections.abc import Sequence

from aigc_bench.analysis.analyzed_run import AnalyzedRun
from aigc_bench.report import attacks, tables
from aigc_bench.report.data_record import build_shortcut_table, build_split_table
from aigc_bench.report.document import (
    INTERVAL_NOTE,
    Heading,
    Table,
    format_metric,
    format_with_bounds,
)
from aigc_bench.report.documents import build_opening
from aigc_bench.report.html.charts import MAX_CONDITIONS, MAX_DETECTORS, RunCharts
from aigc_bench.report.html.page import Charts, Gallery, HeatMap, Part, Picker, render_page
from aigc_bench.report.labels import format_label
from aigc_bench.report.notes import build_notes
from aigc_bench.report.published import build_published_section
from aigc_bench.report.studies import build_studies


def render_run_page(run: AnalyzedRun, galleries: Sequence[Gallery] = ()) -> str:
    record, names, conditions = run.record, run.ranked_names[:MAX_DETECTORS], run.condition_names
    parts: list[Part] = [*build_opening(run)]
    if len(names) > 1:
        parts.append(Picker({name: format_label(run, name, " ") for name in names}))
    parts += [*tables.build_ranking_section(run), *tables.build_unranked_section(run, conditions)]
    parts += build_published_section(run)
    parts += [Heading("Read before quoting"), *build_notes(run)]
    parts += [*tables.build_model_card_section(run), *tables.build_threshold_sections(run)]
    for block in tables.build_condition_section(run, "auc"):
        parts += _build_heat_map(run, block) if isinstance(block, Table) else [block]
    parts += tables.build_condition_section(run, "tpr_at_1_fpr")
    parts += attacks.build_attack_section(run)
    if names:
        parts += build_chart_sections(run, names, conditions[:MAX_CONDITIONS])
    if run.ranking:
        parts += _build_slice_section(run)
    if galleries:
        parts += [Heading("Worst errors"), *galleries]
    versions = ", ".join(f"{name} {version}" for name, version in record.versions.items())
    parts += [
        Heading("The split"),
        build_split_table(record.data),
        Heading("Shortcuts in file metadata"),
        *build_shortcut_table(record.data.shortcuts),
        Heading("This run"),
        f"{record.created}, seed {record.suite.seed}, {record.precision} on "
        f"{record.device}, data {record.data.fingerprint[:12]}. {versions}.",
    ]
    return render_page(f"{record.suite.name} - aigc-bench", parts)


def build_chart_sections(
    run: AnalyzedRun, names: Sequence[str], conditions: Sequence[str]
) -> list[Part]:
    """Every chart of these detectors, for both the page and saved figures."""
    charts = RunCharts(run, names, conditions)
    parts: list[Part] = [
        Heading("AUC and cost"),
        "A dashed line marks chance. Speed was measured when the scores were first computed. A "
        "forward pass that detectors share counts for the first of them.",
        Charts(charts.build_ranking_charts()),
    ]
    if attack_charts := attacks.build_attack_charts(run, names):
        parts += [Heading("Attack curves"), Charts(attack_charts)]
    if severity_charts := charts.build_severity_charts("auc", "AUC"):
        parts += [Heading("Severity curves"), Charts(severity_charts)]
    others = [*charts.build_lineage_charts(), *charts.build_calibration_charts()]
    parts += [
        Heading("One condition at a time"),
        "The ROC curve shows the TPR at each FPR.",
        Charts([charts.build_roc_chart(), *others], conditions),
        Heading("Score distributions"),
        Charts(charts.build_histogram_charts(), conditions),
    ]
    for study in build_studies(run, names, "sweeps"):
        parts += [*study.document, Charts(study.charts)] if study.charts else study.document
    return parts


def _build_heat_map(run: AnalyzedRun, table: Table) -> list[Part]:
    detectors = [run.board.ranked[name] for name in run.ranked_names]
    values = [[detector[c]["auc"].value for detector in detectors] for c in run.condition_names]
    return [HeatMap(table, values), "Blue is better than chance, and orange worse."]


def _build_slice_section(run: AnalyzedRun) -> list[Part]:
    labels = {entry.detector: format_label(run, entry.detector) for entry in run.ranking}
    condition, slices = run.condition_names[0], defaultdict[tuple[str, ...], dict[str, str]](dict)
    for entry in run.board.entries.values():
        if entry.condition == condition and (auc := entry.metrics.get("auc")):
            key = entry.slice, f"{entry.real_count:,}", f"{entry.fake_count:,}"
            slices[key][entry.detector] = format_with_bounds(*auc)
    rows = [[*key, *(cells.get(name, "-") for name in labels)] for key, cells in slices.items()]
    means = [
        [labels[e.detector], format_metric(e.ranking_auc.value), format_metric(e.generator_mean)]
        for e in run.ranking
    ]
    return [
        Heading(f"AUC by slice ({condition})"),
        "A slice is a subset of the test images, such as one generator's against the real ones.",
        Table(["slice", "real", "generated", *labels.values()], rows),
        f"Each value is the AUC under the condition {condition}. {INTERVAL_NOTE}",
        Heading("Mean over generators"),
        f"Both columns are the {tables.describe_ranking_auc(run)}. The second gives each "
        "generator the same weight.",
        Table(["detector", "ranking AUC,\nover images", "its mean over\ngenerators"], means),
    ]
