"""Generates images that differ from a real photo only by an autoencoder's artifacts."""

import csv
import hashlib
import io
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched, product
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, JpegImagePlugin
from pydantic import Field
from typer import Argument, Option

from aigc_bench import InputError, ModelName, Source, sdk
from aigc_bench_detectors.models.hub import DIFFUSERS_FILES, fetch_model_files
from aigc_bench_detectors.models.inputs import SIZE
from aigc_bench_detectors.trainable.training_inputs import map_through_network
from aigc_bench_detectors.training_free.aeroblade import (
    DEFAULT_AUTOENCODER,
    STRIDE,
    CentreCrop,
    get_generator_name,
)

VERSION = 2
"""Increment when a photo would give different outputs, to invalidate the stored ones."""
JPEG_GRID = 16
PHOTOS_PER_BATCH, MAX_WORKERS = 8, 4
Pixels = NDArray[np.uint8]
Record = dict[str, str]
COLUMNS = ("path", "label", "generator", "lineage", "group", "pair")
DEFAULT_FRACTION = 0.25
Region = tuple[slice, slice]
"""The rows and columns of a crop that are reconstructed."""


class PendingImage(NamedTuple):
    """A reconstruction that is not yet on disk."""

    path: Path
    autoencoder: str
    pixels: Pixels
    region: Region
    jpeg_options: Mapping[str, Any]


class WindowBatch(NamedTuple):
    records: list[Record]
    pending: list[PendingImage]
    messages: list[str]


