"""The commands that save and apply a model: `train`, `calibrate`, `detect` and `explain`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import aigc_bench
from aigc_bench.api.predictor import Detection
from aigc_bench.cli.options import DATA, HARDWARE, SUITE, Suite, parse_settings, with_options
from aigc_bench.cli.output import print_json
from aigc_bench.io.log import logger
from aigc_bench.report.calibration import build_model_summary
from aigc_bench.report.document import Table
from aigc_bench.report.terminal import print_document
from aigc_bench.suite.saved_model import SavedModel

Images = Annotated[list[Path], Argument(metavar="PATH...", help="Image files or directories.")]
JsonLines = Annotated[bool, Option("--json", help="Print one JSON object per line.")]
ModelOutput = Annotated[Path, Option(metavar="DIR", help="The model directory to write.")]
ReviewBudget = Annotated[
    float | None,
    Option(metavar="FRACTION", help="The fraction of real images that may go to review."),
]
ModelSettings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="key=value",
        help="Set a named detector's setting, or a secret, which a model never stores.",
    ),
]
_MODEL = Option(metavar="DIR", help="A model directory that `train` or `calibrate` wrote.")
_VERDICT_LABELS = {"flag": "flagged", "clear": "clear", "review": "for review"}


@with_options("settings", *SUITE, *HARDWARE)
def train_model(
    suite: Suite,
    out: ModelOutput,
    detector: Annotated[
        str | None, Option(metavar="NAME", help="The detector, if the suite has several.")
    ] = None,
    fresh: Annotated[bool, Option("--fresh", help="Use no cached fit or score.")] = False,
    review_budget: ReviewBudget = None,
    **options: Any,
) -> None:
    """Fit a detector, calibrate its threshold, and save it for `detect` and for suites."""
    options["fresh"] = ["all"] if fresh else []
    options |= {"detector": detector, "review_budget": review_budget}
    _print_model(aigc_bench.train(suite, out=out, **options), out)


@with_options(*DATA, *HARDWARE, "batch_size")
def calibrate_model(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A model directory, or a published detector's name.")
    ],
    data: Annotated[
        str,
        Option(metavar="PATH", help="Your real images, or a dataset with generated ones too."),
    ],
    out: ModelOutput,
    target_fpr: Annotated[
        float | None, Option(metavar="FRACTION", help="Default: the model's, or 0.01.")
    ] = None,
    confidence: Annotated[
        float | None,
        Option(metavar="P", help="Bound the FPR itself with this probability, not only its mean."),
    ] = None,
    conditions: Annotated[
        list[str] | None,
        Option("--condition", metavar="NAME", help="Hold the FPR under it too. Repeatable."),
    ] = None,
    suite: Annotated[str, Option(help="The suite that defines --condition.")] = "robustness",
    review_budget: ReviewBudget = None,
    tiles: Annotated[
        bool, Option("--tiles", help="Also set the thresholds of `detect --tiles`.")
    ] = False,
    settings: ModelSettings = None,
    **options: Any,
) -> None:
    """Save a copy of a model whose threshold is set on your own real images."""
    options |= {"target_fpr": target_fpr, "confidence": confidence, "review_budget": review_budget}
    options |= {"conditions": conditions or (), "suite": suite, "tiles": tiles}
    options["settings"] = parse_settings(settings)
    _print_model(aigc_bench.calibrate(model, data=data, out=out, **options), out)


def _print_model(model: SavedModel, out: Path) -> None:
    directory = out if model.folder == out.absolute() else model.folder
    print_document(build_model_summary(model.record, str(directory)))
    if model.record.guessing_note:
        print_document([f"Do not rely on it: {model.record.guessing_note}"])
        raise Exit(1)


@with_options("plugins", "cache", *HARDWARE, "batch_size")
def detect_images(
    paths: Images,
    model: Annotated[Path | None, _MODEL] = None,
    detector: Annotated[
        str | None, Option(metavar="NAME", help="A published detector, at its authors' threshold.")
    ] = None,
    tiles: Annotated[
        bool, Option("--tiles", help="Cover each image with tiles, and report the highest.")
    ] = False,
    as_json: JsonLines = False,
    settings: ModelSettings = None,
    **options: Any,
) -> None:
    """Give each image a verdict: clear, flag or review."""
    options |= {"model": model, "detector": detector, "settings": parse_settings(settings)}
    detections = aigc_bench.detect(paths, tiles=tiles, **options)
    if as_json:
        for detection in detections:
            print_json({k: v for k, v in asdict(detection).items() if k != "tiles"}, indent=None)
    else:
        _print_detections(detections, tiles)
    for detection in detections:
        if detection.reason:
            label = _VERDICT_LABELS[detection.verdict or "review"]
            logger.info(f"{detection.path} is {label}: {detection.reason}.")
        if detection.error:
            logger.error(f"{detection.path} has no verdict: {detection.error}.")
    counts = Counter({"flagged": 0})
    counts.update(_VERDICT_LABELS.get(item.verdict or "", "with no verdict") for item in detections)
    totals = ", ".join(f"{count:,} {label}" for label, count in counts.items())
    logger.info(f"{len(detections):,} image{'' if len(detections) == 1 else 's'}: {totals}.")
    raise Exit(2 if any(detection.error for detection in detections) else 0)


@with_options("settings", "seed", "plugins", "cache", "device", "precision")
def explain_scores(
    paths: Images,
    out: Annotated[Path, Option(metavar="DIR", help="The directory for one PNG per image.")],
    detector: Annotated[
        str | None, Option(metavar="NAME", help="Registered, or from --suite. Default: rigid.")
    ] = None,
    suite: Annotated[str | None, Option(help="The suite that configures --detector.")] = None,
    model: Annotated[Path | None, _MODEL] = None,
    tiles: Annotated[bool, Option("--tiles", help="Draw each tile's score, with --model.")] = False,
    as_json: JsonLines = False,
    **options: Any,
) -> None:
    """Draw a heat map of the regions that determine each image's score."""
    options |= {"detector": detector, "suite": suite, "model": model, "tiles": tiles}
    results = aigc_bench.explain(paths, out=out, **options)
    if as_json:
        for result in results:
            print_json(asdict(result), indent=None)
    elif drawn := [result for result in results if result.picture]:
        values = [{"score": result.score, **result.figures} for result in drawn]
        _print_values(["picture"], [[str(result.picture)] for result in drawn], values)
    failures = [result for result in results if result.error]
    for failure in failures:
        logger.error(f"{failure.path} has no explanation: {failure.error}.")
    raise Exit(2 if failures else 0)


def _print_detections(detections: Sequence[Detection], with_boxes: bool) -> None:
    headers = ["path", "verdict", "box"][: 3 if with_boxes else 2]
    labels = [
        [d.path or "", d.verdict or "-", ",".join(map(str, d.box or "-"))][: len(headers)]
        for d in detections
    ]
    columns = ("score", "threshold", "probability", "eqi")
    values = [
        {key: getattr(d, key) for key in columns} | {"examined": d.examined_fraction}
        for d in detections
    ]
    _print_values(headers, labels, values)


def _print_values(
    headers: list[str], labels: list[list[str]], values: Sequence[Mapping[str, float | None]]
) -> None:
    """Prints a table with one numeric column for each key that has a value in any row."""
    keys = list({key: 0 for row in values for key, value in row.items() if value is not None})
    rows = [
        [*label, *("-" if row.get(key) is None else f"{row[key]:.4g}" for key in keys)]
        for label, row in zip(labels, values, strict=True)
    ]
    print_document([Table([*headers, *keys], rows)])
