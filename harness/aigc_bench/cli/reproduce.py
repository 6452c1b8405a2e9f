"""The `reproduce` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from aigc_bench.api.reproduce import reproduce
from aigc_bench.cli.options import HARDWARE, with_options
from aigc_bench.cli.results import RunDirectory
from aigc_bench.io.log import logger
from aigc_bench.report.terminal import print_document

MovedSources = Annotated[
    list[str] | None,
    Option("--data", metavar="PATH", help="The dataset's path here. Give one for each source."),
]


@with_options("plugins", "settings", "yes", "cache", *HARDWARE, "batch_size")
def reproduce_run(
    directory: RunDirectory,
    out: Annotated[Path, Option(metavar="DIR", help="The new run directory.")],
    data: MovedSources = None,
    detector: Annotated[
        list[str] | None, Option(metavar="NAME", help="Select a detector. Repeatable.")
    ] = None,
    **options: Any,
) -> None:
    """Repeat a run with no cached scores. Exit 1 if a detector does not match."""
    result = reproduce(directory, out=out, data=data or (), detectors=detector or (), **options)
    print_document(result.build_document())
    logger.info(f"Saved in {result.run.folder}")
    raise Exit(0 if result.matched else 1)
