"""`merge`: one leaderboard from several run directories."""

from pathlib import Path

from aigc_bench.analysis.comparison.changes import build_evaluation
from aigc_bench.api.run_result import Run, open_run, write_run
from aigc_bench.io.errors import InputError
from aigc_bench.io.log import logger
from aigc_bench.runs.directory import require_run_directory
from aigc_bench.runs.merge import merge_runs


def merge(*runs: str | Path | Run, out: str | Path) -> Run:
    """Writes a run with the detectors of all `runs`. It needs no model, cache or image."""
    if len(runs) < 2:
        raise InputError(f"merge needs at least two run directories, got {len(runs)}.")
    opened = [run if isinstance(run, Run) else open_run(run) for run in runs]
    if any(run.folder.resolve() == Path(out).resolve() for run in opened):
        raise InputError(f"--out {out} is one of the runs to merge. Choose a new directory.")
    require_run_directory(Path(out))
    record, scores, notes = merge_runs(list(map(build_evaluation, opened)))
    for note in notes:
        logger.info(note)
    return write_run(Path(out), record, scores)
