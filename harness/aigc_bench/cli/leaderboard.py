"""The `leaderboard` commands."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from aigc_bench.api.leaderboard import build, init, submit, verify
from aigc_bench.cli.options import HARDWARE, with_options
from aigc_bench.cli.reproduce import MovedSources
from aigc_bench.cli.results import RunDirectory
from aigc_bench.io.log import logger
from aigc_bench.report.terminal import print_document

Directory = Annotated[Path, Argument(metavar="DIR", help="The leaderboard's directory.")]


def init_leaderboard(
    directory: Directory,
    run: Annotated[Path, Option("--from", metavar="RUN", help="The run to freeze.")],
) -> None:
    """Freeze a run's test images, labels, steps, conditions and seed as a numbered protocol."""
    protocol = init.init_leaderboard(directory, run)
    logger.info(
        f"Protocol {protocol.version} is in {protocol.get_directory()}: {len(protocol.images):,} "
        f"images under {len(protocol.condition_names)} conditions. For CI, list aigc-bench in "
        f"{directory / 'requirements.txt'}, and make the workflow's `verify` job a required check."
    )


def submit_entry(
    run: RunDirectory,
    detector: Annotated[str, Option(metavar="NAME", help="A detector of the run.")],
    to: Annotated[Path, Option(metavar="DIR", help="The leaderboard's directory.")],
    name: Annotated[str | None, Option(help="The name to show. Default: --detector.")] = None,
    release: Annotated[str | None, Option(help="Default: the next of 1, 2, 3.")] = None,
    submitter: Annotated[
        str | None, Option(metavar="LOGIN", help="Your GitHub login. Default: your user name.")
    ] = None,
    training_data: Annotated[
        str, Option(metavar="TEXT", help="What it was trained on. Default: from its model card.")
    ] = "",
    protocol: Annotated[int | None, Option(metavar="N", help="Default: the newest.")] = None,
) -> None:
    """Write one detector's scores as an entry, if the run covers the whole protocol."""
    directory = submit.submit_entry(
        run,
        detector,
        to=to,
        name=name,
        release=release,
        submitter=submitter,
        training_data=training_data,
        protocol=protocol,
    )
    logger.info(f"Saved {directory}")


@with_options("plugins", "yes", "cache", *HARDWARE, "batch_size")
def verify_leaderboard(
    directory: Directory,
    data: MovedSources = None,
    weights: Annotated[
        list[Path] | None,
        Option(
            metavar="PATH",
            exists=True,
            help="A checkpoint or model directory that an entry names by its digest. Repeatable.",
        ),
    ] = None,
    samples: Annotated[
        int, Option(metavar="N", help="How many scores of each entry to compute again.")
    ] = verify.DEFAULT_SAMPLE_COUNT,
    pull_request: Annotated[
        str | None,
        Option(metavar="COMMIT", help="Require that it only adds entries, and verify those."),
    ] = None,
    author: Annotated[
        str | None, Option(metavar="LOGIN", help="The submitter that its entries must name.")
    ] = None,
    **options: Any,
) -> None:
    """Recompute each entry's metrics, and score a random sample again. Exit 1 if one fails."""
    options |= {"data": data or (), "weights": weights or (), "samples": samples}
    result = verify.verify_leaderboard(
        directory, pull_request=pull_request, author=author, **options
    )
    print_document(result.build_document())
    raise Exit(0 if result.passed else 1)


@with_options("cache")
def build_site(
    directory: Directory,
    out: Annotated[Path, Option(metavar="SITE", help="The site's directory.")],
    **options: Any,
) -> None:
    """Write the leaderboard as a static site."""
    logger.info(f"Saved {build.build_site(directory, out=out, **options)}")
