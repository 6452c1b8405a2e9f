"""Metadata about a trained detector, which reports show beside its metrics."""

from itertools import product
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from aigc_bench.io.progress import format_bytes
from aigc_bench.plugins.cropping import Box, Size, compute_centre_box, compute_window_box


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class PinnedFile(_FrozenModel):
    """A file at a fixed URL, with its checksum if one is known."""

    address: str
    sha256: str | None = Field(None, pattern="^[0-9a-f]{64}$")
    git_blob: str | None = Field(None, pattern="^[0-9a-f]{40}$")
    """What `git hash-object` gives, for a file whose SHA-256 is not known."""
    bytes: int | None = None
    estimated_bytes: int | None = None
    """From its parameter count, if `bytes` is not known."""
    member: str | None = None
    """The file's path in the URL's zip archive or Drive folder. The checksum is this file's."""
    archive_bytes: int | None = None
    """The size of an archive with other files of use. It is kept, so that it is downloaded once."""

    @property
    def has_checksum(self) -> bool:
        return bool(self.sha256 or self.git_blob)


class KnownOutput(_FrozenModel):
    """What the authors' own code and weights give for one image."""

    image: PinnedFile | str
    """A file to download, or the path of one of the built-in sample images."""
    value: float
    kind: Literal["logit", "probability"] = "logit"


class PublishedMetric(_FrozenModel):
    """A metric that the authors report for a checkpoint, on undegraded images."""

    benchmark: str
    """A source, such as `bench:genimage/paper`, or the name of a test set that has none."""
    metric: Literal["accuracy", "balanced accuracy", "AP", "AUC"]
    """Accuracies are at probability 0.5."""
    value: float = Field(ge=0, le=1)
    mean_over: str | None = "generator"
    """The column whose slices the authors average. None if they pool all images."""


class ModelCard(_FrozenModel):
    """Where a published checkpoint comes from, and how it was verified.

    Runs store their cards, so a new field needs a default, and no field may be removed.
    """

    paper: str
    licence: str
    allows_commercial_use: bool | None
    """None if the authors state no licence."""
    trained_on: list[str] | None
    """Lineages or generators. None if they are not known: then nothing counts as unseen."""
    verified: Literal["authors' weights", "seeded weights", "unverified"]
    """The weights with which its scores were shown to equal those of the authors' code."""
    training_data: str = ""
    """A description of the training set."""
    preprocessing: str = ""
    caveat: str = ""
    """A caveat on this detector's metrics, in full sentences."""
    checkpoint: PinnedFile | None = None
    backbone: PinnedFile | None = None
    """Frozen weights that the checkpoint needs and does not contain."""
    known_outputs: list[KnownOutput] = []
    published: list[PublishedMetric] = []
    """The authors' own results. The first is their headline."""

    @property
    def terms(self) -> str:
        """The licence, with any restriction on commercial use."""
        if self.allows_commercial_use is False:
            return f"{self.licence} (not for commercial use)"
        return self.licence

    @property
    def download_size(self) -> str:
        """That of its checkpoint and backbone, such as `1.2 GB` or `about 94 MB`."""
        files = [file for file in (self.checkpoint, self.backbone) if file]
        exact = [file.archive_bytes or file.bytes for file in files]
        sizes = [size or file.estimated_bytes or 0 for size, file in zip(exact, files, strict=True)]
        if not sizes or not all(sizes):
            return "size not known"
        return ("" if all(exact) else "about ") + format_bytes(sum(sizes))


class InputRule(_FrozenModel):
    """How a detector crops and resizes the images that it is given."""

    description: str
    """Such as "the centre 224 px, with no resize"."""
    smallest_side: int | None = None
    """An image with a shorter side is too small for it, and is counted."""
    small_images_are: str = "enlarged"
    """What happens to those, such as "padded with black"."""
    crop_side: int | None = None
    """The side of the centre square that it crops at native resolution, if it does."""
    crop_fraction: float | None = None
    """If it resizes first: the centre square's side, as a fraction of the short side."""
    crops_corners: bool = False
    """Whether it also takes a square of `crop_side` at each corner."""
    tile_side: int | None = None
    """If it takes every whole square of a grid from the top left: their side."""
    min_tile_count: int = 1
    """With fewer whole squares, it takes one at the centre and one at each corner instead."""

    def list_boxes(self, size: Size) -> list[Box]:
        """The parts of an image of `size` that the detector sees."""
        if self.crop_fraction:
            return [compute_window_box(size, round(self.crop_fraction * min(size)))]
        if side := self.tile_side:
            columns, rows = (max(1, length // side) for length in size)
            if columns * rows < self.min_tile_count:
                return _list_five_crops(size, side)
            return [(0, 0, min(size[0], columns * side), min(size[1], rows * side))]
        if not (side := self.crop_side):
            return [(0, 0, *size)]
        if self.crops_corners and min(size) >= side:
            return _list_five_crops(size, side)
        return [compute_centre_box(size, (side, side))]


def _list_five_crops(size: Size, side: int) -> list[Box]:
    """The centre, then the corners, each clamped to `size`."""
    width, height = (min(length, side) for length in size)
    corners = product((0, size[0] - width), (0, size[1] - height))
    centre = compute_centre_box(size, (side, side))
    return [centre, *((left, top, left + width, top + height) for left, top in corners)]
