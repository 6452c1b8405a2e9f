"""Captions and user interface elements."""

from typing import ClassVar

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydantic import Field

from aigc_bench import Degradation
from aigc_bench_degradations.pixels import scale_size


class TextOverlay(Degradation):
    """Writes an outlined caption, at a random position."""

    never_paths: ClassVar[tuple[str, ...]] = ("text",)

    height: float = Field(0.1, gt=0, le=0.5)
    """The font size, as a fraction of the short side."""
    text: str = Field("Look at this", min_length=1, max_length=200)

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        size = max(4, round(self.height * min(image.size)))
        font, captioned = ImageFont.load_default(size), image.copy()
        max_offset = image.width - font.getlength(self.text), image.height - 1.3 * size
        corner = rng.uniform(0, max(0, max_offset[0])), rng.uniform(0, max(0, max_offset[1]))
        outline = max(1, size // 12)
        ImageDraw.Draw(captioned).text(
            corner, self.text, "white", font, stroke_width=outline, stroke_fill="black"
        )
        return captioned


class Screenshot(Degradation):
    """Shows the image at a screen's width between two interface bars. The size changes."""

    width: int = Field(1080, ge=16, le=4096)

    def apply(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        # A tall image is fitted to a screen of twice the width.
        factor = min(self.width / image.width, 2 * self.width / image.height)
        scaled = image.resize(scale_size(image, factor), Image.Resampling.BILINEAR)
        above, below = (round(self.width * fraction) for fraction in rng.uniform(0.05, 0.15, 2))
        grey_level = int(rng.choice([18, 250]))
        screen = Image.new("RGB", (self.width, above + scaled.height + below), (grey_level,) * 3)
        screen.paste(scaled, ((self.width - scaled.width) // 2, above))
        return screen
