"""Downloads from the Hugging Face hub, all through huggingface_hub, and its error messages."""

import os
import shutil
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from aigc_bench.io.downloads import DownloadError, describe_http_error, download_atomically
from aigc_bench.io.errors import is_disk_full
from aigc_bench.io.log import logger
from aigc_bench.io.progress import show_progress

MAX_ETAG_TIMEOUT_SECONDS = 86_400


def fetch_hub_file(repository: str, name: str, quiet: bool = False, **options: Any) -> Path:
    """Calls `hf_hub_download` with `options`, under our progress bar."""
    from huggingface_hub import constants, hf_hub_download

    # Users of slow mirrors set decades, which overflow the socket's timeout.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_ETAG_TIMEOUT_SECONDS)

    class HubProgress(nullcontext[Any]):
        """The part of tqdm's interface that the client uses, for HTTP and for Xet."""

        update_transfer = set_transfer_postfix_str = set_postfix_str = lambda *_, **__: None

        def __init__(self, total: int | None, initial: int = 0, **_: Any) -> None:
            self.enter_result, self.total, self.n = self, total, initial

        def update(self, count: int) -> None:
            self.n += count
            update(self.n, self.total)

    with show_progress(name, quiet=quiet) as update:
        options["tqdm_class"] = HubProgress
        return Path(hf_hub_download(repository, name, **options))


def download_from_hub(
    repository: str,
    name: str,
    revision: str,
    target: Path,
    repo_type: str = "model",
    sha256: str | None = None,
    quiet: bool = False,
) -> Path:
    """Downloads one file to `target`, and verifies the checksum, which the client does not."""

    def fetch(staging_directory: Path) -> Path:
        if not quiet:
            logger.info(f"Downloading {repository}/{name}")
        # The client cannot resume the partial file of a killed process, nor does it delete it.
        shutil.rmtree(staging_directory)
        options = {"repo_type": repo_type, "revision": revision, "local_dir": staging_directory}
        try:
            return fetch_hub_file(repository, name, quiet, **options)
        except Exception as error:
            if is_disk_full(error):
                raise
            raise DownloadError(describe_hub_error(error, repository, repo_type)) from None

    return download_atomically(fetch, f"{repository}/{name}", target, {"sha256": sha256})


def link_identical_file(source: Path, target: Path) -> bool:
    """Saves a download by a hard link, if `source` exists and the file system allows it."""
    with suppress(OSError):
        source = source.resolve(strict=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        os.link(source, target)
    return target.exists()


def describe_hub_error(error: BaseException, repository: str, repo_type: str = "model") -> str:
    """Returns the cause and remedy of a huggingface_hub error, for a `model` or a `dataset`."""
    from huggingface_hub import errors

    page = f"https://huggingface.co/{'datasets/' if repo_type == 'dataset' else ''}{repository}"
    # With no cached copy, the library reports a cache miss, and chains the real cause.
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, errors.GatedRepoError):
        problem = f"it is gated. Accept its terms at {page}, then run `hf auth login`"
    elif isinstance(error, errors.RepositoryNotFoundError):
        problem = "it does not exist, or is private. Check the name, or run `hf auth login`"
    elif isinstance(error, errors.RevisionNotFoundError):
        problem = f"it has no such revision. See {page} for its revisions"
    elif isinstance(error, errors.RemoteEntryNotFoundError):
        name = unquote(urlsplit(str(error.response.url)).path).rpartition("/")[2]
        problem = f"it has no file {name}. See {page} for its files"
    elif isinstance(error, errors.OfflineModeIsEnabled | errors.LocalEntryNotFoundError):
        problem = "it is not on this machine, and HF_HUB_OFFLINE is set. Unset that"
    elif isinstance(error, errors.HfHubHTTPError):
        problem = describe_http_error(error)
    else:
        first_line = str(error).strip().partition("\n")[0].rstrip(".")
        problem = f"{type(error).__name__}: {first_line}. Check the name and the connection"
    return f"cannot download the {repo_type} '{repository}' from the Hugging Face hub: {problem}."
