"""Builds one sample from the windows of an image. Each window passes through every step."""

from collections.abc import Collection, MutableMapping, Sequence
from dataclasses import replace

from PIL import Image

from aigc_bench.engine.samples import PreparedImage, build_sample
from aigc_bench.plugins.batch import Preprocessor, Sample
from aigc_bench.plugins.windows import PositionedWindow, list_window_positions
from aigc_bench.suite.model import DetectorConfig, Step, Steps


def list_window_pipelines(config: DetectorConfig, seed: int) -> list[tuple[Steps, Steps]]:
    """The `prepare` and `finish` steps of each window, the centre first."""
    if config.windows == 1:
        return [(config.prepare, config.finish)]
    steps, pipelines = list(config.prepare + config.finish), []
    # With no `window` step, the detector's own crop is taken after the last step.
    index = next((i for i, step in enumerate(steps) if step.use == "window"), len(steps))
    size = steps[index].degradation.window_size() if steps[index:] else config.crop_side
    assert size
    for position in list_window_positions(config.windows, seed):
        steps[index : index + 1] = [Step("window", PositionedWindow(size=size, position=position))]
        pipelines.append((tuple(steps[: len(config.prepare)]), tuple(steps[len(config.prepare) :])))
    return pipelines


def prepare_windows(
    original: Image.Image, config: DetectorConfig, seed: int, sha256: str
) -> list[PreparedImage]:
    return [
        PreparedImage.prepare(original, prepare, finish, seed, sha256)
        for prepare, finish in list_window_pipelines(config, seed)
    ]


def apply_condition(windows: Sequence[PreparedImage], condition: Steps) -> list[Image.Image]:
    """If all windows are equal, as in an image of the window's size, it returns only one."""
    first, *others = (window.apply_condition(condition) for window in windows)
    return [first] if all(other == first for other in others) else [first, *others]


def build_windowed_sample(
    images: Sequence[Image.Image],
    seed: int,
    sha256: str,
    preprocessors: Collection[Preprocessor],
    with_pixels: bool,
    seconds: MutableMapping[Preprocessor, float] | None = None,
) -> Sample:
    first, *others = (
        build_sample(image, seed, sha256, preprocessors, with_pixels, seconds) for image in images
    )
    return replace(first, other_windows=tuple(others))
