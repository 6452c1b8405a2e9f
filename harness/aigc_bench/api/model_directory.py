"""Writes the model directory of `train` and `calibrate`."""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from aigc_bench.cache.fit_store import METADATA_FILE
from aigc_bench.data.synthetic import write_synthetic_images
from aigc_bench.engine.results import DetectorFailedError, ResolvedDetector
from aigc_bench.engine.run import Engine
from aigc_bench.io.cache_directory import hash_path
from aigc_bench.io.errors import InputError, PluginError
from aigc_bench.io.files import write_directory_atomically
from aigc_bench.plugins.capabilities import Portable, call_optional
from aigc_bench.runs.records.model import ModelRecord, ReferenceScores
from aigc_bench.suite.model import DetectorConfig
from aigc_bench.suite.saved_model import RECORD_FILE, SEEN_IMAGES_FILE


def require_image_detector(config: DetectorConfig) -> None:
    if config.skipped:
        raise InputError(f"{config.name} cannot run: {config.skipped}")
    if not config.needs_pixels:
        raise InputError(f"{config.name} reads no pixels, so it cannot score a new image.")


def score_synthetic_images(engine: Engine, resolved: ResolvedDetector) -> ReferenceScores:
    try:
        return engine.context.score_clean(resolved, write_synthetic_images(engine.keys.cache))
    except DetectorFailedError as failure:
        raise PluginError(f"{resolved.name} failed, so no model was saved: {failure}") from None


def write_model_directory(
    out: Path, resolved: ResolvedDetector, record: ModelRecord, seen_images: pa.Table, cache: Path
) -> None:
    previous_files = (
        ModelRecord.read(out / RECORD_FILE).files if (out / RECORD_FILE).exists() else {}
    )
    with write_directory_atomically(
        out, {name.partition("/")[0] for name in previous_files}
    ) as directory:
        config = record.row | _copy_detector_files(resolved, directory)
        pq.write_table(seen_images, directory / SEEN_IMAGES_FILE)
        # Plots are not hashed, since users may delete them.
        files = [p for p in sorted(directory.rglob("*")) if p.is_file() and p.suffix != ".png"]
        digests = {p.relative_to(directory).as_posix(): hash_path(p, cache) for p in files}
        complete = record.model_copy(update={"row": config, "files": digests})
        (directory / RECORD_FILE).write_text(complete.to_json())


def _copy_detector_files(resolved: ResolvedDetector, directory: Path) -> dict[str, object]:
    """Returns the settings that must change to name the copies."""
    if model := resolved.config.model:
        for name in model.record.files:
            if not (target := (directory / name).resolve()).is_relative_to(directory):
                raise InputError(f"{model.folder}: {RECORD_FILE} lists '{name}', which is outside.")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(model.folder / name, target)
        return {}
    if resolved.saved_fit:
        ignored = shutil.ignore_patterns(METADATA_FILE)
        shutil.copytree(resolved.saved_fit, directory, dirs_exist_ok=True, ignore=ignored)
    return dict(call_optional(resolved.config.detector, Portable.bundle, directory))
