"""Moves an attacked window into the view of a detector that takes another window of the image."""

import numpy as np
from PIL import Image

from aigc_bench.engine.samples import PreparedImage, apply_steps
from aigc_bench.io.errors import PluginError
from aigc_bench.suite.model import Steps


def transfer_to_window(
    original: Image.Image, attacked: Image.Image, source_prepare: Steps, target: PreparedImage
) -> Image.Image:
    """Pastes `attacked` where `source_prepare` cropped it, and applies the target's own steps."""
    pairs = zip(source_prepare, target.prepare_steps, strict=False)
    shared_count = next(
        (index for index, (first, second) in enumerate(pairs) if first != second),
        min(len(source_prepare), len(target.prepare_steps)),
    )
    source_rest, target_rest = source_prepare[shared_count:], target.prepare_steps[shared_count:]
    if any(step.use != "window" for step in source_rest):
        raise PluginError("the source's `prepare` differs by more than a final `window`.")

    def apply(image: Image.Image, steps: Steps, start: int = shared_count) -> Image.Image:
        return apply_steps(image, steps, target.seed, target.sha256, "prepare", start)

    canvas = apply(original, source_prepare[:shared_count], 0).copy()

    def find_offset(coordinates: np.typing.NDArray[np.uint32]) -> int:
        """Crops an image whose colours are its own coordinates, and reads the first one."""
        colours = coordinates.astype("<u4")[..., None].view(np.uint8)[..., :3]
        return int.from_bytes(apply(Image.fromarray(colours), source_rest).tobytes()[:3], "little")

    top, left = map(find_offset, np.indices((canvas.height, canvas.width), np.uint32))
    canvas.paste(attacked, (left, top))
    return apply(canvas, target_rest)
