"""The commands that read run directories: `report`, `compare`, `merge` and `errors`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import aigc_bench
from aigc_bench.analysis.comparison.gate import WAIVERS
from aigc_bench.api.error_analysis import SHOWN
from aigc_bench.api.report import open_results
from aigc_bench.api.run_series import RunSeries
from aigc_bench.cli.options import Details, Json, with_options
from aigc_bench.cli.output import resolve_format, write_export
from aigc_bench.io.errors import InputError
from aigc_bench.io.log import logger
from aigc_bench.report.paper_tables import CROSS_GENERATOR, TABLES
from aigc_bench.report.terminal import print_document

RunDirectory = Annotated[Path, Argument(metavar="RUN", help="A run directory.")]
OutputFile = Annotated[
    Path | None, Option("--out", metavar="FILE", help="Write here. The extension sets the format.")
]
MovedData = Annotated[
    str | None, Option(metavar="PATH", help="The dataset's new path, for thumbnails.")
]
_ONE_CONDITION_TABLES = ("methods", "generators", "thresholds", CROSS_GENERATOR)


def print_results(results: aigc_bench.Run | RunSeries[Any], details: bool) -> None:
    if isinstance(results, aigc_bench.Run) and not details:
        print_document(results.build_brief_document())
    else:
        print_document(results.build_document())


@with_options("plugins", "cache")
def report_run(
    directory: Annotated[
        Path,
        Argument(
            metavar="RUN",
            help="A run directory, or that of --seeds, --leave-one-out or --train-on-each.",
        ),
    ],
    details: Details = False,
    format: Annotated[
        str | None,
        Option(
            help="Export md, csv, json, tex or html, and leave the run directory unchanged. "
            "For --figures: pdf, svg or png."
        ),
    ] = None,
    out: OutputFile = None,
    table: Annotated[
        str | None,
        Option(metavar="NAME", help=f"Export {', '.join(TABLES)} or {CROSS_GENERATOR}."),
    ] = None,
    figures: Annotated[
        Path | None, Option(metavar="DIR", help="Save each chart here, one column wide.")
    ] = None,
    condition: Annotated[
        str | None, Option(metavar="NAME", help="For --table and --figures. Default: clean.")
    ] = None,
    detector: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A detector to plot in --figures. Default: the best eight."),
    ] = None,
    target_fpr: Annotated[
        float | None,
        Option(metavar="FPR", help="Set the thresholds again, on the stored validation scores."),
    ] = None,
    prevalence: Annotated[
        float | None,
        Option(metavar="P", help="Give precision and alerts at this fraction of generated images."),
    ] = None,
    thumbnails: Annotated[
        bool, Option("--thumbnails", help="Embed the worst misclassified images in the page.")
    ] = False,
    data: MovedData = None,
    **options: Any,
) -> None:
    """Rebuild a run's leaderboards and report.html, or export them, a table or the figures."""
    if figures and (table or out):
        raise InputError("--figures cannot be combined with --table or --out. Run them separately.")
    if detector and not figures:
        raise InputError("--detector requires --figures.")
    if condition and not (figures or table in _ONE_CONDITION_TABLES):
        raise InputError(
            f"--condition requires --figures, or a --table of: {', '.join(_ONE_CONDITION_TABLES)}."
        )
    run = open_results(directory)
    if is_retargeted := (target_fpr, prevalence) != (None, None):
        run = run.retarget(target_fpr=target_fpr, prevalence=prevalence)
    if thumbnails:
        if not isinstance(run, aigc_bench.Run):
            raise InputError(f"--thumbnails: pass one of the runs in {directory}.")
        run = aigc_bench.with_thumbnails(run, data=data, **options)
    if figures:
        paths = run.save_figures(
            figures, format or "pdf", condition=condition, detectors=detector or ()
        )
        logger.info(f"Saved {len(paths)} figures in {figures}")
    elif format := resolve_format(format, out) or (table and "md"):
        write_export(run.export(format, table=table, condition=condition), out)
    elif is_retargeted:
        print_results(run, details)
        logger.info(f"{directory} is unchanged. Add --out FILE.html to save this report.")
    else:
        if isinstance(run, RunSeries):
            run.write_reports()
        else:
            aigc_bench.rebuild(run)
        print_results(run, details)
        logger.info(f"Saved {directory / 'report.html'}")


def compare_runs(
    runs: Annotated[
        list[Path], Argument(metavar="OLD NEW", help="Two or more run directories, oldest first.")
    ],
    fail_on_regression: Annotated[
        bool, Option("--fail-on-regression", help="Exit 1 if the gate fails.")
    ] = False,
    tolerance: Annotated[float, Option(metavar="T", help="The drop that the gate allows.")] = 0,
    gate: Annotated[
        list[str] | None, Option(metavar="METRIC", help="Also gate on tpr or lineage.")
    ] = None,
    require: Annotated[
        list[str] | None,
        Option(metavar="FLOOR", help="Exit 1 unless this holds, as in 'deployed_fpr<=0.02'."),
    ] = None,
    waive: Annotated[
        list[str] | None,
        Option(metavar="CHECK", help=f"Exempt this from the gate: {', '.join(WAIVERS)}."),
    ] = None,
    pair: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="Match a renamed detector.")
    ] = None,
    as_json: Json = False,
    format: Annotated[str | None, Option(help="md, json or html.")] = None,
    out: OutputFile = None,
) -> None:
    """Show what changed between runs, whether it is significant, and why."""
    if malformed := [text for text in pair or () if "=" not in text]:
        raise InputError(f"--pair {malformed[0]}: expected OLD=NEW.")
    comparison = aigc_bench.compare(
        *runs,
        pairs=dict(text.split("=", 1) for text in pair or ()),
        tolerance=tolerance,
        gate=[metric for text in gate or () for metric in text.split(",")],
        require=require or (),
        waive=waive or (),
    )
    if format := resolve_format("json" if as_json else format, out):
        write_export(comparison.export(format), out)
    if out or not format:
        print_document(comparison.build_document())
    has_regressed = fail_on_regression and not comparison.passed
    raise Exit(1 if has_regressed or comparison.record["broken_floors"] else 0)


def merge_runs(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Two or more run directories.")],
    out: Annotated[Path, Option(metavar="DIR", help="The merged run directory.")],
) -> None:
    """Build one leaderboard from the detectors of several runs."""
    merged = aigc_bench.merge(*runs, out=out)
    print_document(merged.build_brief_document())
    logger.info(f"Saved in {merged.folder}")


@with_options("conditions", "plugins", "cache")
def list_errors(
    directory: RunDirectory,
    detector: Annotated[
        list[str] | None, Option(metavar="NAME", help="Select a detector. Repeatable.")
    ] = None,
    top: Annotated[
        int, Option(min=0, metavar="N", help="Images per error type in a table or gallery; 0: all.")
    ] = SHOWN,
    format: Annotated[
        str | None, Option(help="csv or json, with every error; md; or html, a gallery.")
    ] = None,
    out: OutputFile = None,
    data: MovedData = None,
    **options: Any,
) -> None:
    """List false negatives, false positives and the weakest slices."""
    conditions = options.pop("conditions", ())
    analysis = aigc_bench.mistakes(directory, detectors=detector or (), conditions=conditions)
    format = resolve_format(format, out)
    if format == "html":
        write_export(analysis.gallery(top, data=data, **options), out)
    elif format:
        write_export(analysis.export(format, top), out)
    else:
        print_document(analysis.build_document(top))
