"""`report`: rebuilds what people read from a run's scores and record."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from aigc_bench.api.leave_one_out import Folds
from aigc_bench.api.run_result import Run, open_run, write_reports
from aigc_bench.api.seeds import SeedRuns
from aigc_bench.api.train_on_each import CrossGeneratorRuns
from aigc_bench.data.dataset import get_image_refs, scan_dataset_images
from aigc_bench.data.image_ref import ImageRef
from aigc_bench.data.manifest import read_manifest
from aigc_bench.io.cache_directory import create_cache_directory
from aigc_bench.plugins.registry import PluginSource
from aigc_bench.report.html.thumbnails import build_error_galleries
from aigc_bench.runs.directory import RECORD_FILE
from aigc_bench.suite.load import load_recorded_sources


def open_results(directory: str | Path) -> Run | SeedRuns | Folds | CrossGeneratorRuns:
    """Reads a run, or the directory of `--seeds`, `--leave-one-out` or `--train-on-each`."""
    if not Path(directory, RECORD_FILE).exists():
        for series_type in (SeedRuns, Folds, CrossGeneratorRuns):
            if Path(directory, series_type.index_file).exists():
                return series_type.read(Path(directory))
    return open_run(directory)


def rebuild(run: str | Path | Run) -> Run:
    """Writes the leaderboards and the page again. It needs neither models nor images."""
    run = run if isinstance(run, Run) else open_run(run)
    write_reports(run)
    return run


def with_thumbnails(
    run: Run,
    *,
    data: str | Path | None = None,
    cache: str | Path | None = None,
    plugins: Sequence[PluginSource] = (),
) -> Run:
    """A run whose page shows each detector's worst errors. `data` says where the images moved."""
    refs = locate_run_images(run, data, cache, plugins)
    return replace(run, galleries=build_error_galleries(run, refs))


def locate_run_images(
    run: Run, data: str | Path | None, cache: str | Path | None, plugins: Sequence[PluginSource]
) -> dict[str, ImageRef]:
    """Where each of a run's images is now, by its SHA-256."""
    sources = load_recorded_sources(run.record.suite.data, data, plugins)
    cache = create_cache_directory(cache)
    images, _ = scan_dataset_images(read_manifest(sources, cache).images, sources, cache)
    return {ref.sha256: ref for ref in get_image_refs(images)}
