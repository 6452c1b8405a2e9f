"""Atomic, resumable, checksummed downloads from plain URLs and Google Drive."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from aigc_bench.io.cache_directory import acquire_lock, create_cache_directory
from aigc_bench.io.errors import BenchError
from aigc_bench.io.hashing import compute_digest
from aigc_bench.io.http import RETRY_DELAYS_SECONDS, call_with_retries, create_session
from aigc_bench.io.log import logger
from aigc_bench.io.progress import ProgressUpdate, show_progress

BYTES_PER_READ = 2**16
TIMEOUT_SECONDS = 60
DRIVE_URL_PREFIX = "https://drive.google.com/"
_HTML_SUFFIXES = (".html", ".htm", ".md")
_HTML_START = re.compile(
    rb"(?is)(\xef\xbb\xbf|\s|<\?xml.*?>|<!--.*?-->)*+<(!doctype )?(html|head)\b"
)


class DownloadError(BenchError):
    """A download failed, or its content is not the expected file."""


def download(
    url: str,
    target: Path | None = None,
    *,
    sha256: str | None = None,
    md5: str | None = None,
    headers: Mapping[str, str] | None = None,
    quiet: bool = False,
) -> Path:
    """Returns the complete, verified file. An earlier download is reused or resumed.

    The default `target` is under `downloads/` in the cache, which `cache prune` never touches.
    """
    target = target or get_download_path(url, sha256 or md5)
    # A password or a query may contain a token.
    parts = urlsplit(url)
    source = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def fetch(staging_directory: Path) -> Path:
        from requests import RequestException

        file = staging_directory / "content"
        if not quiet:
            logger.info(f"{'Resuming' if file.exists() else 'Downloading'} {source}")
        try:
            with show_progress(target.name, quiet=quiet) as update:
                if url.startswith(DRIVE_URL_PREFIX):
                    return _fetch_from_drive(url, file, update)
                request = partial(_fetch_remaining_bytes, url, file, headers or {}, update)
                return call_with_retries(request, (RequestException,), lambda: _get_size(file))
        except RequestException as error:
            raise DownloadError(
                f"cannot download {source}: {describe_http_error(error)}."
            ) from None

    return download_atomically(fetch, source, target, {"sha256": sha256, "md5": md5})


def download_atomically(
    fetch: Callable[[Path], Path], source: str, target: Path, checksums: Mapping[str, str | None]
) -> Path:
    """Unless `target` exists, calls `fetch(staging_directory)` and verifies the file it returns."""
    if target.is_file():
        return target
    staging_directory = target.with_name(f".{target.name}.partial")
    lock_file = target.with_name(f".{target.name}.lock")
    try:
        with acquire_lock(lock_file, f"the download of {target.name}"):
            if not target.is_file():
                staging_directory.mkdir(exist_ok=True)
                file = fetch(staging_directory)
                if not (problem := _find_content_problem(file, target, checksums)):
                    file.replace(target)
                shutil.rmtree(staging_directory)
                if problem:
                    raise DownloadError(f"{source} returned {problem}")
    except OSError as error:
        raise DownloadError(
            f"{target} cannot be written ({error.strerror}). Free disk space and run it again, "
            "or set AIGC_BENCH_CACHE to another directory."
        ) from None
    return target


def get_download_path(url: str, checksum: str | None = None) -> Path:
    """Returns the default `target` of `download`."""
    name = Path(unquote(urlsplit(url).path)).name.lstrip(".") or "file"
    return create_cache_directory(None) / "downloads" / compute_digest(checksum or url)[:16] / name


def fetch_download_size(url: str) -> int | None:
    """Returns the size in bytes that the server announces, if any."""
    if url.startswith(DRIVE_URL_PREFIX):
        return None
    try:
        with create_session(use_netrc="@" not in urlsplit(url).netloc) as session:
            response = session.head(url, allow_redirects=True, timeout=TIMEOUT_SECONDS)
        return int(response.headers["Content-Length"]) if response.ok else None
    except (OSError, KeyError, ValueError):
        return None


def describe_http_error(error: BaseException) -> str:
    """Returns the cause and remedy of a failed request."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status == 429:
        return "the server's rate limit is exceeded (429). Run it again later: the download resumes"
    if status and status < 500:
        return f"the server answers {status}. Check the URL, your credentials and any firewall"
    cause = f"the server answers {status}" if status else type(error).__name__
    return f"{cause}. Check the connection and run it again: the download resumes"


def _get_size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _fetch_remaining_bytes(
    url: str, file: Path, headers: Mapping[str, str], update: ProgressUpdate
) -> Path:
    """Appends to `file`, or rewrites it if the server cannot resume or the content changed."""
    validator_file = file.with_name("validator")
    use_netrc = "authorization" not in map(str.lower, headers) and "@" not in urlsplit(url).netloc
    with create_session(use_netrc) as session:
        # Offsets count the file's own bytes, so the transfer must not be compressed.
        session.headers.update({**headers, "Accept-Encoding": "identity"})
        if offset := _get_size(file):
            session.headers["Range"] = f"bytes={offset}-"
            if validator_file.is_file() and (validator := validator_file.read_text()):
                session.headers["If-Range"] = validator
        response = session.get(url, stream=True, timeout=TIMEOUT_SECONDS)
        if offset and response.status_code == 416:
            if response.headers.get("Content-Range") != f"bytes */{offset}":
                file.unlink()
                _fetch_remaining_bytes(url, file, headers, update)
            return file
        response.raise_for_status()
        with file.open("ab" if response.status_code == 206 else "wb") as stream:
            size = response.headers.get("Content-Length")
            total = stream.tell() + int(size) if size else None
            # If-Range does not accept a weak ETag (RFC 9110, 13.1.5).
            etag = re.sub("^W/.*", "", response.headers.get("ETag", ""))
            validator_file.write_text(etag or response.headers.get("Last-Modified", ""))
            for block in response.iter_content(BYTES_PER_READ):
                stream.write(block)
                update(stream.tell(), total)
            stream.flush()
            os.fsync(stream.fileno())
    return file


def _fetch_from_drive(url: str, file: Path, update: ProgressUpdate) -> Path:
    import gdown

    try:
        gdown.download(
            url,
            str(file),
            quiet=True,
            use_cookies=False,
            resume=True,
            progress=update,
            timeout=TIMEOUT_SECONDS,
            retries=len(RETRY_DELAYS_SECONDS),
        )
    except gdown.DownloadError as error:
        cause = " ".join(str(error).partition("You may still")[0].split())
        raise DownloadError(f"cannot download {url} ({cause}). Run it again later.") from None
    return file


def _find_content_problem(file: Path, target: Path, checksums: Mapping[str, str | None]) -> str:
    with file.open("rb") as stream:
        if _HTML_START.match(stream.read(4096)) and target.suffix not in _HTML_SUFFIXES:
            return "an HTML page instead of the file. Open the URL in a browser to see why."
        for algorithm, expected in checksums.items():
            stream.seek(0)
            actual = expected and hashlib.file_digest(stream, algorithm).hexdigest()
            if expected and actual != expected.lower():
                return (
                    f"a file with the {algorithm} checksum {actual}, not {expected}, so it was "
                    "deleted. Run it again. If it fails again, the file changed at its source."
                )
    return ""
