"""Reads the entries that a pull request adds from git's objects. Nothing is checked out."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from aigc_bench.io.errors import BenchError, InputError, format_truncated_list
from aigc_bench.runs.leaderboard.entry import RECORD_FILE, SCORES_FILE, require_size
from aigc_bench.runs.leaderboard.protocol import Protocol

MAX_ENTRIES = 30
_ENTRY_FILE = re.compile(
    rf"entries/([0-9]+)/([a-z0-9-]{{1,80}})/({re.escape(RECORD_FILE)}|{re.escape(SCORES_FILE)})"
)


class PullRequestError(BenchError):
    """A pull request does something other than add entries."""


def extract_added_entries(
    protocols: Sequence[Protocol], commit: str, destination: Path
) -> list[tuple[Protocol, Path]]:
    """Copies the new entries into `destination`, if merging `commit` changes nothing else."""
    root, by_version = protocols[0].root, {str(p.version): p for p in protocols}
    files, forbidden = [], []
    for path, mode, blob, status in _list_changes(root, commit):
        match = _ENTRY_FILE.fullmatch(path)
        is_added = (status, mode) == ("A", "100644")
        if match and is_added and match[1] in by_version and not (root / path).parent.exists():
            files.append((by_version[match[1]], destination / path, blob))
        else:
            forbidden.append(path)
    if forbidden:
        raise PullRequestError(
            "A pull request may only add new entries, as `leaderboard submit` writes them. "
            f"This one changes {format_truncated_list(forbidden)}. Revert those changes."
        )
    entries = {file.parent: protocol for protocol, file, _ in files}
    if len(entries) > MAX_ENTRIES:
        raise PullRequestError(
            f"A pull request may add {MAX_ENTRIES} entries, got {len(entries):,}. Split it."
        )
    for protocol, file, blob in files:
        require_size(file.name, int(_run_git(root, "cat-file", "-s", blob)), protocol)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(_run_git(root, "cat-file", "blob", blob))
    return [(protocol, directory) for directory, protocol in entries.items()]


def _list_changes(root: Path, commit: str) -> list[tuple[str, str, str, str]]:
    """The path, new mode, new blob and status of each file that the merge would change."""
    # The merge's own result: a diff from one merge base can hide changes if there are several.
    tree = _run_git(root, "merge-tree", "--write-tree", "--end-of-options", "HEAD", commit).split()
    output = _run_git(root, "diff-tree", "-r", "-z", "--no-renames", "HEAD", tree[0].decode())
    fields, changes = os.fsdecode(output).split("\0"), []
    for header, path in zip(fields[::2], fields[1::2], strict=False):
        _, mode, _, blob, status = header.split()
        changes.append((path, mode, blob, status))
    return changes


def _run_git(root: Path, *arguments: str) -> bytes:
    process = subprocess.run(["git", "-C", str(root), *arguments], capture_output=True)
    if process.returncode:
        cause = process.stderr.decode(errors="replace").strip() or "the merge has conflicts"
        raise InputError(
            f"--pull-request: git {arguments[0]} failed in {root} ({cause}). "
            "Fetch the commit, and rebase it on the checked-out branch."
        )
    return process.stdout
