"""Requests by httpx, which unlike obstore shows the headers of an answer."""

import logging
import netrc
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from pathlib import Path

import httpx

from shardmill.remote.faults import Failure, refusal

INSECURE = "no secure connection could be made. For a private authority, set SSL_CERT_FILE."

# httpx logs each address with its password and signature. Other users of it still get their lines.
_ours = ContextVar("ours", default=False)
logging.getLogger("httpx").addFilter(lambda record: not _ours.get())


def client(timeout: float, verify: bool | str = True) -> httpx.Client:
    """A client that follows redirects, and gives each host its password from `~/.netrc`."""
    return httpx.Client(
        headers={"Accept-Encoding": "identity", "User-Agent": "shardmill"},
        follow_redirects=True,
        timeout=timeout,
        verify=verify if isinstance(verify, bool) else httpx.create_ssl_context(verify),
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
        event_hooks={"request": [sign_in]},
    )


@contextmanager
def request(
    client: httpx.Client, method: str, url: str, headers: Mapping[str, str] | None = None
) -> Iterator[httpx.Response]:
    """A successful response, with its body unread. Faults in reading it become a `Failure` too."""
    try:
        with closing(send(client, method, url, headers)) as response:
            status = response.status_code
            if status != 200 and not (status == 206 and "Range" in (headers or {})):
                raise refusal(status, response.headers.get("X-Error-Code", ""), response.headers)
            yield response
    except httpx.TimeoutException:
        raise Failure(f"no answer came in {client.timeout.read:g} s.", passing=True) from None
    except (httpx.ConnectError, httpx.ProxyError) as error:
        # A connection that is cut during its handshake ends in an SSL error too.
        if "[SSL" in str(error) and "EOF" not in str(error):
            raise Failure(INSECURE) from None
        raise Failure("the server cannot be reached.", passing=True) from None
    except (httpx.NetworkError, httpx.RemoteProtocolError, httpx.DecodingError):
        raise Failure("the file was cut off.", passing=True) from None
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise Failure(f"the request failed ({type(error).__name__}).") from None


def send(
    client: httpx.Client, method: str, url: str, headers: Mapping[str, str] | None = None
) -> httpx.Response:
    """Any response, with its body unread. It leaves no line in the program's log."""
    token = _ours.set(True)
    try:
        return client.send(client.build_request(method, url, headers=headers), stream=True)
    finally:
        _ours.reset(token)


def whole_number(response: httpx.Response, header: str) -> int | None:
    value = response.headers.get(header, "")
    return int(value) if value.isdecimal() and len(value) < 20 else None


def validator(response: httpx.Response) -> str | None:
    """What the headers say of a file's version, if they can tell versions apart."""
    headers = response.headers
    marks = [headers.get(name, "") for name in ("ETag", "Last-Modified", "Content-Length")]
    # Dates count whole seconds, and many servers make their ETag from one. So neither would show
    # a second change within the second of this response.
    recent = None
    with suppress(KeyError, OverflowError, TypeError, ValueError):
        modified, now = (parsedate_to_datetime(headers[name]) for name in ("Last-Modified", "Date"))
        recent = modified == now
    if recent or (recent is None and not marks[0]):
        return None
    return " ".join(marks)


def sign_in(request: httpx.Request) -> None:
    """httpx itself would ask `~/.netrc` only for the first host's password."""
    if "Authorization" in request.headers:
        return
    with suppress(OSError, netrc.NetrcParseError):
        file = Path(os.environ.get("NETRC", "~/.netrc")).expanduser()
        if found := netrc.netrc(file).authenticators(request.url.host):
            next(httpx.BasicAuth(found[0], found[2]).auth_flow(request))
