"""Try a file's addresses in turn, and again after passing faults."""

import netrc
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.client import responses
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import httpx

from shardmill.base.credentials import VARIABLE, public
from shardmill.base.errors import ShardmillError
from shardmill.catalog.entry import Remote
from shardmill.params.download import Limits

Result = TypeVar("Result")

_LONGEST_WAIT = 60


class Failure(Exception):
    """Why one address did not give the file, and whether another try might."""

    def __init__(self, reason: str, passing: bool = False, wait: int = 0) -> None:
        super().__init__(reason)
        self.passing, self.wait = passing, wait


def first_success(remote: Remote, limits: Limits, attempt: Callable[[str], Result]) -> Result:
    """The result of `attempt` for the first address at which it raises no `Failure`."""
    addresses = list(dict.fromkeys([remote.url, *remote.mirrors]))
    failures: dict[str, Failure] = {}
    for retry in range(limits.retries + 1):
        for url in addresses:
            try:
                return attempt(url)
            except Failure as failure:
                failures[url] = failure
        addresses = [url for url in addresses if failures[url].passing]
        if not addresses or retry == limits.retries:
            break
        wait = min(_LONGEST_WAIT, max(2**retry, *(failures[url].wait for url in addresses)))
        last = addresses[-1]
        print(f"{public(last)}: {failures[last]} Trying again in {wait} s.", file=sys.stderr)
        time.sleep(wait)
    reasons = "".join(f"\n  {public(url)}: {failure}" for url, failure in failures.items())
    raise ShardmillError(
        f"Cannot download {remote.filename}. Check the address, or set `mirrors`.{reasons}"
    )


@contextmanager
def request(
    method: str, url: str, limits: Limits, headers: dict[str, str] | None = None
) -> Iterator[httpx.Response]:
    """A successful response, with its body unread. Faults in reading it become a `Failure` too.

    A `Failure` never quotes httpx, which could give the address's password and query.
    """
    headers = {"Accept-Encoding": "identity", "User-Agent": "shardmill", **(headers or {})}
    try:
        with (
            httpx.Client(
                follow_redirects=True, timeout=limits.timeout, event_hooks={"request": [_sign_in]}
            ) as client,
            client.stream(method, _filled(url), headers=headers) as response,
        ):
            status = response.status_code
            if status != 200 and not (status == 206 and "Range" in headers):
                raise Failure(
                    f"the server answers {status} {responses.get(status, '')}".strip() + ".",
                    passing=status in (408, 425, 429) or status >= 500,
                    wait=whole_number(response, "Retry-After") or 0,
                )
            yield response
    except httpx.TimeoutException:
        raise Failure(f"no answer came in {limits.timeout:g} s.", passing=True) from None
    except (httpx.ConnectError, httpx.ProxyError) as error:
        if "[SSL" in str(error):
            raise Failure(
                "no secure connection could be made. For a private authority, set SSL_CERT_FILE."
            ) from None
        raise Failure("the server cannot be reached.", passing=True) from None
    except (httpx.NetworkError, httpx.RemoteProtocolError, httpx.DecodingError):
        raise Failure("the file was cut off.", passing=True) from None
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise Failure(f"the request failed ({type(error).__name__}).") from None


def _sign_in(request: httpx.Request) -> None:
    """Give each host its password from `~/.netrc`. httpx would ask only for the first host's."""
    with suppress(OSError, netrc.NetrcParseError):
        file = Path(os.environ.get("NETRC", "~/.netrc")).expanduser()
        if found := netrc.netrc(file).authenticators(request.url.host):
            next(httpx.BasicAuth(found[0], found[2]).auth_flow(request))


def _filled(url: str) -> str:
    """The address with the values that its query takes from the environment."""

    def value(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise Failure(f"the address needs the environment variable {match[1]}. Set it.")
        whole_fields = match.string[match.start() - 1] != "="
        return quote(os.environ[match[1]], safe="%=&" if whole_fields else "%")

    address, mark, query = url.partition("?")
    return address + VARIABLE.sub(value, mark + query)


def whole_number(response: httpx.Response, header: str) -> int | None:
    value = response.headers.get(header, "")
    return int(value) if value.isdecimal() and len(value) < 20 else None
