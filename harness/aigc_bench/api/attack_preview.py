"""The samples of `preview` that need a network or a detector."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from PIL import Image

from aigc_bench.data.dataset import load_dataset
from aigc_bench.engine.attack_objective import find_obstacle
from aigc_bench.engine.results import DetectorResult, ResolvedDetector
from aigc_bench.engine.run import Engine, start_engine
from aigc_bench.engine.samples import PreparedImage
from aigc_bench.io.errors import PluginError
from aigc_bench.io.log import logger
from aigc_bench.plugins.attack import Attack
from aigc_bench.runtime.hardware import Resources
from aigc_bench.suite.load import SuiteOverrides, load_suite
from aigc_bench.suite.model import Suite


def build_device_samples(
    suite_file: str | Path,
    suite: Suite,
    image_file: Path,
    prepared: PreparedImage,
    overrides: SuiteOverrides,
) -> dict[str, Image.Image]:
    """By condition. An attack that cannot be computed is logged and omitted."""
    conditions = [c for c in suite.conditions + suite.attacks if c.runs_on_device]
    if not conditions:
        return {}
    if any(condition.attack for condition in conditions):
        suite = load_suite(suite_file, **overrides | {"data": image_file.parent})
    images = pa.table({"file": [str(image_file)], "member": [""], "sha256": [prepared.sha256]})
    samples = {}
    with start_engine(suite, Resources()) as engine:
        targets: dict[str, ResolvedDetector | DetectorResult] = {}

        def resolve_target(attack: Attack) -> ResolvedDetector:
            configs = [c for c in suite.detectors if attack.source in (None, c.name)]
            usable = (c for c in configs if not c.skipped and not find_obstacle(attack, c))
            if (config := next(usable, None)) is None:
                raise PluginError("it can attack none of the suite's detectors.")
            if config.name not in targets and config.needs_fit:
                targets[config.name] = _fit(
                    engine, load_suite(suite_file, **overrides), config.name
                )
            elif config.name not in targets:
                targets[config.name] = engine.resolve_detector(config)
            if isinstance(target := targets[config.name], DetectorResult):
                raise PluginError(f"{config.name} {target.status}: {target.reason}")
            return target

        for condition in conditions:
            try:
                target = resolve_target(condition.attack) if condition.attack else None
                stored = engine.device_steps.compute(condition, [suite.prepare], images, target)
            except PluginError as error:
                if not condition.goal:
                    raise
                logger.warning(f"{condition.name} is not evaluated: {error}")
                continue
            samples[condition.name] = prepared.apply_condition(stored.steps)
            if target:
                logger.info(f"{condition.name} attacks {target.name}.")
    return samples


def _fit(engine: Engine, suite: Suite, name: str) -> ResolvedDetector | DetectorResult:
    """Fits one detector on the suite's own data, or loads its cached fit."""
    suite = replace(suite, detectors=tuple(c for c in suite.detectors if c.name == name))
    dataset = load_dataset(suite, engine.keys.cache)
    return replace(engine, suite=suite).resolve_detectors(dataset)[0][name]
