"""`detect`: a model's verdicts on image files."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Unpack

from aigc_bench.api.loaded_model import load_named_suite
from aigc_bench.api.predictor import Detection, Predictor
from aigc_bench.data.decode import has_image_content
from aigc_bench.data.walk import is_image_name, walk
from aigc_bench.io.errors import InputError, format_truncated_list
from aigc_bench.io.log import logger, redirect_stdout_to_stderr
from aigc_bench.io.progress import track_progress
from aigc_bench.plugins.registry import PluginSource
from aigc_bench.runtime.hardware import Resources
from aigc_bench.suite.load import load_model_suite

Paths = str | Path | Sequence[str | Path]


def detect(
    paths: Paths,
    *,
    model: str | Path | None = None,
    detector: str | None = None,
    tiles: bool = False,
    settings: Mapping[str, Any] | None = None,
    secrets: Mapping[str, Any] | None = None,
    plugins: Sequence[PluginSource] = (),
    **resources: Unpack[Resources],
) -> list[Detection]:
    """Scores files, and the images in directories, with a saved model or a published detector.

    `settings` are the published detector's. `secrets` are the settings, such as `api_key`, that a
    model directory does not store. With `tiles`, the highest tile of each image decides.
    """
    values = {**(settings or {}), **(secrets or {})}
    if model is not None and detector is None:
        suite = load_model_suite(model, values, plugins)
    elif detector is not None and model is None:
        suite = load_named_suite(detector, values, plugins)
    else:
        raise InputError("pass either --model DIR or --detector NAME.")
    files = collect_image_paths(paths)
    with redirect_stdout_to_stderr(), Predictor(suite, resources, tiles) as predictor:
        for warning in predictor.warnings:
            logger.warning(warning)
        return list(_predict_in_threads(predictor, files))


def _predict_in_threads(predictor: Predictor, files: Sequence[Path]) -> Iterator[Detection]:
    """Threads decode batches while another batch is scored."""
    workers = predictor.hardware.workers
    batches = itertools.batched(files, predictor.hardware.batch_size)
    pool = ThreadPoolExecutor(workers + 1)
    try:
        with track_progress("Scoring", len(files), "images") as advance:
            for detections in (pool.map if workers else map)(predictor.predict, batches):
                advance(len(detections))
                yield from detections
    finally:
        pool.shutdown(cancel_futures=True)


def collect_image_paths(paths: Paths) -> list[Path]:
    """The files that a user names, and the images in named directories, whatever their suffix."""
    roots = [Path(paths)] if isinstance(paths, str | Path) else list(map(Path, paths))
    images, others = list[Path](), list[Path]()
    for path in roots:
        if not path.is_dir():
            images.append(path)
            continue
        for file in (path.joinpath(*parts, name) for parts, names in walk(path) for name in names):
            (images if is_image_name(file.name) or has_image_content(file) else others).append(file)
    if others:
        logger.info(
            f"Skipped files that are not images: {format_truncated_list(map(str, others), 100)}."
        )
    if not images:
        raise InputError(f"{', '.join(map(str, roots))}: found no images. Check the path.")
    return images
