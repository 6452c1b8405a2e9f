"""`leaderboard build`: writes the static site."""

import json
from pathlib import Path

from aigc_bench.analysis.entry_metrics import ProtocolSubsets
from aigc_bench.analysis.entry_ranking import iter_ranked_entries
from aigc_bench.api.leaderboard.check import InvalidEntry, check_entries
from aigc_bench.io.cache_directory import use_cache_directory
from aigc_bench.io.files import require_replaceable, write_directory_atomically
from aigc_bench.io.log import logger
from aigc_bench.report.html.leaderboard_page import (
    build_ranking_row,
    get_page_name,
    render_leaderboard_page,
)
from aigc_bench.runs.leaderboard.entry import list_entry_directories
from aigc_bench.runs.leaderboard.protocol import read_protocols

INDEX_FILE, DATA_FILE = "index.html", "leaderboard.json"


def build_site(directory: str | Path, *, out: str | Path, cache: str | Path | None = None) -> Path:
    """Writes a page for each protocol, and returns `index.html`, which shows the newest."""
    protocols, out, rows = read_protocols(Path(directory)), Path(out), list[object]()
    require_replaceable(out, DATA_FILE, "leaderboard site")
    versions = [protocol.version for protocol in protocols]
    with use_cache_directory(cache) as cache_path, write_directory_atomically(out) as site:
        for protocol in protocols:
            subsets, entries, failures = ProtocolSubsets.build(protocol), [], {}
            for checked in check_entries(list_entry_directories(protocol), subsets, cache_path):
                if isinstance(checked, InvalidEntry):
                    failures[checked.id] = checked.reason
                elif checked.verification and checked.status == "failed":
                    failures[checked.entry.record.id] = checked.verification.reason
                else:
                    entries.append(checked)
            for name, reason in failures.items():
                logger.warning(f"entries/{protocol.version}/{name} is not ranked: {reason}")
            ranked = list(iter_ranked_entries(entries, subsets))
            page = render_leaderboard_page(subsets, entries, ranked, failures, versions)
            (site / get_page_name(protocol.version)).write_text(page, encoding="utf-8")
            rows += map(build_ranking_row, ranked)
        (site / INDEX_FILE).write_text(page, encoding="utf-8")
        (site / DATA_FILE).write_text(json.dumps({"format": "aigc-bench", "rankings": rows}))
    return out / INDEX_FILE
