"""The cosine landscape: RIGID's similarity around real and around generated images."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from typer import Option

from aigc_bench import InputError, load_images, sdk
from aigc_bench.sdk import Example, create_keyed_rng, logger, track_progress, write_file_atomically
from aigc_bench_detectors.backbones import load_backbone
from aigc_bench_detectors.models.inputs import ResizeToSquare

MAX_OFFSET, MIN_STEP = 0.5, 0.005
PANEL_PIXELS = 260


@dataclass(frozen=True)
class Landscape:
    offsets: NDArray[np.float64]
    """The values of alpha, and of beta."""
    cosines: Mapping[str, NDArray[np.float64]]
    """For `real` and `fake`, the mean by alpha and then beta."""
    counts: Mapping[str, int]

    def save(self, directory: str | Path) -> None:
        """Writes `landscape.csv` and `landscape.png`."""
        offsets = self.offsets.tolist()
        rows = [
            {"label": label, "alpha": offsets[i], "beta": offsets[j], "cosine": float(cosine)}
            for label, grid in self.cosines.items()
            for (i, j), cosine in np.ndenumerate(grid)
        ]
        csv_path = Path(directory, "landscape.csv")
        with write_file_atomically(csv_path) as path, path.open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        with write_file_atomically(csv_path.with_suffix(".png")) as path:
            path.write_bytes(draw_landscape(rows, self.counts))


def cosine_landscape(
    images: Sequence[Example],
    *,
    backbone: str = "dinov2-large",
    step: float = 0.1,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
) -> Landscape:
    """The mean of cos(f(x + alpha u + beta v), f(x)). Each image has its own Gaussian u and v."""
    if not MIN_STEP <= step <= MAX_OFFSET:
        raise InputError(f"--step must be in [{MIN_STEP}, {MAX_OFFSET}], got {step}.")
    steps = int(MAX_OFFSET / step + 1e-9)
    offsets = (np.arange(-steps, steps + 1, dtype=np.float64) * step).round(9)
    classes = {
        label: [image for image in images if image.is_fake == (label == "fake")]
        for label in ("real", "fake")
    }
    if not all(classes.values()):
        raise InputError("--data: a landscape needs both real and generated images.")
    name = str(Path(backbone).absolute()) if Path(backbone).is_dir() else backbone
    model = load_backbone(name, sdk.choose_runtime(device, precision))
    cosines = {label: np.zeros((len(offsets), len(offsets))) for label in classes}
    with track_progress("Landscape", len(images), "images") as advance:
        for label, members in classes.items():
            for image in members:
                try:
                    cosines[label] += _compute_grid(image, model, offsets, seed) / len(members)
                except sdk.UnreadableImageError as error:
                    raise InputError(
                        f"--data: the {label} image with SHA-256 {image.sha256} cannot be read "
                        f"({error}). Remove it; `check --near-duplicates` names it."
                    ) from None
                advance(1)
    return Landscape(offsets, cosines, {label: len(members) for label, members in classes.items()})


def _compute_grid(image: Example, model: Any, offsets: NDArray[Any], seed: int) -> NDArray[Any]:
    import torch

    from aigc_bench_detectors.models.perturbations import compute_cosine_distance

    x = model.prepare_inputs(np.stack([ResizeToSquare()(image.image())]))
    rng = create_keyed_rng(seed, image.sha256, "landscape")
    u, v = torch.from_numpy(rng.standard_normal((2, *x.shape), np.float32)).to(x.device)
    betas = torch.from_numpy(offsets).to(x).view(-1, 1, 1, 1)
    with torch.no_grad():
        clean = model.embed(x)
        lines = (model.embed(x + alpha * u + betas * v) for alpha in offsets.tolist())
        distances = torch.stack([compute_cosine_distance(clean, line) for line in lines])
    return 1 - distances.cpu().numpy()


def run_landscape_command(
    out: Annotated[Path, Option(metavar="DIR", help="For landscape.png and landscape.csv.")],
    data: Annotated[
        str | None, Option(metavar="PATH", help="A dataset. Default: the sample images.")
    ] = None,
    limit: Annotated[int, Option(min=2, help="Total images, half of each class.")] = 16,
    backbone: Annotated[str, Option(help="As RIGID's setting.")] = "dinov2-large",
    step: Annotated[float, Option(help="Of alpha and beta. The paper's is 0.01.")] = 0.1,
    seed: int = 0,
    plugins: Annotated[list[Path] | None, Option("--plugin", metavar="FILE.py")] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    precision: Annotated[str, Option(help="auto, bf16 or fp32.")] = "auto",
) -> None:
    """Draw RIGID's similarity around real and around generated images."""
    images = load_images(data, per_class=limit // 2, seed=seed, plugins=plugins or ())
    out.mkdir(parents=True, exist_ok=True)
    cosine_landscape(
        images, backbone=backbone, step=step, seed=seed, device=device, precision=precision
    ).save(out)
    logger.info(f"Saved {out / 'landscape.png'} and {out / 'landscape.csv'}")


def draw_landscape(rows: Sequence[Mapping[str, Any]], counts: Mapping[str, int]) -> bytes:
    """Both landscapes on one colour scale, and their cross-section."""
    axis = {"labelAngle": 0, "labelOverlap": True, "ticks": False, "labelPadding": 4}
    size = {"width": PANEL_PIXELS, "height": PANEL_PIXELS}
    maps = [
        {
            **size,
            "title": f"{label} ({count:,} images)",
            "transform": [{"filter": {"field": "label", "equal": label}}],
            "mark": "rect",
            "encoding": {
                "x": {"field": "alpha", "type": "ordinal", "axis": axis},
                "y": {"field": "beta", "type": "ordinal", "axis": axis, "sort": "descending"},
                "fill": {"field": "cosine", "type": "quantitative", "scale": {"scheme": "viridis"}},
            },
        }
        for label, count in counts.items()
    ]
    section = {
        **size,
        "title": "along beta = 0",
        "transform": [{"filter": {"field": "beta", "equal": 0}}],
        "mark": "line",
        "encoding": {
            "x": {"field": "alpha", "type": "quantitative"},
            "y": {"field": "cosine", "type": "quantitative", "scale": {"zero": False}},
            "color": {"field": "label", "scale": {"range": ["#e69f00", "#0072b2"]}},
            "strokeDash": {"field": "label"},
        },
    }
    return sdk.draw_charts([{"data": {"values": rows}, "hconcat": [*maps, section]}], "png")[0]
