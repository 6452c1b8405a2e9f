"""Scores a random sample of an entry's samples again, with the detector that is installed here."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aigc_bench.api.provenance import describe_plugins
from aigc_bench.api.recording import describe_detector
from aigc_bench.cache.score_store import Mask
from aigc_bench.data.columns import set_column
from aigc_bench.data.dataset import scan_dataset_images
from aigc_bench.data.manifest import read_manifest
from aigc_bench.engine.results import DetectorFailedError, DetectorResult, ResolvedDetector
from aigc_bench.engine.run import Engine, start_engine
from aigc_bench.io.cache_directory import hash_path
from aigc_bench.io.errors import InputError, format_truncated_list
from aigc_bench.io.log import logger
from aigc_bench.io.redaction import REDACTED
from aigc_bench.plugins.registry import PluginSource, load_registry
from aigc_bench.runs.comparability import Pipeline
from aigc_bench.runs.leaderboard.protocol import FROZEN_COLUMNS, SUITE_FILE, Protocol, list_versions
from aigc_bench.runs.records.detector import DetectorRecord
from aigc_bench.runs.records.leaderboard import EntryRecord
from aigc_bench.runtime.hardware import Resources
from aigc_bench.stats.roc import FloatArray
from aigc_bench.suite.load import load_suite_values
from aigc_bench.suite.model import Suite
from aigc_bench.suite.recorded import DIGEST_PREFIX, map_strings, relocate_sources
from aigc_bench.suite.yaml_file import SourceLocation, read_yaml


class RescoringUnavailableError(Exception):
    """The entry stays self-reported. The message is published, so it holds no local path."""


class Rescored(NamedTuple):
    scores: FloatArray
    """In the order of `np.nonzero(mask)`."""
    precision: str
    detector: DetectorRecord
    is_same_version: bool
    """False only if the entry names other code or other weights than are installed."""


@dataclass(frozen=True)
class Rescorer:
    """The maintainer's images, plugins and weights. An entry supplies only names and settings."""

    protocol: Protocol
    data: Sequence[str | Path]
    plugins: Sequence[PluginSource]
    weights: Sequence[Path]
    yes: bool
    cache: Path
    resources: Resources

    def score_sample(self, entry: EntryRecord, mask: Mask, *, needs_same_version: bool) -> Rescored:
        suite, images = self._load_detector(entry), self._images
        if images is None:
            raise RescoringUnavailableError("the test images were not available.")
        # A cached score could come from other code or weights than are installed now.
        with start_engine(suite, self.resources | Resources(fresh=["all"])) as engine:
            try:
                resolved = engine.resolve_detector(suite.detectors[0])
                if isinstance(resolved, DetectorResult):
                    raise DetectorFailedError(resolved.reason)
                is_same_version = _is_same_version(entry, suite, resolved)
                if needs_same_version and not is_same_version:
                    raise RescoringUnavailableError("another version of it is installed.")
                scores = _score_samples(engine, resolved, images, mask)
            except (InputError, DetectorFailedError) as error:
                raise _log_cause(entry, "the installed detector could not run.", error) from None
            unscored = DetectorResult(resolved, "skipped")
            detector = describe_detector(unscored, suite, images, engine.keys)
        return Rescored(scores, engine.context.hardware.precision, detector, is_same_version)

    def _load_detector(self, entry: EntryRecord) -> Suite:
        if entry.use not in self._installed:
            raise RescoringUnavailableError(f"the detector '{entry.use}' is not installed.")
        settings = {key: value for key, value in entry.settings.items() if value != REDACTED}
        settings = map_strings(settings, self._resolve_setting)
        frozen = self.protocol.record
        # The data is loaded apart, since an error in it is the maintainer's, not the entry's.
        with tempfile.TemporaryDirectory() as empty_directory:
            values = frozen.model_dump(include={"name", "seed", "prepare", "finish", "conditions"})
            values["data"] = empty_directory
            values["detectors"] = [settings | {"use": entry.use, "as": "entry"}]
            try:
                suite = load_suite_values(values, SourceLocation(entry.id), plugins=self.plugins)
            except Exception as error:  # A plugin's validator may raise anything.
                raise _log_cause(entry, "its settings do not load.", error) from None
        config = suite.detectors[0]
        if len(suite.detectors) > 1 or not config.needs_pixels:
            raise RescoringUnavailableError("it does not compute its scores from the images.")
        if config.needs_fit:
            raise RescoringUnavailableError("it needs training. Submit a saved model instead.")
        prepare, finish = ([step.describe() for step in s] for s in (config.prepare, config.finish))
        pipeline = Pipeline(prepare, finish, config.skips_window)
        if not pipeline.follows(frozen.prepare, frozen.finish):
            raise RescoringUnavailableError("its settings replace the protocol's steps.")
        return suite

    def _resolve_setting(self, text: str, name: str) -> str:
        """A file comes from `weights`, by its digest. An entry cannot name one by its path."""
        setting = f"its setting {name[:80]!r}"
        if text.startswith(DIGEST_PREFIX):
            if path := self._weights_by_digest.get(text.removeprefix(DIGEST_PREFIX)):
                return str(path.resolve())
            raise RescoringUnavailableError(f"{setting} was not provided as --weights.")
        if "\0" in text or (text and os.path.exists(SourceLocation("").resolve_path(text))):
            raise RescoringUnavailableError(f"{setting} names a local path.")
        return text

    @cached_property
    def _installed(self) -> Mapping[str, Any]:
        return load_registry(self.plugins).detectors

    @cached_property
    def _weights_by_digest(self) -> dict[str, Path]:
        return {hash_path(path, self.cache): path for path in self.weights}

    @cached_property
    def _images(self) -> pa.Table | None:
        """The protocol's images with their files. All must exist, so that any can be drawn."""
        directory, expected = self.protocol.get_directory(), self.protocol.images
        location = SourceLocation("--data" if self.data else str(directory / SUITE_FILE))
        try:
            values = {"name": "data", "data": read_yaml(directory / SUITE_FILE)["data"]}
            values = relocate_sources(values, self.data)
            suite = load_suite_values(values, location, plugins=self.plugins, yes=self.yes)
            listed = read_manifest(suite.data, self.cache).images
            workers = self.resources.get("workers")
            scanned, _ = scan_dataset_images(listed, suite.data, self.cache, workers)
            indices = pc.index_in(expected["sha256"], scanned["sha256"])
            if indices.null_count:
                paths = expected["path"].filter(indices.is_null()).to_pylist()
                raise location.build_error(
                    f"{len(paths):,} images of protocol {self.protocol.version} are missing or "
                    f"changed: {format_truncated_list(paths)}."
                )
        except InputError as error:
            # An older protocol may have other images than those given for the newest.
            if self.data and self.protocol.version == max(list_versions(self.protocol.root)):
                raise
            logger.warning(f"Pass protocol {self.protocol.version}'s images as --data. {error}")
            return None
        images = set_column(scanned.take(indices), "split", "test")
        for name in FROZEN_COLUMNS:
            images = set_column(images, name, expected[name])
        return images


def _is_same_version(entry: EntryRecord, suite: Suite, resolved: ResolvedDetector) -> bool:
    (installed,) = (plugin for plugin in describe_plugins(suite) if plugin.detectors)
    has_same_code = entry.plugin is None or entry.plugin.digest == installed.digest
    return has_same_code and set(entry.weights.values()) == set(resolved.weights.values())


def _score_samples(
    engine: Engine, resolved: ResolvedDetector, images: pa.Table, mask: Mask
) -> FloatArray:
    scores = []
    for index in np.flatnonzero(mask.any(axis=1)):
        conditions = engine.suite.conditions[index : index + 1]
        suite = replace(engine.suite, conditions=conditions, threshold_conditions=())
        sample = images.filter(mask[index])
        results, _ = replace(engine, suite=suite).score({resolved.name: resolved}, sample)
        if (result := results.detectors[resolved.name]).reason or results.unreadable:
            raise DetectorFailedError(result.reason or "a test image does not decode.")
        scores.append(np.asarray(result.scores[0]["score"]))
    return np.concatenate(scores)


def _log_cause(entry: EntryRecord, reason: str, cause: object) -> RescoringUnavailableError:
    logger.info(f"{entry.id}: {cause}")
    return RescoringUnavailableError(reason)
