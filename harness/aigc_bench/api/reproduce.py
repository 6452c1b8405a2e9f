"""`reproduce`: repeats a run from its record, and compares the scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from aigc_bench.analysis.reproduction import (
    DetectorReproduction,
    compare_detectors,
    get_tolerance,
    iter_shared_changes,
)
from aigc_bench.api.run import run_suite
from aigc_bench.api.run_result import Run, open_run
from aigc_bench.io.errors import InputError, format_unknown_choice
from aigc_bench.io.redaction import REDACTED
from aigc_bench.plugins.registry import PluginSource, load_registry
from aigc_bench.report.document import Document
from aigc_bench.report.reproduction import build_reproduction_document
from aigc_bench.runtime.hardware import Resources
from aigc_bench.suite.load import load_suite_values
from aigc_bench.suite.recorded import build_suite_values, relocate_sources
from aigc_bench.suite.yaml_file import SourceLocation


@dataclass(frozen=True)
class Reproduction:
    original: Run
    run: Run
    """The new run."""
    detectors: Sequence[DetectorReproduction]
    changed_inputs: Sequence[str]
    """The images, plugins, library versions and hardware that differ."""

    @property
    def matched(self) -> bool:
        return all(detector.matched for detector in self.detectors)

    def build_document(self) -> Document:
        tolerance = get_tolerance(self.original.record.precision, self.run.record.precision)
        return build_reproduction_document(self.detectors, self.changed_inputs, tolerance[0])


def reproduce(
    run: str | Path | Run,
    *,
    out: str | Path,
    data: str | Path | Sequence[str | Path] = (),
    plugins: Sequence[PluginSource] = (),
    detectors: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    yes: bool = False,
    **resources: Unpack[Resources],
) -> Reproduction:
    """Runs the recorded suite with no cached scores or fits, by default in its precision.

    `data` and `settings` say where files have moved. Code comes only from installed plugins and
    from `plugins`, never from the run directory.
    """
    original = run if isinstance(run, Run) else open_run(run)
    if Path(out).resolve() == original.folder.resolve():
        raise InputError(f"--out {out} is the run to reproduce. Choose a new directory.")
    record, installed = original.record, load_registry(plugins).detectors
    names = _select_detectors(original, detectors, installed)
    values = relocate_sources(build_suite_values(record, original.folder), data)
    values["detectors"] = [
        {key: value for key, value in entry.items() if value != REDACTED}
        for entry in values["detectors"]
        if record.suite.get_settings(entry["as"])["use"] in installed
        and (entry["as"] in names or record.row(entry["as"]).status == "ok")
    ]
    if "from" in values["splits"]:
        # The run has the split that it was pinned to, so the earlier run is not needed.
        values["splits"] |= {"from": str(original.folder)}
    location = SourceLocation(f"{original.folder} (--data, --plugin and --set say what has moved)")
    suite = load_suite_values(
        values,
        location,
        plugins=plugins,
        detectors=names,
        conditions=[*original.condition_names, *(attack.name for attack in record.suite.attacks)],
        settings=settings or {},
        yes=yes,
    )
    configs = (replace(c, skips_window=record.row(c.name).skips_window) for c in suite.detectors)
    defaults = Resources(precision=record.precision if " " not in record.precision else "auto")
    resources = defaults | resources | Resources(fresh=["all"])
    repeated = run_suite(replace(suite, detectors=tuple(configs)), out, "local", resources)
    results = compare_detectors(original, repeated, names)
    return Reproduction(original, repeated, results, list(iter_shared_changes(original, repeated)))


def _select_detectors(run: Run, selected: Sequence[str], installed: Mapping[str, Any]) -> list[str]:
    record = run.record
    scored = [detector.name for detector in record.rows if detector.status in ("ok", "partial")]
    if not scored:
        raise InputError(f"{run.folder}: no detector has scores, so there is nothing to reproduce.")
    for name in selected or scored:
        if name not in scored:
            raise InputError(f"--detector: {format_unknown_choice('detector', name, scored)}")
        if (use := record.suite.get_settings(name)["use"]) not in installed:
            plugin = record.find_plugin(use)
            raise InputError(
                f"{run.folder}: {name} needs the plugin {plugin or f'that registers {use}'}, and "
                "a run directory never supplies code. Install it, pass it as --plugin, or select "
                "other detectors with --detector."
            )
    return list(dict.fromkeys(selected or scored))
