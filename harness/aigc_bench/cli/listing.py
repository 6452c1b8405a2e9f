"""The `list` command."""

import json
from typing import Annotated, Any

from typer import Argument

from aigc_bench.api.catalog import catalog
from aigc_bench.cli.options import Json, with_options
from aigc_bench.cli.output import print_json
from aigc_bench.report.document import Heading, Table
from aigc_bench.report.terminal import print_document


@with_options("plugins")
def list_catalog(
    kind: Annotated[
        str | None,
        Argument(help="detectors, degradations, sources, benchmarks, suites or lineages."),
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """List the names that a suite can use."""
    entries_by_kind = catalog(kind, **options)
    if as_json:
        print_json(entries_by_kind[kind] if kind else entries_by_kind)
        return
    for title, entries in entries_by_kind.items():
        rows = [[entry["name"], _describe_entry(entry)] for entry in entries]
        print_document([Heading(title.capitalize()), Table(["name", "about"], rows, labels=2)])


def _describe_entry(entry: dict[str, Any]) -> str:
    lines, cards = [entry["description"]], entry.get("cards", ())
    for key, field in entry.get("settings", {}).items():
        lines += [f"  {key}: {'(required)' if field['required'] else json.dumps(field['default'])}"]
    lines += [f"  /{name}: {description}" for name, description in entry.get("subsets", {}).items()]
    keys = ("origin", "paper", "weights", "size", "licence", "citation", "access")
    lines += [f"{key}: {entry[key]}" for key in keys if entry.get(key)]
    # Variants usually share their paper and licence.
    lines += dict.fromkeys(f"paper: {card['paper']}\nlicence: {card['terms']}" for card in cards)
    return "\n".join([*lines, *map(_describe_checkpoint, cards)])


def _describe_checkpoint(card: dict[str, Any]) -> str:
    lineages = card["trained_on"]
    parts = [
        card["download_size"],
        "training set not known" if lineages is None else f"trained on {', '.join(lineages)}",
        "unverified" if card["verified"] == "unverified" else f"checked with {card['verified']}",
    ]
    if card["known_outputs"]:
        parts.append("has outputs for `weights verify`")
    for role in ("checkpoint", "backbone"):
        if card[role] and not (card[role]["sha256"] or card[role]["git_blob"]):
            parts.append(f"no checksum for its {role}")
    return f"{card['variant'] or 'weights'}: {'; '.join(parts)}"
