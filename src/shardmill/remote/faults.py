"""What can go wrong with a request, and trying again.

No message quotes a library or a server, since both repeat addresses and headers with their secrets.
"""

import re
import time
from collections.abc import Callable, Mapping
from http.client import responses
from typing import TypeVar

from shardmill.base.errors import ShardmillError

Result = TypeVar("Result")

LONGEST_WAIT = 60


class Missing(ShardmillError):
    """The store has no such object."""


class Changed(ShardmillError):
    """An object is not the one that was expected."""


class Failure(Exception):
    """Why one try failed, whether another might not, and how long the server wants to be left."""

    def __init__(self, reason: str, passing: bool = False, wait: int = 0, status: int = 0) -> None:
        super().__init__(reason)
        self.passing, self.wait, self.status = passing, wait, status


def refusal(status: int, code: str = "", headers: Mapping[str, str] | None = None) -> Failure:
    """The failure for an HTTP status, and for the store's own name of the error if it gave one."""
    headers = headers or {}
    code = code if re.fullmatch("[A-Za-z]{1,40}", code) else ""
    answer = f"{status} {responses.get(status, '')}".strip() + (f" ({code})" if code else "")
    # Hugging Face gives the seconds until its limit is lifted as `RateLimit: "api";r=0;t=55`.
    wait = re.fullmatch(r"(\d{1,9})", headers.get("Retry-After", "")) or (
        status == 429 and re.search(r"\bt=(\d{1,9})", headers.get("RateLimit", ""))
    )
    # S3 gives a time-out and expired credentials the status 400.
    passing = status in (408, 425, 429) or status >= 500 or re.search("Expired|Timeout", code)
    return Failure(
        f"the server answers {answer}.", bool(passing), int(wait[1]) if wait else 0, status
    )


def retried(
    attempt: Callable[[int], Result],
    retries: int,
    first_wait: float = 1,
    say: Callable[[Failure, float], None] = lambda failure, wait: None,
) -> Result:
    """Call `attempt` with 0, 1, … while it has passing failures, with waits that double."""
    for retry in range(retries):
        try:
            return attempt(retry)
        except Failure as failure:
            if not failure.passing:
                raise
            wait = min(LONGEST_WAIT, max(first_wait * 2**retry, failure.wait))
            say(failure, wait)
        time.sleep(wait)
    return attempt(retries)
