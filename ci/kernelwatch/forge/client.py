"""Requests to a forge's API: paging, rate limits, retries, and errors that say what to do."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NoReturn, TypeVar, cast
from urllib.parse import urlencode

from tenacity import RetryCallState, Retrying, retry_if_exception_type

from kernelwatch.errors import KernelwatchError, one_line

# Imported where it is used, as every command loads this module and few send a request.
if TYPE_CHECKING:
    import httpx

GITHUB_API = "https://api.github.com"
ATTEMPTS = 6
LONGEST_WAIT = 15 * 60
_TIMEOUT = 30
_RATE_LIMIT_WAIT = 60
"""Seconds. What GitHub asks for when a rate limit names no time."""
_MOST_PAGES = 1000

T = TypeVar("T")


class NotFound(KernelwatchError):
    """It does not exist, or the token may not see it."""


class Locked(KernelwatchError):
    """The conversation takes no more comments."""


class AppToken(KernelwatchError):
    """The token is a GitHub App's, and the request is not open to it."""


class _Transient(Exception):
    """A failure that may pass. The wait before each further attempt is `backoff` times the last."""

    def __init__(self, cause: str, wait: float = 1, backoff: float = 2) -> None:
        super().__init__(cause)
        self.wait, self.backoff = wait, backoff


class Client:
    """A request's `needs` is the permission to name in the error if it is refused. No message holds the token."""

    def __init__(self, api_url: str, token: str, say: Callable[[str], None]) -> None:
        import httpx

        if not token:
            raise KernelwatchError("there is no token: set GITHUB_TOKEN")
        if not re.fullmatch(r"[!-~]+", token):
            raise KernelwatchError("GITHUB_TOKEN holds a space or another character that no token has")
        if not re.fullmatch(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?(/[\w./~%-]*)?", api_url, re.ASCII):
            raise KernelwatchError(f"--api-url must be like {GITHUB_API} or https://HOST/api/v1, with no password")
        self._url, self._token, self._say = api_url.rstrip("/"), token, say
        headers = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"}
        # httpx drops the token when a redirect leaves the host.
        self._http = httpx.Client(headers=headers | {"User-Agent": "kernelwatch"}, timeout=_TIMEOUT)

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, needs: str) -> object:
        return _json(self.retry(partial(self._send, "GET", path, needs)))

    def text(self, path: str, needs: str) -> str:
        return self.retry(partial(self._send, "GET", path, needs, is_json=False)).text

    def pages(self, path: str, needs: str, **filters: str) -> Iterator[object]:
        """Every item of a paged list."""
        query = urlencode({"per_page": 100, "limit": 100, **filters})
        for _ in range(_MOST_PAGES):
            reply = self.retry(partial(self._send, "GET", f"{path}?{query}", needs))
            items = _json(reply)
            if not isinstance(items, list):
                raise KernelwatchError(f"{self._url}{path} did not answer with a list; is --api-url right?")
            yield from items
            if "next" not in reply.links:
                return
            # Only the link's query is used, so that the token goes to no other host.
            query = reply.links["next"]["url"].partition("?")[2]
        raise KernelwatchError(f"{self._url}{path} has more than {_MOST_PAGES} pages")

    def write(self, method: str, path: str, needs: str, document: object = None) -> object:
        """Sent once, as it may take effect though its reply is lost. Wrap it in `retry` with the read it rests on."""
        return _json(self._send(method, path, needs, document))

    def retry(self, work: Callable[[], T]) -> T:
        """Runs `work` again from its start after a rate limit, a server error or a lost connection."""
        retrying = Retrying(
            retry=retry_if_exception_type(_Transient),
            wait=_next_wait,
            stop=lambda state: state.attempt_number == ATTEMPTS or _next_wait(state) > LONGEST_WAIT,
            before_sleep=lambda state: self._say(f"{_failure(state)}; trying again in {_next_wait(state):.0f} s"),
            sleep=time.sleep,
            retry_error_callback=_give_up,
        )
        return retrying(work)

    def _send(
        self, method: str, path: str, needs: str, document: object = None, is_json: bool = True
    ) -> "httpx.Response":
        import httpx

        request = f"{method} {self._url}{path.partition('?')[0]}"
        try:
            reply = self._http.request(method, self._url + path, json=document, follow_redirects=True)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise _Transient(self._redacted(f"{request} failed: {one_line(error)}")) from None
        if reply.request.method != method:
            raise KernelwatchError(f"{request} was redirected, and so had no effect; check --api-url and --repo")
        if not reply.is_success:
            raise self._error(request, reply, needs)
        if method == "GET" and is_json and _json(reply) is None:
            raise KernelwatchError(f"{request} did not answer in JSON; is --api-url right?")
        return reply

    def _error(self, request: str, reply: "httpx.Response", needs: str) -> Exception:
        status, answer = reply.status_code, _json(reply)
        message = self._redacted(str(answer.get("message", "")))[:300] if isinstance(answer, dict) else ""
        cause = f"{request} was answered with {status}"
        if message:
            cause += f" ({message})"
        if status in (403, 429) and (wait := _requested_wait(reply.headers)) is not None:
            return _Transient(f"{cause}, a rate limit", wait, backoff=1)
        # GitHub's API tells its kinds of 403 apart only in the message.
        if status == 429 or (status == 403 and "rate limit" in message.lower()):
            return _Transient(f"{cause}, a rate limit", _RATE_LIMIT_WAIT)
        if status == 403 and "locked" in message.lower():
            return Locked(cause)
        if status == 403 and "upgrade" in message.lower():
            return NotFound(f"{cause}; the repository's plan lacks it")
        if status == 403:
            kind = AppToken if "integration" in message else KernelwatchError
            return kind(f"{cause}; the token needs {needs}")
        if status == 401:
            return KernelwatchError(f"{cause}; the token in GITHUB_TOKEN is wrong or has expired")
        if status == 404:
            return NotFound(f"{cause}; either it does not exist, or the token lacks {needs}")
        return _Transient(cause) if status >= 500 else KernelwatchError(cause)

    def _redacted(self, text: str) -> str:
        return text.replace(self._token, "***")


def _json(reply: "httpx.Response") -> object:
    """None if the body is not JSON."""
    try:
        return reply.json()
    except (ValueError, RecursionError):
        return None


def _failure(state: RetryCallState) -> _Transient:
    return cast(_Transient, state.outcome and state.outcome.exception())


def _next_wait(state: RetryCallState) -> float:
    failure = _failure(state)
    return failure.wait * failure.backoff ** (state.attempt_number - 1)


def _give_up(state: RetryCallState) -> NoReturn:
    if state.attempt_number == ATTEMPTS:
        raise KernelwatchError(f"{_failure(state)}; gave up after {ATTEMPTS} attempts")
    raise KernelwatchError(f"{_failure(state)}; try again in {_next_wait(state) / 60:.0f} minutes")


def _requested_wait(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return max(int(headers["retry-after"]), 1)
    with suppress(KeyError, ValueError):
        if headers["x-ratelimit-remaining"] == "0":
            return max(int(headers["x-ratelimit-reset"]) - time.time(), 0) + 1
    return None
