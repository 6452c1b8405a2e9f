"""Downloads of single files and of model weights, against a loopback server."""

import hashlib
import io
import json
import os
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import aigc_bench
from aigc_bench import download
from aigc_bench.io import downloads, http
from aigc_bench.sdk import DownloadError, PinnedFile, PluginError, fetch_pinned_file
from aigc_bench_detectors.models.hub import TRANSFORMERS_WEIGHTS, fetch_model_files
from mock_hub import DRIVE_URL, serve_hub
from support import wait_until, write_text

CONTENT = hashlib.shake_128(b"weights").digest(1_300_000)
SHA256 = hashlib.sha256(CONTENT).hexdigest()
BLOCK_BYTES = 4 * downloads.BYTES_PER_READ
DRIVE_FILE_URL = f"{DRIVE_URL}/file/d/weights-id/view"
HUB_FILE_URL = f"https://huggingface.co/lab/net/resolve/{'1' * 40}/w.pth"
HTML_HEADERS = {"Content-Type": "text/html; charset=utf-8"}
RATE_LIMIT_HEADERS = [{"Retry-After": "20"}, {"RateLimit": '"resolvers";r=0;t=20'}]


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setattr(http, "RETRY_DELAYS_SECONDS", (0, 0))
    monkeypatch.delenv("AIGC_BENCH_WEIGHTS", raising=False)
    with serve_hub(monkeypatch, tmp_path) as mock:
        mock.plain = {"w.pth": CONTENT, "weights-id": CONTENT}
        mock.repositories["lab/net"] = {"w.pth": CONTENT}
        yield mock


@pytest.fixture
def url(server):
    return f"{server.url}/files/w.pth"


def list_downloads():
    paths = (path for path in Path("cache/downloads").rglob("*") if path.is_file())
    return [path for path in paths if "/." not in path.as_posix()]


def get_offsets(server):
    return [offset for _, offset in server.sent]


@pytest.mark.parametrize("etag_format", ['"{}"', 'W/"{}"'])
def test_an_interrupted_download_resumes_and_happens_once(server, url, etag_format):
    server.truncations, server.script = [BLOCK_BYTES] * 3, [None, (503,)]
    server.etag_format = etag_format
    assert download(url, sha256=SHA256).read_bytes() == CONTENT
    download(url, sha256=SHA256)
    assert get_offsets(server) == [BLOCK_BYTES * index for index in range(4)]


def test_a_killed_download_is_invisible_and_resumes(server, url, capsys):
    server.stalled_files = {"w.pth"}
    program = f"import aigc_bench; aigc_bench.download({url!r})"
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        wait_until(lambda: any(file.stat().st_size for file in Path().rglob(".*/content")))
        process.kill()
    assert not list_downloads()
    server.stalled_files = set()
    assert download(url).read_bytes() == CONTENT and get_offsets(server)[1] > 0
    assert "Resuming" in capsys.readouterr().err


@pytest.mark.parametrize("change", [{"plain": {"w.pth": CONTENT[::-1]}}, {"supports_range": False}])
def test_a_partial_file_is_dropped_if_it_cannot_be_resumed(server, url, change):
    server.truncations, server.script = [BLOCK_BYTES], [None, (503,), (503,)]
    with pytest.raises(DownloadError, match="the download resumes"):
        download(url)
    assert not list_downloads()
    vars(server).update(change)
    assert download(url).read_bytes() == server.plain["w.pth"]


def test_a_complete_partial_file_is_used(server, url):
    os.mkdir(".w.partial")
    Path(".w.partial/content").write_bytes(CONTENT)
    assert download(url, Path("w"), sha256=SHA256).read_bytes() == CONTENT
    assert get_offsets(server) == [len(CONTENT)]


@pytest.mark.parametrize("headers", RATE_LIMIT_HEADERS)
@pytest.mark.parametrize("is_hub", [False, True])
def test_a_429_waits_as_long_as_its_header_says(server, url, monkeypatch, headers, is_hub):
    delays = []
    monkeypatch.setattr(time, "sleep", delays.append)
    server.script = [None] * is_hub + [(429, b"", headers)]
    path = fetch_pinned_file(PinnedFile(address=HUB_FILE_URL if is_hub else url, sha256=SHA256))
    assert path.read_bytes() == CONTENT and 20 <= max(delays) <= 21


def test_a_long_rate_limit_is_an_error_that_says_so(server, url):
    server.script = [(429, b"", {"Retry-After": "86400"})]
    with pytest.raises(DownloadError, match="rate limit"):
        download(url)


def test_the_user_agent_is_ours(server, url):
    assert downloads.fetch_download_size(url) == len(download(url).read_bytes())
    assert [h["User-Agent"].partition("/")[0] for h in server.request_headers] == ["aigc-bench"] * 2


def test_netrc_does_not_replace_a_token(server, url, monkeypatch):
    write_text(Path(os.environ["NETRC"]), "default login user password netrc")
    server.script = [(302, b"", {"Location": url})]
    download(url, Path("a"), headers={"Authorization": "Bearer mine"})
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setenv("HF_TOKEN", "mine")
    fetch_pinned_file(PinnedFile(address=HUB_FILE_URL))
    assert {headers["Authorization"] for headers in server.request_headers} == {"Bearer mine"}
    download(url.replace("//", "//user:url@"), Path("b"))
    assert server.request_headers[-1]["Authorization"] == "Basic dXNlcjp1cmw="
    download(url, Path("c"))
    assert server.request_headers[-1]["Authorization"] == "Basic dXNlcjpuZXRyYw=="


