"""HTTP sessions and retries, shared by the downloaders and the HTTP detector adapter."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from aigc_bench.io.log import logger

if TYPE_CHECKING:
    from requests import Session

RETRYABLE_STATUS_CODES = (408, 429, 500, 502, 503, 504)
RETRY_DELAYS_SECONDS = (1, 4, 15)
MAX_RETRY_AFTER_SECONDS = 600


def create_session(use_netrc: bool) -> "Session":
    """Returns a session with our User-Agent: Zenodo answers 403 to that of requests."""
    from importlib.metadata import version

    import requests

    class SessionWithoutNetrc(requests.Session):
        """requests lets ~/.netrc replace an Authorization header, also after a redirect."""

        def prepare_request(self, request: Any) -> Any:
            # Any `auth` disables ~/.netrc. This one applies only a password in the URL.
            request.auth = request.auth or (lambda r: r.prepare_auth(None) or r)
            return super().prepare_request(request)

        def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
            if self.should_strip_auth(response.request.url, prepared_request.url):
                prepared_request.headers.pop("Authorization", None)

    session = requests.Session() if use_netrc else SessionWithoutNetrc()
    session.headers["User-Agent"] = f"aigc-bench/{version('aigc-bench')}"
    return session


def parse_retry_delay(headers: Mapping[str, str]) -> float:
    """Returns the seconds to wait by `Retry-After` or an exhausted `RateLimit`, or 0."""
    import urllib3

    if "Retry-After" not in headers:
        match = re.search(r"\br=0; *t=(\d+)", headers.get("RateLimit", ""))
        return float(match[1]) if match else 0
    with suppress(ValueError):
        return float(headers["Retry-After"])
    with suppress(urllib3.exceptions.InvalidHeader):
        return urllib3.Retry().parse_retry_after(headers["Retry-After"])
    return 0


def call_with_retries[T](
    function: Callable[[], T],
    retryable_errors: tuple[type[Exception], ...] = (),
    get_progress: Callable[[], int] = int,
) -> T:
    """Retries transient HTTP statuses and `retryable_errors`. Progress resets the retry count."""
    import tenacity

    delays, max_progress, delay = list(RETRY_DELAYS_SECONDS), get_progress(), 0.0

    def should_retry(error: BaseException) -> bool:
        nonlocal delays, max_progress, delay
        if get_progress() > max_progress:
            delays, max_progress = list(RETRY_DELAYS_SECONDS), get_progress()
        response = getattr(error, "response", None)
        if response is None:
            is_transient, requested_delay = isinstance(error, retryable_errors), 0.0
        else:
            is_transient = response.status_code in RETRYABLE_STATUS_CODES
            requested_delay = parse_retry_delay(response.headers)
        if not is_transient or not delays or requested_delay > MAX_RETRY_AFTER_SECONDS:
            return False
        delay = max(delays.pop(0), requested_delay)
        if requested_delay > 0:
            logger.info(f"Rate limited by the server. Retrying in {delay:.0f} s.")
        return True

    retry = tenacity.retry_if_exception(should_retry)
    return tenacity.Retrying(retry=retry, wait=lambda _: delay, reraise=True)(function)
