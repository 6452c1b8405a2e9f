"""Renders text, tables and charts as one HTML file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from aigc_bench.io.log import escape_control_characters, logger
from aigc_bench.report.document import Block, Heading, Table, append_checksum, get_segments
from aigc_bench.report.html.renderer import DrawingError, build_vega_script
from aigc_bench.report.html.vega import COLOURS
from aigc_bench.report.html.vega import Chart as Chart


@dataclass(frozen=True)
class Picker:
    labels: Mapping[str, str]
    """The detectors that a reader can show and hide: each one's label in charts, by its name."""


@dataclass(frozen=True)
class Charts:
    charts: Sequence[Chart]
    conditions: Sequence[str] = ()
    """The choices of a selector above the charts."""


@dataclass(frozen=True)
class HeatMap:
    table: Table
    values: Sequence[Sequence[float | None]]
    """The metric behind each cell after the first of a row. Its chance level is 0.5."""


@dataclass(frozen=True)
class Gallery:
    title: str
    pictures: Sequence[tuple[str, str]] = ()
    """Base64 JPEG data, and its caption."""
    detector: str | None = None
    """The name of the detector whose checkbox hides it."""


@dataclass(frozen=True)
class Fragment:
    """Another template of this package, which reads `part.values` and may call `table`."""

    template: str
    values: Mapping[str, Any]


Part = Block | Charts | HeatMap | Gallery | Picker | Fragment


def render_page(title: str, parts: Sequence[Part]) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["segments"] = get_segments
    try:
        script = build_vega_script() if any(isinstance(part, Charts) for part in parts) else ""
    except DrawingError as error:
        logger.warning(f"{error}")
        script, parts = "", [str(error) if isinstance(part, Charts) else part for part in parts]
    page = environment.get_template("page.html").render(
        title=title,
        parts=[(type(part).__name__, part) for part in parts],
        contents=[
            (n, part.text) for n, part in enumerate(parts) if n and isinstance(part, Heading)
        ],
        max_drawn=len(COLOURS),
        vega=script,
    )
    return append_checksum(page + "\n", "<!-- {} -->")
