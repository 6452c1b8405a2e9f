"""Building blocks for Vega-Lite charts. One definition serves the page and the saved figures."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from aigc_bench.report.document import escape_strings

Spec = dict[str, Any]
# Okabe and Ito's palette. Shapes repeat the distinction, so that colour never carries it alone.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c8c8c", "#b8a800")
SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-right")
DASHED = {"color": "#8c8c8c", "strokeDash": [4, 3], "tooltip": False, "description": "chance"}
COLUMN_POINTS = 238
"""3.3 inches: one column of a two-column paper."""
_PAPER_TEXT = {"labelFontSize": 7, "titleFontSize": 8, "titleFontWeight": 400}
_PAPER_STYLE = {
    "background": "white",
    "font": "Liberation Sans, Helvetica, Arial, sans-serif",
    "view": {"stroke": None},
    "line": {"strokeWidth": 1.2},
    "point": {"size": 18},
    "title": {"fontSize": 9, "subtitleFontSize": 8, "anchor": "start"},
    "axis": {**_PAPER_TEXT, "gridColor": "#e6e6e6", "labelSeparation": 4},
    "legend": {**_PAPER_TEXT, "orient": "bottom", "title": None, "symbolSize": 30}
    | {"layout": {"bottom": {"anchor": "end", "offset": 6}}},
}


@dataclass(frozen=True)
class Chart:
    title: str
    spec: Spec
    """Vega-Lite, with inline data."""
    detector: str | None = None
    """The label of the one detector that it shows, if any."""

    def __post_init__(self) -> None:
        # A control character is invalid in SVG, and crashes the PDF converter.
        for name in ("title", "spec"):
            object.__setattr__(self, name, escape_strings(getattr(self, name)))

    @property
    def paper_overrides(self) -> Spec:
        """What replaces parts of `spec` in a saved figure."""
        title: Spec = {"text": textwrap.wrap(self.title, 46)}
        if any(param["name"] == "condition" for param in self.spec.get("params", ())):
            title["subtitle"] = {"expr": "'condition: ' + condition"}
        return {
            "title": title,
            "width": COLUMN_POINTS,
            "height": round(0.6 * self.spec["height"]),
            "config": _PAPER_STYLE,
        }


class Picked(list[str]):
    """Detector labels, best first, of which a chart draws those that the reader picks."""


def build_chart(
    rows: Sequence[dict[str, Any]],
    *layers: Spec,
    height: int = 240,
    behind: Spec | None = None,
    **encoding: Spec,
) -> Spec:
    """`behind` is a layer with data and encoding of its own, such as the chance line."""
    front = {"encoding": encoding, "layer": layers}
    return {
        "data": {
            "values": [{key: _round_values(value) for key, value in row.items()} for row in rows]
        },
        "width": "container",
        "autosize": {"type": "fit-x", "contains": "padding"},
        # Fitting takes one pass, after which the last label of an axis can still overflow.
        "padding": {"left": 5, "top": 5, "right": 14, "bottom": 5},
        "height": height,
        "layer": [behind, front] if behind else [front],
    }


def bind_to_controls(
    spec: Spec,
    picked: Picked | None = None,
    condition: str | None = None,
    lists: Sequence[str] = (),
) -> Spec:
    """Draws only the picked detectors and one condition, which the page's controls then change.

    The fields in `lists` hold a list in each row of the data, which keeps the page small.
    """
    values: Spec = {}
    transforms: list[Spec] = []
    if picked is not None:
        present = {row["detector"] for row in spec["data"]["values"]}
        values["picked"] = values["slots"] = picked[: len(COLOURS)]
        values["listed"] = [name for name in values["picked"] if name in present]
        transforms.append({"filter": "indexof(picked, datum.detector) >= 0"})
    if condition is not None:
        values["condition"] = condition
        transforms.append({"filter": "datum.condition === condition"})
    if lists:
        transforms.append({"flatten": lists})
    params = [{"name": name, "value": value} for name, value in values.items()]
    return spec | {"params": params, "transform": transforms}


def build_layer(mark: str, style: Spec | None = None, **encoding: Spec) -> Spec:
    return {"mark": {"type": mark, "tooltip": True, **(style or {})}, "encoding": encoding}


def build_chance_line(axis: str) -> Spec:
    """A dashed line at an AUC of 0.5."""
    scale = {"zero": False, "padding": 6, "nice": False}
    position = {"field": "chance", "type": "quantitative", "scale": scale}
    return build_layer("rule", DASHED, **{axis: position}) | {"data": {"values": [{"chance": 0.5}]}}


def build_diagonal(x: Spec, y: Spec, values: Sequence[float]) -> Spec:
    """A dashed line on which both axes are equal."""
    rows = [{x["field"]: value, y["field"]: value} for value in values]
    return build_layer("line", DASHED, x=x, y=y) | {"data": {"values": rows}}


def build_point_layer(names: Sequence[str], **encoding: Spec) -> Spec:
    style = {"filled": True, "opacity": 1}
    shape, colour = _encode_nominal("detector", names, SHAPES), encode_colour(names)
    return build_layer("point", style, shape=shape, color=colour, **encoding)


def encode_quantitative(field: str, title: str, **scale: Any) -> Spec:
    scale = scale if scale.get("type") == "log" else {"zero": False, **scale}
    return {"field": field, "type": "quantitative", "title": title, "scale": scale}


def encode_ordinal(field: str, title: str | None) -> Spec:
    """Categories in the order of the data."""
    axis = {"labelAngle": 0, "labelOverlap": True, **_wrap_labels(24)}
    return {"field": field, "type": "ordinal", "title": title, "sort": None, "axis": axis}


def encode_ordinal_x(field: str, title: str | None) -> Spec:
    """With short lines, since the last label is centred near the edge."""
    encoding = encode_ordinal(field, title)
    return encoding | {"axis": encoding["axis"] | _wrap_labels(10)}


def encode_colour(names: Sequence[str], field: str = "detector") -> Spec:
    return _encode_nominal(field, names, COLOURS)


def _encode_nominal(field: str, names: Sequence[str], styles: Sequence[str]) -> Spec:
    legend = {"columns": 1 if max(map(len, names), default=0) > 20 else 2, **_wrap_labels(42)}
    legend["symbolOpacity"] = 1
    scale: Spec = {"domain": names, "range": styles}
    if isinstance(names, Picked):
        # `slots` holds the detector of each style, so that unpicking one restyles no other.
        legend["values"], scale["domain"] = {"expr": "listed"}, {"expr": "slots"}
    return {"field": field, "type": "nominal", "scale": scale, "legend": legend}


def _wrap_labels(characters: int) -> Spec:
    """Long names are broken into lines and never cut, since they may differ only at the end."""
    line = f"regexp('(.{{1,{characters}}})(?: |$)|(.{{{characters}}})', 'g')"
    lines = f"split(trim(replace(datum.label, {line}, '$1$2\\n')), '\\n')"
    return {"labelLimit": 0, "labelExpr": lines}


def _round_values(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_round_values, value))
    return float(f"{value:.5g}") if isinstance(value, float) else value
