"""Draws an explanation: the image, and beside it the image under its heat map or tile map."""

import textwrap
from collections.abc import Sequence
from operator import itemgetter

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from aigc_bench.io.log import escape_control_characters
from aigc_bench.plugins.capabilities import Explanation
from aigc_bench.plugins.cropping import Box, get_box_size

PANEL_SIDE, MARGIN, LINE_HEIGHT, OPACITY = 448, 8, 20, 0.65
COLD, WARM, HOT, OUTLINE = "#000020", "#c03070", "#ffff80", "#00ffff"


def draw_heat_map(
    image: Image.Image, explanation: Explanation, lines: Sequence[str]
) -> Image.Image:
    panel, box = _resize_to_panel(image), _scale_box(explanation.box or (0, 0, *image.size), image)
    heat = np.maximum(explanation.heat, 0)
    # Scale to the 99th percentile: with the maximum, outliers would leave the rest dark.
    max_heat = np.quantile(heat, 0.99) or heat.max()
    levels = Image.fromarray(np.uint8(255 * np.minimum(heat / (max_heat or 1), 1)))
    layer = Image.new("LA", panel.size)
    layer.paste(levels.resize(get_box_size(box), Image.Resampling.BILINEAR), box)
    legend = f"{explanation.title}. Scale: 0 (dark) to {max_heat:.3g} (bright)."
    return _draw_panels(panel, _draw_overlay(panel, layer), [*lines, legend])


def draw_tile_map(
    image: Image.Image, tiles: Sequence[tuple[Box, float]], threshold: float, lines: Sequence[str]
) -> Image.Image:
    """A tile at or above `threshold` is brightest. The highest-scoring one is outlined."""
    panel, ascending = _resize_to_panel(image), sorted(tiles, key=itemgetter(1))
    lowest = min([threshold, *(score for _, score in tiles)])
    layer = Image.new("LA", panel.size)
    for box, score in ascending:
        level = 1 if score >= threshold else (score - lowest) / (threshold - lowest)
        layer.paste((round(255 * level), 255), _scale_box(box, image))
    overlay = _draw_overlay(panel, layer)
    for box, _ in ascending[-1:]:
        for target in (panel, overlay):
            ImageDraw.Draw(target).rectangle(_scale_box(box, image), outline=OUTLINE, width=2)
    legend = (
        f"Each tile's score, from {lowest:.3g} (dark) to the threshold, {threshold:.3g} (bright). "
        "Grey parts have no score."
    )
    return _draw_panels(panel, overlay, [*lines, legend])


def _resize_to_panel(image: Image.Image) -> Image.Image:
    return image.resize(get_box_size(_scale_box((0, 0, *image.size), image)))


def _scale_box(box: Box, image: Image.Image) -> Box:
    """From the image's pixels to the panel's, with sides of at least 1 px."""
    left, top, right, bottom = (round(x * PANEL_SIDE / max(image.size)) for x in box)
    return left, top, max(left + 1, right), max(top + 1, bottom)


def _draw_overlay(panel: Image.Image, layer: Image.Image) -> Image.Image:
    """Colours a grey copy of `panel` by the levels of `layer`, where that is opaque."""
    levels, alpha = layer.split()
    colours, grey = ImageOps.colorize(levels, COLD, HOT, WARM), ImageOps.grayscale(panel)
    return Image.composite(colours, grey.convert("RGB"), alpha.point(lambda x: round(x * OPACITY)))


def _draw_panels(left: Image.Image, right: Image.Image, lines: Sequence[str]) -> Image.Image:
    escaped = map(escape_control_characters, lines)
    text = [part for line in escaped for part in textwrap.wrap(line, 120)]
    height = left.height + 3 * MARGIN + LINE_HEIGHT * len(text)
    canvas = Image.new("RGB", (2 * PANEL_SIDE + 3 * MARGIN, height), "white")
    canvas.paste(left, (MARGIN, MARGIN))
    canvas.paste(right, (PANEL_SIDE + 2 * MARGIN, MARGIN))
    draw, font = ImageDraw.Draw(canvas), ImageFont.load_default(14)
    for index, line in enumerate(text):
        draw.text((MARGIN, left.height + 2 * MARGIN + LINE_HEIGHT * index), line, "black", font)
    return canvas
