"""Exports and previews a suite's samples as image files."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Unpack

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw, ImageFont, ImageOps

from aigc_bench.api.attack_preview import build_device_samples
from aigc_bench.cache.score_store import Mask
from aigc_bench.data.columns import is_equal
from aigc_bench.data.dataset import load_dataset, require_rankable
from aigc_bench.data.decode import UnreadableImageError
from aigc_bench.data.image_ref import decode_file, open_row_group_copies
from aigc_bench.engine.plan import build_test_mask, build_threshold_mask, get_sample_names
from aigc_bench.engine.run import start_engine
from aigc_bench.engine.samples import PreparedImage
from aigc_bench.io.cache_directory import create_cache_directory
from aigc_bench.io.errors import InputError, format_truncated_list
from aigc_bench.io.files import require_replaceable, write_directory_atomically
from aigc_bench.io.log import logger
from aigc_bench.io.progress import track_progress
from aigc_bench.runtime.hardware import Resources
from aigc_bench.runtime.workers import count_usable_cores, map_unordered
from aigc_bench.suite.load import SuiteOverrides, load_conditions_suite
from aigc_bench.suite.model import Condition, Suite

TILE_SIZE, CAPTION_HEIGHT, MAX_COLUMNS = 224, 22, 6
FIXED_MTIME = 946_684_800


def export_views(
    suite: str | Path,
    *,
    out: str | Path,
    cache: str | Path | None = None,
    **overrides: Unpack[SuiteOverrides],
) -> int:
    """Writes every sample as PNG, under a name that hides its label. Returns their count."""
    loaded, out = load_conditions_suite(suite, **overrides), Path(out)
    require_replaceable(out, "export.json", "directory of exported samples")
    _require_no_scores(out / "names.csv")
    if attacks := format_truncated_list(attack.name for attack in loaded.attacks):
        logger.info(f"Not exported, since they would reveal the label: {attacks}.")
    dataset = load_dataset(loaded, create_cache_directory(cache))
    require_rankable(dataset)
    required_mask = build_test_mask(loaded, dataset.images)
    required_mask = required_mask | build_threshold_mask(loaded, dataset.images)
    indices = np.flatnonzero(required_mask.any(axis=0))
    # Hash order hides the label, but archives and tables are fastest to read in listing order.
    is_file = is_equal(dataset.images, "member", "")
    order = np.where(is_file, -1, np.asarray(dataset.images["order"]))
    indices = indices[np.argsort(order[indices], kind="stable")]
    images, seed = dataset.images.take(indices), loaded.options.seed
    names = [
        get_sample_names(loaded, loaded, condition, images) for condition in loaded.all_conditions
    ]

    def write(index: int) -> Iterator[list[str]]:
        ref = refs[index]
        try:
            image = PreparedImage.prepare(
                ref.decode(), loaded.prepare, loaded.finish, seed, ref.sha256
            )
        except UnreadableImageError as error:
            logger.info(f"Excluded {images['path'][index]}: {error}.")
            return
        files = []
        for condition_index in np.flatnonzero(required_mask[:, indices[index]]).tolist():
            files.append(temporary_path / "views" / f"{names[condition_index][index]}.png")
            steps = conditions[condition_index].steps
            image.apply_condition(steps).save(files[-1], compress_level=1)
            # The modification time would reveal the write order, and so the label.
            os.utime(files[-1], (FIXED_MTIME, FIXED_MTIME))
        yield [file.name for file in files]

    written: list[str] = []
    with (
        _compute_device_steps(loaded, dataset.images, required_mask, cache) as conditions,
        open_row_group_copies(images, create_cache_directory(cache)) as copies,
        write_directory_atomically(out) as temporary_path,
        track_progress("Exporting", len(images), "images") as advance,
    ):
        refs = copies.build_refs(images, read_once=True)
        (temporary_path / "views").mkdir()
        for files in map_unordered(write, range(len(refs)), count_usable_cores()):
            written += files
            advance(1)
        lines = ["name,score\n", *(f"{name},\n" for name in sorted(written))]
        (temporary_path / "names.csv").write_text("".join(lines))
        marker = {"format": "aigc-bench", "views": len(written)}
        (temporary_path / "export.json").write_text(json.dumps(marker))
    return len(written)


@contextmanager
def _compute_device_steps(
    suite: Suite, images: pa.Table, required_mask: Mask, cache: str | Path | None
) -> Iterator[Sequence[Condition]]:
    """Yields the suite's conditions, with the outputs of their networks in the cache."""
    if not any(condition.runs_on_device for condition in suite.all_conditions):
        yield suite.all_conditions
        return
    with start_engine(suite, Resources(cache=cache)) as engine:
        yield [
            engine.device_steps.compute(condition, [suite.prepare], images.filter(mask))
            for condition, mask in zip(suite.all_conditions, required_mask, strict=True)
        ]


def _require_no_scores(names: Path) -> None:
    if names.exists() and not re.fullmatch(rb"name,score\s+(v[\w.]+,\s+)*", names.read_bytes()):
        raise InputError(
            f"{names} has been filled in, and would be replaced. Move it out of the directory, or "
            "choose another --out."
        )


def preview(
    suite: str | Path, image: str | Path, **overrides: Unpack[SuiteOverrides]
) -> Image.Image:
    """Draws a contact sheet of one image under each of the suite's conditions.

    An attack with no `source` is optimised against the first detector that allows it.
    """
    loaded = load_conditions_suite(suite, **overrides | {"data": Path(image).parent})
    try:
        (original, sha256), seed = decode_file(image), loaded.options.seed
    except UnreadableImageError as error:
        raise InputError(f"{image} cannot be read: {error}. Name an image file.") from None
    prepared = PreparedImage.prepare(original, loaded.prepare, loaded.finish, seed, sha256)
    conditions = loaded.conditions + loaded.attacks
    samples = build_device_samples(suite, loaded, Path(image), prepared, overrides)
    columns = min(MAX_COLUMNS, len(conditions))
    rows = -(-len(conditions) // columns)
    sheet = Image.new(
        "RGB", (columns * (TILE_SIZE + 4), rows * (TILE_SIZE + CAPTION_HEIGHT)), "white"
    )
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    for condition_index, condition in enumerate(conditions):
        is_computed = condition.runs_on_device
        sample = (
            samples.get(condition.name)
            if is_computed
            else prepared.apply_condition(condition.steps)
        )
        left, top = (
            condition_index % columns * (TILE_SIZE + 4),
            condition_index // columns * (TILE_SIZE + CAPTION_HEIGHT),
        )
        detail = f"{sample.width}x{sample.height}" if sample else "not evaluated"
        draw.text((left + 2, top + 4), f"{condition.name[:24]}  {detail}", "black", font)
        if sample and max(sample.size) > TILE_SIZE:
            sample = ImageOps.contain(sample, (TILE_SIZE, TILE_SIZE))
        if sample:
            sheet.paste(sample, (left, top + CAPTION_HEIGHT))
    return sheet
