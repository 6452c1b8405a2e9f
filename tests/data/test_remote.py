"""Downloads of datasets, against a loopback server."""

import io
import itertools
import json
import os
import time
import zipfile
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

import aigc_bench
from aigc_bench import Address, HubFiles
from aigc_bench.data.sources import remote
from aigc_bench.io.errors import BenchError, InputError
from aigc_bench.io.hashing import compute_digest
from support import make_image, start_cli, wait_until

CACHE = Path("cache")
ADDRESS = "hf://datasets/me/mine"
_seeds = itertools.count()


def make_png():
    make_image(next(_seeds)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


@pytest.fixture
def files(server):
    paths = ("real/a.png", "real/b.png", "fake/adm/c.png")
    return server.repositories.setdefault("me/mine", {path: make_png() for path in paths})


def fetch_part(part):
    """Returns the content of each file of a benchmark's part, or of a hub address."""
    if isinstance(part, str):
        located, _ = remote.locate_hub_address(part, CACHE)
    else:
        located = part.locate("mine", CACHE)
    remote.fetch_missing("mine", [located], CACHE, yes=True)
    return {path: (located.folder / path).read_bytes() for path in located.files}


def test_a_large_download_needs_confirmation(server, files, cli, monkeypatch):
    monkeypatch.setattr(remote, "MAX_UNCONFIRMED_BYTES", 1000)
    size = f"{sum(map(len, files.values())) / 1000:.1f} kB (3 files)"
    status, _, err = cli("data", "audit", ADDRESS)
    assert status == 2 and size in err and "--yes" in err and not server.sent
    with monkeypatch.context() as terminal:
        terminal.setattr("sys.stdin", io.StringIO("n\n"))
        terminal.setattr(remote, "_has_terminal", lambda: True)
        assert "Start it? [y/N]" in cli("data", "audit", ADDRESS)[2]
    assert not server.sent
    status, _, err = cli("data", "audit", ADDRESS, "--yes")
    assert status == 0 and size in err
    aigc_bench.prune_cache(older_than=0)
    assert cli("data", "audit", ADDRESS)[0] == 0 and len(server.sent) == 3
    assert not any(path.is_symlink() for path in CACHE.rglob("*"))


def test_a_killed_hub_download_keeps_finished_files_and_leaves_no_partial_file(server, files):
    server.stalled_files = {"real/b.png"}
    with start_cli("data", "audit", ADDRESS) as process:
        wait_until(lambda: len(server.sent) == 3 and len(list(CACHE.rglob("*.partial"))) == 1)
        process.kill()
    assert not list(CACHE.rglob("real/b.png"))
    server.stalled_files = set()
    assert fetch_part(ADDRESS) == files and server.sent[3:] == [("real/b.png", 0)]
    assert not list(CACHE.rglob("*.incomplete"))


@pytest.mark.parametrize("part", [ADDRESS, HubFiles("me/mine")])
def test_a_gated_repository_works_once_access_is_granted(server, files, part):
    server.gated.add("me/mine")
    with pytest.raises(BenchError, match=r"it is gated.*hf auth login"):
        fetch_part(part)
    assert not list(CACHE.rglob("listings/*"))
    server.gated.clear()
    assert fetch_part(part) == files


def test_a_masked_listing_from_an_earlier_release_is_replaced(files):
    listing = CACHE / "downloads/hub/me--mine/listings" / f"{compute_digest(None)[:16]}.json"
    listing.parent.mkdir(parents=True)
    entries = {path: [1, "*" * 64, "key"] for path in files}
    listing.write_text(json.dumps({"commit": "1" * 40, "files": entries}))
    assert fetch_part(HubFiles("me/mine")) == files and "*" not in listing.read_text()


@pytest.mark.parametrize("headers", [{"Retry-After": "20"}, {"RateLimit": '"api";r=0;t=20'}])
@pytest.mark.parametrize("request_index", range(4), ids=["info", "tree", "head", "get"])
def test_a_429_at_any_step_waits_for_the_reset(server, files, monkeypatch, headers, request_index):
    delays = []
    monkeypatch.setattr(time, "sleep", delays.append)
    server.script = [None] * request_index + [(429, b"", headers)] * 2
    assert fetch_part(HubFiles("me/mine", ("fake",))) == {"fake/adm/c.png": files["fake/adm/c.png"]}
    assert 20 <= max(delays) <= 21


def test_a_hub_file_is_verified(server, files):
    part = HubFiles("me/mine")
    part.locate("mine", CACHE)
    files["real/a.png"] = make_png()
    with pytest.raises(BenchError, match=r"real/a\.png returned a file with the sha256 checksum"):
        fetch_part(part)


def test_an_address_is_verified_and_stored_under_its_name(server):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a.png", make_png())
    server.plain["id"], url = buffer.getvalue(), f"{server.url}/files/id"
    with pytest.raises(BenchError, match="md5 checksum"):
        fetch_part(Address(url, md5="0" * 32))
    assert fetch_part(Address(url, name="sub/a.zip")) == {"sub/a.zip": buffer.getvalue()}


def test_an_undeclared_revision_is_pinned_by_the_first_download(server, files):
    fetch_part(HubFiles("me/mine", ("real",)))
    server.branches["main"] = "2" * 40
    assert f"revision {'1' * 40}" in HubFiles("me/mine").locate("mine", CACHE).note


@pytest.mark.parametrize(
    ("suffix", "file_count"),
    [
        ("/real/a*", 1),
        ("@refs/convert/parquet/real", 2),
        ("@refs%2Fconvert%2Fparquet/fake/adm/c.png", 1),
        ("@release/v1/*/[ac].png", 2),
        ("", 3),
    ],
)
def test_a_hub_address_selects_a_revision_and_files(server, files, suffix, file_count):
    server.branches |= {"refs/convert/parquet": "3" * 40, "release/v1": "4" * 40}
    assert len(fetch_part(ADDRESS + suffix)) == len(server.sent) == file_count


def test_a_hub_address_follows_its_branch_and_reuses_unchanged_files(server, files):
    fetch_part(ADDRESS)
    server.branches["main"], files["real/a.png"] = "2" * 40, make_png()
    assert fetch_part(ADDRESS) == files and server.sent[3:] == [("real/a.png", 0)]
    for address, message in {
        f"{ADDRESS}/val": "nothing that matches",
        f"{ADDRESS}2": "not exist",
    }.items():
        with pytest.raises(InputError, match=message):
            fetch_part(address)


@pytest.mark.parametrize("is_offline", [False, True])
def test_files_in_the_hub_cache_are_not_downloaded_again(server, files, monkeypatch, is_offline):
    paths = [hf_hub_download("me/mine", path, repo_type="dataset") for path in files]
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", is_offline)
    assert fetch_part(ADDRESS) == files and len(server.sent) == 3
    directory = remote.locate_hub_address(ADDRESS, CACHE)[0].folder
    assert os.path.samefile(paths[0], directory / "real/a.png")
