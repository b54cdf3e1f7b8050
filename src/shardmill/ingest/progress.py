"""Say how far a long stage has come."""

import sys
import time
from datetime import timedelta

_EVERY_SECONDS = 2


class Progress:
    """One pass over the units. It stays silent unless the pass takes a while."""

    def __init__(self, what: str, total: int | None) -> None:
        self._what, self._total = what, total
        self._start = self._told = time.monotonic()
        self._rows = self._done = 0

    def advance(self, rows: int, size: int) -> None:
        """Note a finished unit. `size` is its part of `total`."""
        self._rows, self._done = self._rows + rows, self._done + size
        if (now := time.monotonic()) - self._told < _EVERY_SECONDS:
            return
        self._told, taken = now, now - self._start
        line = f"{self._what}: {self._rows:,} rows, {self._rows / taken:,.0f} rows/s"
        if self._total and self._done:
            left = timedelta(seconds=round(taken * (self._total / self._done - 1)))
            line += f", {self._done / self._total:.0%}, {left} left"
        print(line, file=sys.stderr, flush=True)
