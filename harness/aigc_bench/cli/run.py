"""The `run` and `check` commands."""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import aigc_bench
from aigc_bench.api.seeds import parse_seeds
from aigc_bench.api.train_on_each import train_on_each as run_train_on_each
from aigc_bench.cli.options import HARDWARE, SUITE, Details, Suite, with_options
from aigc_bench.cli.results import print_results
from aigc_bench.io.errors import InputError
from aigc_bench.io.log import logger
from aigc_bench.report.terminal import print_document

_RUN_OPTIONS = ("detectors", "conditions", "settings", *SUITE, *HARDWARE, "batch_size")


@with_options(*_RUN_OPTIONS)
def run_suite(
    suite: Suite,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run directory. Default: runs/NAME-NNN.")
    ] = None,
    seeds: Annotated[
        str | None,
        Option(metavar="0,1,2", help="Run once per seed; report the mean and standard deviation."),
    ] = None,
    new_splits: Annotated[
        bool, Option("--new-splits", help="Give each of --seeds its own split and subset.")
    ] = False,
    margin: Annotated[
        float | None,
        Option(help="Stop once every AUC's 95% confidence interval is within this, such as 0.01."),
    ] = None,
    memory: Annotated[
        float | None,
        Option(
            metavar="GB", help="Budget for models loaded together. Default: half of free memory."
        ),
    ] = None,
    fresh: Annotated[
        list[str] | None,
        Option(
            metavar="DETECTOR", help="Ignore the cache for this detector, or `all`. Repeatable."
        ),
    ] = None,
    leave_one_out: Annotated[
        bool, Option("--leave-one-out", help="Run once per lineage, with it as the test set.")
    ] = False,
    train_on_each: Annotated[
        bool,
        Option("--train-on-each", help="Run once per generator: train on it, and test on all."),
    ] = False,
    executor: Annotated[
        str, Option(help="local, or ray: all local GPUs, or the cluster at $RAY_ADDRESS.")
    ] = "local",
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Score only this shard, into a shared cache.")
    ] = None,
    details: Details = False,
    **options: Any,
) -> None:
    """Score a suite and print its leaderboard."""
    options |= {"memory": memory, "margin": margin, "fresh": fresh or (), "executor": executor}
    if (seeds is not None) + (shard is not None) + leave_one_out + train_on_each > 1:
        raise InputError("Pass only one of --seeds, --leave-one-out, --train-on-each and --shard.")
    if new_splits and seeds is None:
        raise InputError("--new-splits requires --seeds, as in --seeds 0,1,2 --new-splits.")
    if shard is not None:
        scored = aigc_bench.score_shard(suite, shard, **options)
        logger.info(
            f"Shard {shard} stored {sum(scored.computed.values()):,} new scores in {scored.cache}. "
            "When all shards are done, run the command without --shard, and with --precision "
            f"{scored.precision}, to write the run directory."
        )
        raise Exit(1 if scored.failed else 0)
    result: Any
    if seeds is not None:
        options |= {"new_splits": new_splits}
        result = aigc_bench.run_seeds(suite, parse_seeds(seeds), out=out, **options)
    elif leave_one_out:
        result = aigc_bench.leave_one_out(suite, out=out, **options)
    elif train_on_each:
        result = run_train_on_each(suite, out=out, **options)
    else:
        result = aigc_bench.run(suite, out=out, **options)
    print_results(result, details)
    logger.info(f"Saved in {result.folder}")
    raise Exit(1 if result.failed else 0)


@with_options(*_RUN_OPTIONS)
def check_suite(
    suite: Suite,
    near_duplicates: Annotated[
        bool | None,
        Option(help="Search for them, which decodes every image. Default: up to 5,000 images."),
    ] = None,
    time: Annotated[
        bool, Option("--time", help="Score a few samples, to estimate a run's time and memory.")
    ] = False,
    **options: Any,
) -> None:
    """Validate a suite, split and audit its data, and count the samples to score."""
    result = aigc_bench.check(suite, near_duplicates=near_duplicates, time=time, **options)
    print_document(result.build_document())
