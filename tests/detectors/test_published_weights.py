"""Each published detector's download, against a loopback server, and `weights verify --all`."""

import hashlib
import io
import re
import zipfile
from pathlib import Path

import pytest

import seeded_checkpoints as seeded
from aigc_bench.sdk import PinnedFile, PluginError, fetch_pinned_file
from aigc_bench.suite.load import load_suite
from aigc_bench_detectors.published.base import load_cards
from aigc_bench_detectors.published.detectors import PUBLISHED
from mock_hub import DRIVE_URL, serve_hub
from support import write_text

CASES = seeded.load_recorded()["cases"]
HUB_PRESETS = [name for name, case in CASES.items() if "config" in case]
DRIVE_FILE_ID = "a" * 25


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.delenv("AIGC_BENCH_WEIGHTS", raising=False)
    with serve_hub(monkeypatch, tmp_path) as mock:
        yield mock


def create_archive(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def format_drive_listing(name):
    link = f'<a href="{DRIVE_URL}/file/d/{DRIVE_FILE_ID}/view">{name}</a>'
    return 200, f"<html><title>weights</title>{link}</html>".encode()


def serve_pinned_file(server, file, content, sha256):
    """Serves `content` in the way of the file's host. Returns the file, with the new checksum."""
    address = file.address
    if "/folders/" in address:
        server.plain[DRIVE_FILE_ID], server.script = content, [format_drive_listing(file.member)]
    else:
        body = create_archive({f"root/{file.member}": content}) if file.member else content
        if match := re.fullmatch(r"https://huggingface.co/(.+)/resolve/[^/]+/(.+)", address):
            server.repositories[match[1]] = {match[2]: body}
        elif address.startswith(DRIVE_URL):
            server.plain[address.split("/")[-2]] = body
        else:
            server.plain[sha256], address = body, f"{server.url}/files/{sha256}"
    changes = {"address": address, "sha256": sha256, "git_blob": None, "bytes": None}
    return file.model_copy(update=changes)


@pytest.mark.parametrize("name", [name for name in load_cards() if name not in HUB_PRESETS])
def test_a_wrong_checksum_is_refused_and_the_right_one_accepted(name, server, monkeypatch):
    use, _, variant = name.partition("/")
    settings = {"size": int(variant)} if variant.isdigit() else {"variant": variant}
    detector, card = PUBLISHED[use](**settings if variant else {}), load_cards()[name]

    def fetch_weights(is_corrupt):
        files = {}
        for role in detector.get_overrides():
            sha256 = hashlib.sha256(role.encode() + b"?" * is_corrupt).hexdigest()
            files[role] = serve_pinned_file(server, getattr(card, role), role.encode(), sha256)
        monkeypatch.setitem(load_cards(), name, card.model_copy(update=files))
        return [path.read_text() for path in detector.weights().values()]

    with pytest.raises(PluginError, match="checksum"):
        fetch_weights(is_corrupt=True)
    assert fetch_weights(is_corrupt=False) == list(detector.get_overrides())


@pytest.mark.parametrize("name", HUB_PRESETS)
def test_a_hub_preset_downloads_its_pinned_revision(name, server):
    repository, revision = PUBLISHED[name]().get_model_revision()
    files = ("config.json", "preprocessor_config.json", "pytorch_model.bin")
    server.repositories[repository] = dict.fromkeys(files, b"{}")
    assert revision != server.branches["main"] and revision in load_cards()[name].checkpoint.address
    assert list(PUBLISHED[name]().weights()) == [f"{repository}/{f}@{revision}" for f in files]


def test_an_archive_of_several_checkpoints_is_downloaded_once(server):
    server.plain["all.zip"] = create_archive({"a/1.pth": "one", "b/2.pth": "two"})
    archive = {"address": f"{server.url}/files/all.zip", "archive_bytes": 1}
    assert fetch_pinned_file(PinnedFile(member="a/1.pth", **archive)).read_text() == "one"
    assert fetch_pinned_file(PinnedFile(member="b/2.pth", **archive)).read_text() == "two"
    with pytest.raises(PluginError, match=r"0 files named a/2\.pth"):
        fetch_pinned_file(PinnedFile(member="a/2.pth", **archive))
    assert len(server.sent) == 1


def test_a_drive_folder_that_cannot_be_listed_is_an_error(server):
    server.script = [(404,)]
    with pytest.raises(PluginError, match="cannot list"):
        fetch_pinned_file(PinnedFile(address=f"{DRIVE_URL}/drive/folders/abc", member="w.pth"))


def test_published_all_has_every_detector():
    classes = {type(config.detector) for config in load_suite("published-all").detectors}
    assert classes >= set(PUBLISHED.values())


def test_verify_all_reports_every_detector_after_failures(cli, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    checkpoint = seeded.write_files(CASES["ladeda/tiny-wildrf"], Path(), 1)["checkpoint"]
    suite = write_text(
        Path("suite.yaml"),
        f"detectors: [npr, {{use: freqnet, checkpoint: {checkpoint}}}, metadata-only,"
        f" {{use: ladeda, as: tiny, variant: tiny-wildrf, checkpoint: {checkpoint}}}]",
    )
    status, out, _ = cli("weights", "verify", "--all", "--suite", suite)
    results = dict(line.strip("| ").split(" | ")[:2] for line in out.splitlines()[2:5])
    assert results == {
        "npr": "FAILED to download",
        "freqnet": "FAILED to load and score",
        "tiny": "runs; no reference outputs",
    }
    assert status == 1 and "1 of 3 detectors passed" in out and "does not fit" in out
    assert hashlib.sha256(checkpoint.read_bytes()).hexdigest()[:8] in out
    assert cli("weights", "verify")[0] == cli("weights", "verify", "npr", "--all")[0] == 2