def test_a_token_is_not_sent_to_another_origin(server, url):
    server.script = [(302, b"", {"Location": url.replace("127.0.0.1", "localhost")})]
    download(url, headers={"Authorization": "Bearer mine"})
    assert [headers["Authorization"] for headers in server.request_headers] == ["Bearer mine", None]


@pytest.mark.parametrize("page", [b"<!DOCTYPE html><p>Sign in", b"\xef\xbb\xbf\n<!-- x --><HTML>"])
def test_an_html_page_is_never_kept(server, url, page):
    server.script = [(200, page)]
    with pytest.raises(DownloadError, match="an HTML page"):
        download(url)
    assert not list_downloads() and download(url).read_bytes() == CONTENT


def test_a_drive_quota_page_is_an_error_and_the_next_attempt_succeeds(server):
    file = PinnedFile(address=DRIVE_FILE_URL, sha256=SHA256)
    page = b'<html><p class="uc-error-subcaption">Too many users have viewed this file.</p></html>'
    server.script = [(200, page, HTML_HEADERS)]
    with pytest.raises(PluginError, match="Too many users"):
        fetch_pinned_file(file)
    assert not list_downloads()
    form = f'<form id="download-form" action="{server.url}/uc?id=weights-id"></form>'
    server.script = [(200, form.encode(), HTML_HEADERS)]
    assert fetch_pinned_file(file).read_bytes() == CONTENT


@pytest.mark.parametrize("checksum", [{"sha256": "0" * 64}, {"git_blob": "0" * 40}])
def test_a_wrong_checksum_is_refused_every_time(url, checksum):
    for address in (url, DRIVE_FILE_URL, HUB_FILE_URL) * 2:
        with pytest.raises(PluginError, match="checksum"):
            fetch_pinned_file(PinnedFile(address=address, **checksum))


def test_concurrent_callers_share_one_download(server, url):
    with ThreadPoolExecutor(3) as executor:
        paths = list(executor.map(lambda _: download(url, quiet=True), range(3)))
    assert get_offsets(server) == [0] and all(path.read_bytes() == CONTENT for path in paths)


def test_a_404_is_not_retried_and_the_query_is_not_shown(server, url):
    server.script = [(404,)]
    with pytest.raises(DownloadError, match=r"w\.pth: the server answers 404"):
        download(url + "?token=secret")
    assert len(server.request_headers) == 1


def test_the_licence_and_checksum_are_logged_and_pruning_keeps_the_file(url, capsys):
    path = fetch_pinned_file(PinnedFile(address=url), "X (not for commercial use)")
    log = capsys.readouterr().err
    assert "not for commercial use" in log and SHA256 in log and "1.3 MB/1.3 MB" in log
    aigc_bench.prune_cache(older_than=0, max_size=0)
    assert path.read_bytes() == CONTENT


@pytest.mark.parametrize("is_hub", [False, True])
def test_a_member_is_extracted_from_its_archive(server, url, is_hub):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("weights/best.pth", CONTENT)
    server.plain["w.pth"] = server.repositories["lab/net"]["w.pth"] = buffer.getvalue()
    url = HUB_FILE_URL if is_hub else url
    file = PinnedFile(address=url, member="weights/best.pth", sha256=SHA256)
    assert fetch_pinned_file(file).read_bytes() == CONTENT
    assert [path.name for path in list_downloads()] == ["best.pth"]


def test_the_weights_directory_is_searched_by_checksum_first(server, url, monkeypatch):
    write_text(Path("mine/w.pth"), "hello?")
    write_text(Path("mine/deep/renamed"), "hello\n")
    monkeypatch.setenv("AIGC_BENCH_WEIGHTS", "mine")
    sha256 = "5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03"
    for checksum in ({"sha256": sha256}, {"git_blob": "ce013625030ba8dba906f756967f9e9ca394464a"}):
        assert fetch_pinned_file(PinnedFile(address=url, **checksum)).name == "renamed"
    assert not server.request_headers


def test_offline_mode_sends_no_request(server, url, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(PluginError, match="weights download"):
        fetch_pinned_file(PinnedFile(address=url))
    assert not server.request_headers


@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [
        (403, "GatedRepo", "is gated. Accept its terms at https://huggingface.co/lab/net"),
        (404, "RepoNotFound", "does not exist"),
        (404, "EntryNotFound", "has no file w.pth"),
        (403, "", "answers 403"),
    ],
)
def test_hub_errors_are_explained_even_with_a_timeout_of_decades(
    server, monkeypatch, status, code, expected
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    server.script = [(status, b"", {"X-Error-Code": code})] * 9
    with pytest.raises(PluginError, match=expected):
        fetch_model_files("lab/net", ["w.pth"])


def test_sharded_weights_are_fetched_and_stay_in_their_directory(server):
    def fetch_with_shards(repository, *names):
        index = json.dumps({"weight_map": dict(enumerate(names))}).encode()
        files = {"pytorch_model.bin.index.json": index, "a.bin": b"a", "b.bin": b"b"}
        server.repositories[repository] = files
        return fetch_model_files(repository, *([name] for name in TRANSFORMERS_WEIGHTS))

    _, *shards = fetch_with_shards("lab/sharded", "b.bin", "a.bin", "b.bin").values()
    assert [path.read_bytes() for path in shards] == [b"a", b"b"]
    with pytest.raises(PluginError, match="not a file beside it"):
        fetch_with_shards("lab/invalid", "../a.bin")
