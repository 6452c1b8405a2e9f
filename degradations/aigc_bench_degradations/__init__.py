"""The built-in degradations."""

from aigc_bench import Degradation, hookimpl
from aigc_bench_degradations import (
    colour,
    compression,
    filters,
    geometry,
    noise,
    overlays,
    pgd,
    resampling,
    square,
)


@hookimpl
def aigc_bench_degradations() -> dict[str, type[Degradation]]:
    classes: dict[str, type[Degradation]] = {
        "jitter": colour.Jitter,
        "greyscale": colour.Greyscale,
        "jpeg": compression.Jpeg,
        "webp": compression.Webp,
        "avif": compression.Avif,
        "repeated-jpeg": compression.RepeatedJpeg,
        "blur": filters.Blur,
        "motion-blur": filters.MotionBlur,
        "lens-blur": filters.LensBlur,
        "median": filters.Median,
        "sharpen": filters.Sharpen,
        "window": geometry.Window,
        "crop": geometry.Crop,
        "flip": geometry.Flip,
        "rotate": geometry.Rotate,
        "perspective": geometry.Perspective,
        "noise": noise.Noise,
        "shot-noise": noise.ShotNoise,
        "impulse-noise": noise.ImpulseNoise,
        "text-overlay": overlays.TextOverlay,
        "screenshot": overlays.Screenshot,
        "downscale": resampling.Downscale,
        "pixelate": resampling.Pixelate,
        "shrink": resampling.Shrink,
        "resize": resampling.Resize,
        "pgd": pgd.Pgd,
        "square": square.Square,
    }
    for cls in classes.values():
        cls.declares_all_inputs = cls.preserves_input = True
    return classes
