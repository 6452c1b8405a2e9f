"""`plugin test`: checks a plugin against its contract, and says how to fix each failure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from aigc_bench.api.contract import checks
from aigc_bench.data.columns import is_equal
from aigc_bench.data.dataset import Dataset, get_image_refs, load_dataset
from aigc_bench.data.names import FAKE
from aigc_bench.engine.results import DetectorFailedError, DetectorResult
from aigc_bench.engine.run import start_engine
from aigc_bench.io.cache_directory import create_cache_directory
from aigc_bench.io.errors import InputError, format_exception, format_unknown_choice
from aigc_bench.plugins.degradation import Degradation
from aigc_bench.plugins.detector import Detector
from aigc_bench.plugins.fact_detector import FactDetector
from aigc_bench.plugins.registry import PluginSource, load_registry
from aigc_bench.runtime.hardware import Resources
from aigc_bench.suite.load import load_conditions_suite
from aigc_bench.suite.model import DetectorConfig
from aigc_bench.suite.validation import validate_section
from aigc_bench.suite.yaml_file import Section, SourceLocation

IMAGE_COUNT = 30


@dataclass(frozen=True)
class Finding:
    """The result of one check."""

    check: str
    outcome: Literal["ok", "miss", "hint"]
    advice: str = ""


def load_plugin(
    name: str, settings: Mapping[str, Any], plugins: Sequence[PluginSource] = ()
) -> Detector | Degradation:
    registry = load_registry(plugins)
    classes: dict[str, type[Detector | Degradation]] = {
        **registry.degradations,
        **registry.detectors,
    }
    if name not in classes:
        message = format_unknown_choice("plugin", name, classes)
        raise InputError(message + registry.describe_load_errors())
    values = {key.removeprefix(f"{name}."): value for key, value in settings.items()}
    return validate_section(classes[name], Section(SourceLocation("--set"), values), name)


def check_contract(
    plugin: Detector | Degradation, *, cache: str | Path | None = None
) -> list[Finding]:
    """Checks a plugin in fp32 on the sample images. A trainable detector is fitted on them."""
    suite = load_conditions_suite("robustness", limit=IMAGE_COUNT)
    dataset = load_dataset(suite, create_cache_directory(cache))
    images, is_fake = _load_test_images(dataset)
    if isinstance(plugin, Degradation):
        return _run_checks(checks.iter_degradation_checks(plugin, images[0]))
    if isinstance(plugin, FactDetector):
        return _run_checks(checks.iter_metadata_checks(plugin))
    config = DetectorConfig(type(plugin).__name__, "", plugin, ())
    resources = Resources(cache=cache, precision="fp32", workers=0)
    with start_engine(replace(suite, detectors=(config,)), resources) as engine:
        try:
            if isinstance(
                resolved := engine.resolve_detectors(dataset)[0][config.name], DetectorResult
            ):
                raise DetectorFailedError(resolved.reason)
            detector = engine.load_detector(resolved)
        except DetectorFailedError as failure:
            return [Finding("loads", "miss", f"{failure} Fix `weights`, `setup`, `fit` or `load`.")]
        findings = [
            Finding("loads", "ok"),
            *_run_checks(checks.iter_detector_checks(detector, images[:3])),
        ]
        if all(finding.outcome == "ok" for finding in findings):
            advice = checks.check_score_direction(detector, images, is_fake)
            findings.append(Finding("higher means generated", "hint" if advice else "ok", advice))
    return findings


def assert_contract(plugin: Detector | Degradation) -> None:
    """Raises AssertionError with each failed check and its remedy, for a plugin's own tests."""
    if failures := [
        f"{f.check}: {f.advice}" for f in check_contract(plugin) if f.outcome == "miss"
    ]:
        raise AssertionError("\n".join(failures))


def _load_test_images(dataset: Dataset) -> tuple[list[Image.Image], np.typing.NDArray[np.bool_]]:
    test = dataset.images.filter(is_equal(dataset.images, "split", "test"))
    return [ref.decode() for ref in get_image_refs(test)], is_equal(test, "label", FAKE)


def _run_checks(pending: checks.Checks) -> list[Finding]:
    findings = []
    for name, remedy, check in pending:
        try:
            advice = "" if check() else remedy
        except Exception as error:
            advice = f"{format_exception(error).rstrip('.')}. {remedy}"
        findings.append(Finding(name, "miss" if advice else "ok", advice))
    return findings
