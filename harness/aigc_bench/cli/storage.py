"""The `cache` and `weights` commands."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated, Any

from typer import Argument, Exit, Option

import aigc_bench
from aigc_bench.api.weights import WeightsCheck
from aigc_bench.cache.pruning import KINDS
from aigc_bench.cli.options import Json, Suite, with_options
from aigc_bench.cli.output import print_json
from aigc_bench.io.cache_directory import resolve_cache_path
from aigc_bench.io.errors import InputError
from aigc_bench.io.progress import format_bytes
from aigc_bench.report.document import Document, Heading, Table
from aigc_bench.report.markdown import to_markdown
from aigc_bench.report.terminal import print_document
from aigc_bench.runtime.device import choose_runtime


@with_options("cache")
def show_cache_size(as_json: Json = False, **options: Any) -> None:
    """Show the cache directory and its size."""
    cache = options.get("cache")
    directory, entries = resolve_cache_path(cache), aigc_bench.cache_entries(cache)
    sizes = {kind: sum(entry.bytes for entry in entries if entry.kind == kind) for kind in KINDS}
    sizes["total"] = sum(sizes.values())
    if as_json:
        print_json({"folder": str(directory), "bytes": sizes})
    else:
        rows = [[kind, format_bytes(size)] for kind, size in sizes.items()]
        print_document([Heading(str(directory)), Table(["kind", "size"], rows)])


@with_options("cache")
def prune_cache(
    older_than: Annotated[
        float | None, Option(metavar="DAYS", help="Delete entries unused for this long; 0: all.")
    ] = None,
    max_size: Annotated[
        float | None, Option(metavar="GB", help="Delete least recently used entries to this size.")
    ] = None,
    **options: Any,
) -> None:
    """Shrink the cache. By default, delete entries that were unused for 30 days."""
    deleted = aigc_bench.prune_cache(older_than=older_than, max_size=max_size, **options)
    byte_count = sum(entry.bytes for entry in deleted)
    print(f"Deleted {len(deleted):,} entries, {format_bytes(byte_count)}.")


@with_options("detectors", "settings", "plugins")
def download_weights(suite: Suite, **options: Any) -> None:
    """Download the weights of a suite's detectors, so that it can run offline."""
    results = aigc_bench.download_weights(suite, **options)
    rows = []
    for result in results:
        size = format_bytes(sum(path.stat().st_size for path in result.files.values()))
        licence = result.card.terms if result.card else ""
        if result.files or result.problem:
            rows.append([result.row, "missing" if result.problem else size, licence])
    problems = [f"{result.row}: {result.problem}" for result in results if result.problem]
    print_document([Table(["detector", "weights", "licence"], rows, labels=3), *problems])
    raise Exit(1 if problems else 0)


@with_options("settings", "plugins", "device")
def verify_weights(
    detector: Annotated[
        str | None, Argument(metavar="DETECTOR", help="Registered, or from --suite.")
    ] = None,
    verifies_all: Annotated[
        bool,
        Option("--all", help="Download, load and try each detector of --suite (published-all)."),
    ] = False,
    suite: Annotated[str | None, Option(help="The suite that configures DETECTOR.")] = None,
    **options: Any,
) -> None:
    """Score the images that have reference outputs from the authors, and compare."""
    if verifies_all == bool(detector):
        raise InputError("`weights verify` takes either DETECTOR or --all. Give exactly one.")
    if not detector:
        checks = aigc_bench.verify_all_weights(suite or "published-all", **options)
        print(to_markdown(_describe_checks(checks, options.get("device", "auto"))))
        raise Exit(0 if all(check.has_passed for check in checks) else 1)
    outputs = aigc_bench.verify_weights(detector, suite=suite, **options)
    rows = [
        [
            item.image,
            f"{item.expected:.4f}",
            f"{item.actual:.4f}",
            "yes" if item.is_within_tolerance else "NO",
        ]
        for item in outputs
    ]
    match_count = sum(output.is_within_tolerance for output in outputs)
    headers = ["image", f"authors' {outputs[0].kind}", "actual", "agrees"]
    print_document([Table(headers, rows), f"{match_count} of {len(outputs)} outputs agree."])
    raise Exit(1 if match_count < len(outputs) else 0)


def _describe_checks(checks: Sequence[WeightsCheck], device: str) -> Document:
    rows = [
        [
            check.detector,
            _describe_result(check),
            format_bytes(check.byte_count) if check.byte_count else "",
            " ".join(sha256[:8] for sha256 in check.file_hashes),
            " ".join(f"{score:.3f}" for score in check.scores),
        ]
        for check in checks
    ]
    packages = ("aigc-bench", "torch", "timm", "open-clip-torch", "transformers")
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    passed_count = sum(check.has_passed for check in checks)
    return [
        Table(["detector", "result", "size", "SHA-256", "scores"], rows, labels=5),
        *(f"{check.detector}: {check.problem}" for check in checks if check.problem),
        f"{passed_count} of {len(checks)} detectors passed, in fp32 on "
        f"{choose_runtime(device).device}. {versions}.",
    ]


def _describe_result(check: WeightsCheck) -> str:
    if check.failed_step:
        return f"FAILED to {check.failed_step}"
    if not check.outputs:
        return "runs; no reference outputs"
    match_count = sum(output.is_within_tolerance for output in check.outputs)
    return f"{'agrees' if check.has_passed else 'FAILED'}: {match_count} of {len(check.outputs)}"
