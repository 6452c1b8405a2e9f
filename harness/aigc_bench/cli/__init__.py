"""The command line. Each command parses options, calls the Python API and prints the result."""

import importlib.metadata
import io
import itertools
import logging
import sys
import traceback
from collections.abc import Callable
from typing import Annotated, Any

import typer

from aigc_bench.api.provenance import record_command
from aigc_bench.cli import (
    data,
    leaderboard,
    listing,
    models,
    plugins,
    reproduce,
    results,
    run,
    storage,
)
from aigc_bench.io.errors import BenchError, InputError
from aigc_bench.io.log import logger
from aigc_bench.plugins.registry import load_plugin_commands
from aigc_bench.runtime.supervisor import fork_supervised_child

COMMANDS: dict[str, Callable[..., None]] = {
    "run": run.run_suite,
    "check": run.check_suite,
    "report": results.report_run,
    "compare": results.compare_runs,
    "merge": results.merge_runs,
    "errors": results.list_errors,
    "reproduce": reproduce.reproduce_run,
    "train": models.train_model,
    "calibrate": models.calibrate_model,
    "detect": models.detect_images,
    "explain": models.explain_scores,
    "list": listing.list_catalog,
    "export": data.export_samples,
    "preview": data.preview_conditions,
    "leaderboard init": leaderboard.init_leaderboard,
    "leaderboard submit": leaderboard.submit_entry,
    "leaderboard verify": leaderboard.verify_leaderboard,
    "leaderboard build": leaderboard.build_site,
    "cache info": storage.show_cache_size,
    "cache prune": storage.prune_cache,
    "weights download": storage.download_weights,
    "weights verify": storage.verify_weights,
    "plugin new": plugins.create_plugin,
    "plugin test": plugins.check_plugin,
    "data index": data.index_dataset,
    "data audit": data.audit_dataset,
}
_GROUP_HELP = {
    "": "Measure detectors of AI-generated images on unseen generators and degraded images.",
    "leaderboard": "Keep a public leaderboard, whose entries are checked, in a git repository.",
    "cache": "Show the size of the cache, and prune it.",
    "weights": "Download detector weights, and verify them against reference outputs.",
    "plugin": "Create and test plugins.",
    "data": "Index, audit and synthesize datasets.",
}


def build_command() -> Any:
    """Builds the root command, with the built-in subcommands and those of installed plugins."""
    groups: dict[str, typer.Typer] = {}
    for name, function in (COMMANDS | load_plugin_commands() | COMMANDS).items():
        group, _, subcommand = name.rpartition(" ")
        if group not in groups:
            groups[group] = typer.Typer(
                help=_GROUP_HELP.get(group),
                no_args_is_help=True,
                add_completion=False,
                rich_markup_mode=None,
            )
            if group:
                groups[""].add_typer(groups[group], name=group)
        groups[group].command(subcommand)(function)
    groups[""].callback()(_define_root_options)
    root = typer.main.get_command(groups[""])
    _add_to_subcommands(root, [option for option in root.params if option.name != "version"])
    return root


def _add_to_subcommands(group: Any, options: list[Any]) -> None:
    """Adds `options` to every command below `group`, unless it has its own flag of that name."""
    for command in getattr(group, "commands", {}).values():
        own_flags = {flag for parameter in command.params for flag in parameter.opts}
        command.params += [option for option in options if own_flags.isdisjoint(option.opts)]
        _add_to_subcommands(command, options)


def _print_version() -> None:
    print(f"aigc-bench {importlib.metadata.version('aigc-bench')}")
    raise typer.Exit


def _build_flag(flags: str, action: Callable[[], None], help: str) -> Any:
    def on_parse(is_set: bool) -> None:
        if is_set:
            action()

    return typer.Option(*flags.split(), callback=on_parse, expose_value=False, help=help)


_VERSION = _build_flag("--version", _print_version, "Show the version.")
_QUIET = _build_flag("--quiet -q", lambda: logger.setLevel(logging.WARNING), "Log only warnings.")
_VERBOSE = _build_flag("--verbose -v", lambda: logger.setLevel(logging.DEBUG), "Log debug output.")


def _define_root_options(
    version: Annotated[bool, _VERSION] = False,
    quiet: Annotated[bool, _QUIET] = False,
    verbose: Annotated[bool, _VERBOSE] = False,
) -> None:
    pass


def _needs_supervisor(arguments: list[str]) -> bool:
    """Decided before parsing, which imports plugins and so may start threads that break fork."""
    subcommand = next((word for word in arguments if not word.startswith("-")), None)
    # Ray's workers are separate processes already.
    uses_ray = "--executor=ray" in arguments or ("--executor", "ray") in itertools.pairwise(
        arguments
    )
    return subcommand in ("run", "reproduce", "train", "calibrate", "detect") and not uses_ray


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None and _needs_supervisor(sys.argv[1:]):
        fork_supervised_child()
    words, log_level = sys.argv[1:] if arguments is None else arguments, logger.level
    try:
        if sum(word.partition("=")[0] == "--seed" for word in words) > 1:
            raise InputError("--seed is given twice. For several seeds, use `run --seeds 0,1,2`.")
        with record_command(words):
            build_command()(arguments, prog_name="aigc-bench")
    except BenchError as error:
        logger.debug(traceback.format_exc())
        logger.error(str(error))
        sys.exit(error.exit_status)
    except OSError as error:
        logger.debug(traceback.format_exc())
        logger.error(f"{error}. Check the path, its permissions and the free disk space.")
        sys.exit(2)
    finally:
        logger.setLevel(log_level)
