"""Compares the estimate of `check --time` with the run's duration, on three suites."""

import tempfile
from pathlib import Path

import aigc_bench
from inputs import write_photos, write_suite
from measuring import measure

SUITES = {
    "RIGID on whole JPEGs": (
        (48, (500, 375), "jpg"),
        "prepare: []\ndetectors: [{use: rigid, backbone: dinov2-small}]",
    ),
    "three detectors on PNG windows": (
        (24, (1024, 1024), "png"),
        "detectors: [{use: rigid, backbone: [clip-b32, resnet50]}, {use: aeroblade, crop: 64}]",
    ),
    "no model, on whole PNGs": ((320, (1024, 1024), "png"), "prepare: []\ndetectors: [resized]"),
}
PLUGIN = Path(__file__).with_name("trivial_plugin.py")

for title, (photos, text) in SUITES.items():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_photos(directory / "data", *photos)
        suite, cache = write_suite(directory, text), directory / "cache"
        expected = aigc_bench.check(suite, time=True, plugins=[PLUGIN], cache=cache).timing.seconds
        options = ("--plugin", PLUGIN, "--out", directory / "run", "--cache", cache)
        actual, _ = measure("-m", "aigc_bench", "run", suite, *options)
    print(
        f"{title}: expected {expected:.0f} s, took {actual:.0f} s ({expected / actual - 1:+.0%})",
        flush=True,
    )
