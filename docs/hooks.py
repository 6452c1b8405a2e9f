"""An MkDocs hook that generates the reference pages from the code, at build time."""

from mkdocs.structure.files import File

import aigc_bench
from aigc_bench import sdk
from aigc_bench.cli import build_command


def render_command(command, parent_context=None):
    """Yields a section with the `--help` text of `command`, then one for each subcommand."""
    name = command.name if parent_context else "aigc-bench"
    context = command.context_class(command, parent_context, name, terminal_width=100)
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for subcommand in getattr(command, "commands", {}).values():
        yield from render_command(subcommand, context)


def render_module(module):
    yield f"`{module.__name__}`: {module.__doc__}\n"
    yield from (f"::: {module.__name__}.{name}\n" for name in module.__all__)


def on_files(files, config):
    pages = {
        "cli": ["# Command line\n", *render_command(build_command())],
        "api": ["# Python API\n", *render_module(aigc_bench)],
        "sdk": ["# Plugin SDK\n", *render_module(sdk)],
    }
    for name, sections in pages.items():
        files.append(File.generated(config, f"reference/{name}.md", content="\n".join(sections)))
    return files
