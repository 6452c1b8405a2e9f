"""`leaderboard init`: freezes a run's test set and conditions as a protocol."""

import shutil
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

import yaml

from aigc_bench.analysis.comparison.changes import build_evaluation
from aigc_bench.api.run_result import Run, open_run
from aigc_bench.data.columns import set_column
from aigc_bench.io.errors import InputError
from aigc_bench.io.files import write_directory_atomically
from aigc_bench.io.log import logger
from aigc_bench.runs import directory as run_files
from aigc_bench.runs.comparability import Pipeline, get_pipelines
from aigc_bench.runs.leaderboard.protocol import (
    FROZEN_COLUMNS,
    SUITE_FILE,
    Protocol,
    compute_protocol_digest,
    list_versions,
)
from aigc_bench.runs.records.leaderboard import ProtocolRecord
from aigc_bench.suite.recorded import build_suite_values, make_paths_relative

TEMPLATE_FILES = {
    "README.md": "README.md",
    "requirements.txt": "requirements.txt",
    "workflow.yml": ".github/workflows/leaderboard.yml",
}


def format_today() -> str:
    return datetime.now(UTC).date().isoformat()


def init_leaderboard(directory: str | Path, run: str | Path | Run) -> Protocol:
    """Adds the next version of the protocol, unless the leaderboard has this one already."""
    root, run = Path(directory), run if isinstance(run, Run) else open_run(run)
    evaluation, suite, pipeline = build_evaluation(run), run.record.suite, _select_pipeline(run)
    if not evaluation.is_ranked.any() or run.matrix.resampler.is_fake.all():
        raise InputError(f"{run.folder}: a leaderboard needs real and generated test images.")
    images = set_column(evaluation.images, "is_ranked", evaluation.is_ranked)
    images = images.select(["path", *FROZEN_COLUMNS])
    record = ProtocolRecord(
        created=format_today(),
        name=suite.name,
        seed=suite.seed,
        prepare=pipeline.prepare,
        finish=pipeline.finish,
        conditions=suite.conditions,
    )
    record = record.model_copy(update={"digest": compute_protocol_digest(record, images)})
    versions = list_versions(root)
    for existing in (Protocol.read(root, version) for version in versions):
        if existing.record.digest == record.digest:
            logger.info(f"{run.folder} has protocol {existing.version}, so nothing was added.")
            return existing
    protocol = Protocol(root, max(versions, default=0) + 1, record, images)
    with write_directory_atomically(protocol.get_directory()) as temporary_directory:
        protocol.write(temporary_directory)
        _write_suite(run, protocol, temporary_directory)
    for name, path in TEMPLATE_FILES.items():
        if not (root / path).exists():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            template = files("aigc_bench.runs.leaderboard") / "template" / name
            (root / path).write_bytes(template.read_bytes())
    return protocol


def _select_pipeline(run: Run) -> Pipeline:
    """The steps that the suite gave its detectors. A saved model's count only if it is alone."""
    pipelines = {n: p for n, p in get_pipelines(run.record).items() if n in run.ranked_names}
    pipelines = {n: p for n, p in pipelines.items() if not p.is_saved_model} or pipelines
    for candidate in pipelines.values():
        if all(other.follows(*candidate[:2]) for other in pipelines.values()):
            return candidate
    steps = "; ".join(f"{name} has {pipeline}" for name, pipeline in pipelines.items())
    raise InputError(
        f"{run.folder}: a protocol has one set of `prepare` and `finish` steps, but "
        f"{steps or 'no detector is ranked'}. Use a run whose ranked detectors share theirs."
    )


def _write_suite(run: Run, protocol: Protocol, directory: Path) -> None:
    """The suite that a submitter runs. It needs no file of the maintainer's but the images."""
    values = build_suite_values(run.record, run.folder)
    for key in ("detectors", "published", "margin", "threshold_conditions"):
        del values[key]
    if isinstance(values["lineages"], str):
        counts = run.record.data.counts
        values["lineages"] = {n.generator: n.lineage for n in counts if n.generator and n.lineage}
    if "from" in values["splits"]:
        shutil.copy(run.folder / run_files.RECORD_FILE, directory)
        values["splits"] |= {"from": "."}
    values |= protocol.record.model_dump(include={"prepare", "finish", "conditions"})
    relative = make_paths_relative(values, protocol.get_directory())
    text = yaml.safe_dump(relative, sort_keys=False, default_flow_style=None, allow_unicode=True)
    (directory / SUITE_FILE).write_text(text, encoding="utf-8")
