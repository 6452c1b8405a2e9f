"""The commands that read datasets: `data index`, `data audit`, `export` and `preview`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import aigc_bench
from aigc_bench.cli.options import DATA, SUITE, Json, Suite, with_options
from aigc_bench.cli.output import print_json
from aigc_bench.io.errors import InputError
from aigc_bench.io.files import write_file_atomically
from aigc_bench.io.log import logger
from aigc_bench.report.terminal import print_document

Dataset = Annotated[str, Argument(metavar="PATH", help="A dataset, or a suite that names one.")]


@with_options(*DATA)
def index_dataset(
    data: Dataset,
    out: Annotated[Path, Option(metavar="FILE", help="A new .csv or .parquet file.")],
    **options: Any,
) -> None:
    """Write any source as a manifest."""
    image_count = aigc_bench.index(data, out=out, **options)
    logger.info(f"Listed {image_count:,} images in {out}")


@with_options(*DATA)
def audit_dataset(
    data: Dataset,
    balance: Annotated[
        str, Option(metavar="NAMES", help="First balance the classes by any of aspect,size,format.")
    ] = "",
    as_json: Json = False,
    **options: Any,
) -> None:
    """Measure how well size, shape and format alone predict the label."""
    audit = aigc_bench.audit(data, balance=balance.replace(",", " ").split(), **options)
    if as_json:
        print_json(audit.data.model_dump())
    else:
        print_document(audit.build_document())


@with_options("conditions", *SUITE)
def export_samples(
    suite: Suite,
    out: Annotated[Path, Option(metavar="DIR", help="The output directory.")],
    **options: Any,
) -> None:
    """Write the degraded samples as PNG files, for an external detector."""
    sample_count = aigc_bench.export_views(suite, out=out, **options)
    logger.info(
        f"Saved {sample_count:,} samples in {out}. "
        "Fill in a copy of names.csv, and pass it to the `scores` detector."
    )


@with_options("conditions", "seed", "plugins")
def preview_conditions(
    suite: Suite,
    image: Annotated[Path, Argument(metavar="IMAGE", help="An image file.")],
    out: Annotated[Path, Option(metavar="FILE.png", help="The contact sheet to write.")],
    **options: Any,
) -> None:
    """Draw one image under all of a suite's conditions."""
    if out.resolve() == image.resolve():
        raise InputError(f"{out} is the input image. Choose another --out.")
    if out.suffix.lower() != ".png":
        raise InputError(f"{out}: --out must end in .png, since the sheet must be lossless.")
    sheet = aigc_bench.preview(suite, image, **options)
    with write_file_atomically(out) as temporary_path:
        sheet.save(temporary_path, "PNG")
    logger.info(f"Saved {out}")