@dataclass(frozen=True)
class Synthesizer:
    weights: Mapping[str, Mapping[str, Path]]
    """Each autoencoder's files, by generator name."""
    size: int
    windows: int | None
    """Windows per photo, assigned to autoencoders round-robin. None: the centre, through all."""
    fraction: float | None
    """The fraction of each window's area that is reconstructed, with a mask. None: all of it."""

    @classmethod
    def create(
        cls,
        autoencoders: Sequence[str],
        size: int,
        windows: int | None,
        fraction: float | None = None,
    ) -> "Synthesizer":
        models = [os.path.abspath(name) if os.path.isdir(name) else name for name in autoencoders]
        names = {get_generator_name(model): model for model in models}
        if size < STRIDE:
            raise InputError(f"size must be >= {STRIDE}, got {size}.")
        if windows is not None and windows < 1:
            raise InputError(f"windows must be >= 1, got {windows}.")
        if fraction is not None and not 0 < fraction < 1:
            raise InputError(f"fraction must be above 0 and below 1, got {fraction}.")
        if len(names) < len(models):
            raise InputError(f"autoencoders must have distinct names, got {', '.join(models)}.")
        weights = {name: fetch_model_files(model, DIFFUSERS_FILES) for name, model in names.items()}
        return cls(weights, size, windows, fraction)

    def describe(self) -> dict[str, Any]:
        """Every input that determines the outputs, apart from the photos."""
        hashes = {name: list(map(sdk.hash_file, w.values())) for name, w in self.weights.items()}
        inputs = {"version": VERSION, "size": self.size, "windows": self.windows, "weights": hashes}
        return inputs | ({"region_fraction": self.fraction} if self.fraction else {})

    def write_images(
        self, files: Sequence[Path], out: Path, runtime: sdk.Runtime, workers: int | None = None
    ) -> list[Record]:
        """Writes the missing PNG files of both classes, and returns a record for every file."""
        batches = list(batched(files, PHOTOS_PER_BATCH))
        results = map_through_network(
            lambda batch: self._load_batch(batch, out),
            lambda loaded: self._write_reconstructions(loaded, runtime),
            batches,
            runtime,
            min(os.cpu_count() or 1, MAX_WORKERS) if workers is None else workers,
        )
        by_path: dict[str, Record] = {}
        with sdk.track_progress("Matched images", len(files), "photos") as advance:
            for batch, result in zip(batches, results, strict=True):
                by_path |= {record["path"]: record for record in result.records}
                for message in result.messages:
                    sdk.logger.warning(message)
                advance(len(batch))
        if not by_path:
            raise InputError(f"{files[0].parent}: none of its images can be read. Repair them.")
        return list(by_path.values())

    def _load_batch(self, files: Sequence[Path], out: Path) -> WindowBatch:
        batch, names = WindowBatch([], [], []), list(self.weights)
        for file in files:
            try:
                windows = list(self._crop_windows(sdk.ImageRef(str(file)).decode()))
            except sdk.UnreadableImageError as error:
                batch.messages.append(f"Excluded {file}: {error}.")
                continue
            jpeg, group = _read_jpeg_options(file), _hash_pixels(windows[0])
            for index, pixels in enumerate(windows, start=int(group, 16)):
                pair = _hash_pixels(pixels)
                keys = {"group": group, "pair": pair, "source_file": str(file.absolute())}
                _save(out / "real" / f"{pair}.png", pixels)
                batch.records.append({"path": f"real/{pair}.png", "label": "real", **keys})
                rng = sdk.create_keyed_rng(pair, "region")
                region = select_region(pixels.shape[:2], self.fraction or 1, rng)
                if self.fraction:
                    keys["mask"], mask = f"masks/{pair}.png", np.zeros(pixels.shape[:2], np.uint8)
                    mask[region] = 255
                    _save(out / keys["mask"], mask)
                for name in [names[index % len(names)]] if self.windows else names:
                    path = f"fake/{name}/{pair}.png"
                    batch.records.append({"path": path, "label": "fake", "generator": name, **keys})
                    if not (out / path).exists():
                        batch.pending.append(PendingImage(out / path, name, pixels, region, jpeg))
        return batch

    def _crop_windows(self, photo: Image.Image) -> Iterator[Pixels]:
        """Non-overlapping crops, evenly spaced over the photo and aligned to the JPEG grid."""
        height, width, _ = (centre := CentreCrop(self.size)(photo)).shape
        if min(photo.size) < STRIDE:
            yield centre
            return

        def compute_offsets(length: int, side: int) -> list[int]:
            step = -(-side // JPEG_GRID) * JPEG_GRID
            count = (length - side) // step + 1 if self.windows else 1
            first = (length - side - (count - 1) * step) // 2 // JPEG_GRID * JPEG_GRID
            return [first + index * step for index in range(count)]

        corners = list(product(*map(compute_offsets, (photo.height, photo.width), (height, width))))
        count = min(self.windows or 1, len(corners))
        for index in range(count):
            top, left = corners[(2 * index + 1) * len(corners) // (2 * count)]
            yield np.asarray(photo.crop((left, top, left + width, top + height)))

    def _write_reconstructions(self, batch: WindowBatch, runtime: sdk.Runtime) -> WindowBatch:
        groups = defaultdict(list)
        for image in batch.pending:
            groups[image.autoencoder, image.pixels[image.region].shape].append(image)
        for (name, _), images in groups.items():
            inputs = np.stack([image.pixels[image.region] for image in images])
            outputs = _reconstruct(self.weights[name], inputs, runtime)
            for image, reconstructed in zip(images, outputs, strict=True):
                pixels = image.pixels.copy()
                pixels[image.region] = _match_encoding(image, reconstructed)
                _save(image.path, pixels)
        return batch._replace(pending=[])


def select_region(shape: Sequence[int], fraction: float, rng: np.random.Generator) -> Region:
    """A rectangle of whole latent cells on the JPEG grid, from a full-width to a full-height strip.

    A quarter with the image's own aspect ratio would always cover the centre, wherever it lay.
    """

    def select_range(length: int, target_side: float) -> slice:
        side = min(length, max(1, round(target_side / STRIDE)) * STRIDE)
        # Clamping a uniform midpoint covers the borders more evenly than a uniform corner does.
        start = min(max(0, rng.uniform(0, length) - side / 2), length - side)
        start = int(start // JPEG_GRID) * JPEG_GRID
        return slice(start, start + side)

    height, width = shape
    rows = select_range(height, height * fraction ** rng.uniform())
    return rows, select_range(width, fraction * height * width / (rows.stop - rows.start))


def list_photos(directory: Path) -> list[Path]:
    files = sdk.list_image_files(directory) if directory.is_dir() else []
    if not files:
        raise InputError(f"{directory}: found no images. Pass a directory of real photos.")
    for subdirectory in sorted({file.parent.relative_to(directory) for file in files}):
        if "fake" in map(sdk.parse_label, subdirectory.parts):
            raise InputError(
                f"{directory / subdirectory}: its name labels these images as generated, but they "
                "would be learned as photos. Pass a directory of real photos only, or rename it."
            )
    return files


def _hash_pixels(pixels: Pixels) -> str:
    return hashlib.sha256(pixels.tobytes()).hexdigest()[:20]


def _read_jpeg_options(file: Path) -> dict[str, Any]:
    """The quantisation tables and subsampling of a JPEG file. Empty for other formats."""
    try:
        photo = JpegImagePlugin.JpegImageFile(file)
    except SyntaxError:
        return {}
    with photo:
        return {"qtables": photo.quantization, "subsampling": JpegImagePlugin.get_sampling(photo)}


def _match_encoding(source: PendingImage, reconstructed: Pixels) -> Pixels:
    """An autoencoder removes JPEG artifacts and tints greyscale, which would leak the label."""
    image = Image.fromarray(reconstructed)
    if not np.ptp(source.pixels, axis=-1).any():
        image = image.convert("L")
    if source.jpeg_options:
        image.save(buffer := io.BytesIO(), "JPEG", **source.jpeg_options)
        image = Image.open(buffer)
    return np.asarray(image.convert("RGB"))


def _save(path: Path, pixels: Pixels) -> None:
    if not path.exists():
        with sdk.write_file_atomically(path) as temporary_path:
            Image.fromarray(pixels).save(temporary_path, "PNG", compress_level=1)


def _reconstruct(files: Mapping[str, Path], photos: Pixels, runtime: sdk.Runtime) -> Pixels:
    import torch

    from aigc_bench_detectors.models.autoencoder import load_autoencoder
    from aigc_bench_detectors.models.inference import run_in_microbatches

    autoencoder = load_autoencoder(*files.values(), runtime=runtime)
    images = torch.tensor(photos, device=runtime.device).permute(0, 3, 1, 2) / 127.5 - 1
    with torch.no_grad(), runtime.autocast():
        reconstructed = run_in_microbatches(autoencoder.reconstruct, images, SIZE**2 // 2)
    if not reconstructed.isfinite().all():
        raise sdk.PluginError("the autoencoder returned non-finite values. Try --precision fp32.")
    return ((reconstructed + 1) * 127.5).round().byte().permute(0, 2, 3, 1).cpu().numpy()


class MatchedFakes(Source):
    """A directory of photos, read as crops and their autoencoder reconstructions."""

    takes_path_from_data_option: ClassVar[bool] = True

    autoencoders: list[ModelName] = Field(
        [DEFAULT_AUTOENCODER, "stabilityai/sdxl-vae"], min_length=1
    )
    """diffusers autoencoders, assigned to windows round-robin."""
    size: int = Field(208, ge=8, le=2048)
    """The side of a window."""
    windows: int = Field(1, ge=1, le=1000)
    """The maximum number of non-overlapping windows per photo."""

    def records(self, cache: Path) -> list[Record]:
        files = list_photos(Path(self.path))
        synthesizer = Synthesizer.create(self.autoencoders, self.size, self.windows)
        out = cache / "matched" / sdk.compute_digest(synthesizer.describe())
        runtime = sdk.choose_runtime(self.context.device, self.context.precision)
        records = synthesizer.write_images(files, out, runtime, self.context.workers)
        return [record | {"file": str(out / record["path"])} for record in records]


def synthesize(
    photos: str | Path,
    *,
    out: str | Path,
    autoencoders: Sequence[str] = (DEFAULT_AUTOENCODER,),
    size: int = 512,
    windows: int | None = None,
    partial: bool = False,
    fraction: float | None = None,
    lineage: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Path:
    """Writes both classes as PNG of the same size, and returns the manifest. It can resume.

    With `partial`, only a rectangle is reconstructed, of `fraction` (0.25) of each crop's area.
    """
    if fraction is not None and not partial:
        raise InputError(f"--fraction {fraction} applies only with --partial. Pass both.")
    if partial and fraction is None:
        fraction = DEFAULT_FRACTION
    photos, out = Path(photos), Path(out)
    files = list_photos(photos)
    if out.resolve().is_relative_to(photos.resolve()):
        raise InputError(f"{out} is inside {photos}. Choose an --out outside the photos.")
    synthesizer = Synthesizer.create(autoencoders, size, windows, fraction)
    _prepare_output_directory(out, {"format": "aigc-bench", **synthesizer.describe()})
    records = synthesizer.write_images(files, out, sdk.choose_runtime(device, precision))
    for record in records:
        if "generator" in record:
            record["lineage"] = lineage or sdk.get_lineage(record["generator"])
    with (
        sdk.write_file_atomically(out / "manifest.csv") as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as stream,
    ):
        writer = csv.DictWriter(
            stream, (*COLUMNS, "mask") if partial else COLUMNS, extrasaction="ignore"
        )
        writer.writeheader()
        writer.writerows(records)
    return out / "manifest.csv"


def _prepare_output_directory(out: Path, settings: dict[str, object]) -> None:
    """Requires an empty directory, or one that was started with the same settings."""
    marker, text = out / "synth.json", json.dumps(settings, indent=1)
    is_resumable = marker.is_file() and marker.read_text() == text
    if out.exists() and any(out.iterdir()) and not is_resumable:
        raise InputError(f"--out {out} has other files or used other settings. Choose another.")
    with sdk.write_file_atomically(marker) as temporary_path:
        temporary_path.write_text(text)


def run_synth_command(
    photos: Annotated[Path, Argument(metavar="PHOTOS", help="A directory of real photos.")],
    out: Annotated[Path, Option(metavar="DIR", help="The dataset to write.")],
    autoencoders: Annotated[
        list[str] | None, Option("--autoencoder", metavar="NAME", help="A diffusers autoencoder.")
    ] = None,
    size: Annotated[int, Option(help="The largest side of a crop.")] = 512,
    windows: Annotated[
        int | None, Option(help="Crops per photo, assigned to autoencoders in rotation.")
    ] = None,
    partial: Annotated[
        bool, Option("--partial", help="Reconstruct only a rectangle of each crop, with a mask.")
    ] = False,
    fraction: Annotated[
        float | None, Option(help="That rectangle's fraction of the area. Default: 0.25.")
    ] = None,
    lineage: Annotated[str | None, Option(help="For an autoencoder that the table lacks.")] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    precision: Annotated[str, Option(help="auto, bf16 or fp32.")] = "auto",
) -> None:
    """Generate images that match your photos, by reconstructing them with an autoencoder."""
    manifest = synthesize(
        photos,
        out=out,
        autoencoders=autoencoders or [DEFAULT_AUTOENCODER],
        size=size,
        windows=windows,
        partial=partial,
        fraction=fraction,
        lineage=lineage,
        device=device,
        precision=precision,
    )
    usage = "Its masks are in masks/" if partial else "Train on it with `splits: {by: group}`"
    sdk.logger.info(f"Saved {manifest}. {usage}.")
