"""The `plugin new` and `plugin test` commands."""

from typing import Annotated, Any

from typer import Argument, Exit, Option

from aigc_bench.api.contract.run_checks import check_contract, load_plugin
from aigc_bench.cli.options import with_options
from aigc_bench.io.log import logger
from aigc_bench.plugins.scaffold import KINDS, list_next_steps, new_plugin
from aigc_bench.report.document import Table
from aigc_bench.report.terminal import print_document

Name = Annotated[str, Argument(metavar="NAME", help="The name that suites use.")]


def create_plugin(
    name: Name, kind: Annotated[str, Option(help=f"One of: {', '.join(KINDS)}.")] = "detector"
) -> None:
    """Scaffold a plugin with a test and a suite, or an adapter for an existing model."""
    directory = new_plugin(name, kind=kind)
    logger.info("\n  ".join([f"Saved {directory}. Next:", *list_next_steps(directory, kind)]))


@with_options("settings", "plugins", "cache")
def check_plugin(name: Name, **options: Any) -> None:
    """Check a detector or degradation against its contract."""
    plugin = load_plugin(name, options.get("settings", {}), options.get("plugins", ()))
    findings = check_contract(plugin, cache=options.get("cache"))
    rows = [[finding.outcome, finding.check, finding.advice] for finding in findings]
    print_document([Table(["", "check", "advice"], rows, labels=3)])
    raise Exit(1 if any(finding.outcome == "miss" for finding in findings) else 0)
