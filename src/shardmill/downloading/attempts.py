"""Try a file's addresses in turn, and again after passing faults."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar
from urllib.parse import quote

import httpx

from shardmill.base.credentials import VARIABLE, public
from shardmill.base.errors import ShardmillError
from shardmill.catalog.entry import Remote
from shardmill.params.download import Limits
from shardmill.remote import web
from shardmill.remote.faults import Failure, retried

Result = TypeVar("Result")


def first_success(remote: Remote, limits: Limits, attempt: Callable[[str], Result]) -> Result:
    """The result of `attempt` for the first address at which it raises no `Failure`."""
    addresses = list(dict.fromkeys([remote.url, *remote.mirrors]))
    failures: dict[str, Failure] = {}

    def each_address(retry: int) -> Result:
        for url in addresses:
            try:
                return attempt(url)
            except Failure as failure:
                failures[url] = failure
        addresses[:] = [url for url in addresses if failures[url].passing]
        wait = max((failures[url].wait for url in addresses), default=0)
        raise Failure("", passing=bool(addresses), wait=wait)

    def say(_: Failure, wait: float) -> None:
        last = addresses[-1]
        print(f"{public(last)}: {failures[last]} Trying again in {wait} s.", file=sys.stderr)

    try:
        return retried(each_address, limits.retries, say=say)
    except Failure:
        reasons = "".join(f"\n  {public(url)}: {failure}" for url, failure in failures.items())
    raise ShardmillError(
        f"Cannot download {remote.filename}. Check the address, or set `mirrors`.{reasons}"
    )


@contextmanager
def request(
    method: str, url: str, limits: Limits, headers: dict[str, str] | None = None
) -> Iterator[httpx.Response]:
    """A successful response, with its body unread."""
    with (
        web.client(limits.timeout) as client,
        web.request(client, method, filled(url), headers) as response,
    ):
        yield response


def filled(url: str) -> str:
    """The address with the values that its query takes from the environment."""

    def value(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise Failure(f"the address needs the environment variable {match[1]}. Set it.")
        whole_fields = match.string[match.start() - 1] != "="
        return quote(os.environ[match[1]], safe="%=&" if whole_fields else "%")

    address, mark, query = url.partition("?")
    return address + VARIABLE.sub(value, mark + query)
