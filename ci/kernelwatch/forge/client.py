"""Requests to a forge: paging, rate limits, retries, and errors that say what to do."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode

from kernelwatch.errors import KernelwatchError, one_line

# Imported where it is used, as every command loads this module and few send a request.
if TYPE_CHECKING:
    import httpx

GITHUB_API = "https://api.github.com"
ATTEMPTS = 6
LONGEST_WAIT = 15 * 60
_TIMEOUT = 30
_UNTOLD_WAIT = 60
"""What GitHub asks for when a limit names no time."""
_MOST_PAGES = 1000

T = TypeVar("T")


class Refused(KernelwatchError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Locked(Refused):
    """The conversation takes no more comments."""


class _TryAgain(Exception):
    def __init__(self, cause: str, wait: float = 1, grows: bool = True) -> None:
        super().__init__(cause)
        self.wait, self.grows = wait, grows


class Client:
    """Each request names the permission that it `needs`, for the error. No message holds the token."""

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

    def get(self, path: str, needs: str) -> Any:
        return self.persist(lambda: self._send("GET", path, needs))[0]

    def pages(self, path: str, needs: str, **query: str) -> Iterator[Any]:
        """Every item of a list. Of the link to the next page only the query is used, so the token stays at home."""
        asked = urlencode({"per_page": 100, "limit": 100, **query})
        for _ in range(_MOST_PAGES):
            items, reply = self.persist(lambda asked=asked: self._send("GET", f"{path}?{asked}", needs))  # type: ignore[misc]
            if not isinstance(items, list):
                raise KernelwatchError(f"{self._url}{path} did not answer with a list; is --api-url right?")
            yield from items
            if "next" not in reply.links:
                return
            asked = reply.links["next"]["url"].partition("?")[2]
        raise KernelwatchError(f"{self._url}{path} has more than {_MOST_PAGES} pages")

    def write(self, method: str, path: str, needs: str, document: Any = None) -> Any:
        """Sent once, as it may take effect though the reply is lost. Call it inside `persist`, after a fresh look."""
        return self._send(method, path, needs, document)[0]

    def persist(self, work: Callable[[], T]) -> T:
        """Runs `work` again from its start after a rate limit, a server's error or a lost connection."""
        attempt = 0
        while True:
            try:
                return work()
            except _TryAgain as fault:
                wait, attempt = fault.wait * (2**attempt if fault.grows else 1), attempt + 1
                if attempt == ATTEMPTS:
                    raise KernelwatchError(f"{fault}; gave up after {ATTEMPTS} attempts") from None
                if wait > LONGEST_WAIT:
                    raise KernelwatchError(f"{fault}; try again in {wait / 60:.0f} minutes") from None
                self._say(f"{fault}; trying again in {wait:.0f} s")
                time.sleep(wait)

    def _send(self, method: str, path: str, needs: str, document: Any = None) -> tuple[Any, "httpx.Response"]:
        import httpx

        doing = f"{method} {self._url}{path.partition('?')[0]}"
        try:
            reply = self._http.request(method, self._url + path, json=document, follow_redirects=True)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise _TryAgain(self._redacted(f"{doing} failed: {one_line(error)}")) from None
        try:
            answer = reply.json() if reply.content else None
        except (ValueError, RecursionError):
            answer = None
        if reply.request.method != method:
            raise KernelwatchError(f"{doing} was redirected, and so had no effect; check --api-url and --repo")
        if reply.is_success:
            if answer is None and method == "GET":
                raise KernelwatchError(f"{doing} did not answer in JSON; is --api-url right?")
            return answer, reply

        status = reply.status_code
        said = self._redacted(str(answer.get("message", "") if isinstance(answer, dict) else ""))[:300]
        cause = f"{doing} was answered with {status}" + f" ({said})" * bool(said)
        if status in (403, 429) and (told := _told_wait(reply.headers)) is not None:
            raise _TryAgain(f"{cause}, a rate limit", told, grows=False)
        if status == 429 or (status == 403 and "rate limit" in said.lower()):
            raise _TryAgain(f"{cause}, a rate limit", _UNTOLD_WAIT)
        if status >= 500:
            raise _TryAgain(cause)
        if status == 403 and "locked" in said.lower():
            raise Locked(cause, status)
        advice = {
            401: "; the token in GITHUB_TOKEN is wrong or has expired",
            403: f"; the token needs {needs}",
            404: f"; either it does not exist, or the token lacks {needs}",
        }
        raise Refused(cause + advice.get(status, ""), status)

    def _redacted(self, text: str) -> str:
        return text.replace(self._token, "***")


def _told_wait(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return max(int(headers["retry-after"]), 1)
    with suppress(KeyError, ValueError):
        if headers["x-ratelimit-remaining"] == "0":
            return max(int(headers["x-ratelimit-reset"]) - time.time(), 0) + 1
    return None
