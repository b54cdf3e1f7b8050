"""Say how far a long stage has come: a bar in a terminal, and elsewhere a line now and then."""

import math
import os
import re
import sys
import threading
import time
from datetime import timedelta
from typing import Any

RELAYED_VARIABLE = "SHARDMILL_RELAYED"
"""Set where a build reads the stage's lines, and shows those of all its stages together."""

QUIET_SECONDS = 1.0
LOG_SECONDS = 10.0
_DRAW_SECONDS = 0.25
_LINE = re.compile(r"[\w ]+: [\d,]+ rows, [\d,]+ rows/s(?:, (\d+)%, [\w:, ]+ left)?")


def share_of(line: str) -> float | None:
    """The share done that a line of `Progress` gives, NaN if it has none; None for other lines."""
    match = _LINE.fullmatch(line)
    return None if match is None else float(match[1] or "nan") / 100


class Progress:
    """One pass over the units. It stays silent unless the pass takes a while."""

    def __init__(self, what: str, total: int | None) -> None:
        self._what, self._total = what, total
        self._start = time.monotonic()
        self._due = self._start + QUIET_SECONDS
        self._rows = self._done = 0
        self._display = Display()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *error: object) -> None:
        self._display.close()

    def advance(self, rows: int, size: int) -> None:
        """Note a finished unit. `size` is its part of `total`."""
        self._rows, self._done = self._rows + rows, self._done + size
        if (now := time.monotonic()) < self._due:
            return
        self._due, taken = now + _DRAW_SECONDS, now - self._start
        line = f"{self._what}: {self._rows:,} rows, {self._rows / taken:,.0f} rows/s"
        if self._total and self._done:
            share = min(1, self._done / self._total)
            line += f", {share:.0%}, {timedelta(seconds=round(taken * (1 / share - 1)))} left"
        if os.environ.get(RELAYED_VARIABLE):
            print(line, file=sys.stderr, flush=True)
        else:
            self._display.show("", line)


class Display:
    """The latest line of `Progress` of each stage, on standard error. Threads may share it."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._bars: Any = None
        self._tasks: dict[str, Any] = {}
        self._logged: dict[str, float] = {}

    def show(self, stage: str, line: str) -> None:
        text, share = f"{stage} {line}".lstrip(), share_of(line) or 0
        with self._turn:
            if not sys.stderr.isatty():
                if time.monotonic() - self._logged.get(stage, -math.inf) >= LOG_SECONDS:
                    self._logged[stage] = time.monotonic()
                    print(text, file=sys.stderr, flush=True)
                return
            self._bars = self._bars or _started_bars()
            if stage not in self._tasks:
                self._tasks[stage] = self._bars.add_task(text, total=None)
            amounts = {} if math.isnan(share) else {"total": 1, "completed": share}
            self._bars.update(self._tasks[stage], description=text, refresh=True, **amounts)

    def hide(self, stage: str) -> None:
        with self._turn:
            if stage in self._tasks:
                self._bars.remove_task(self._tasks.pop(stage))
            if not self._tasks:
                self.close()

    def say(self, text: str) -> None:
        """Print to standard output, above the bars."""
        with self._turn:
            if self._bars and sys.stdout.isatty():
                self._bars.console.out(text, highlight=False)
            else:
                sys.stdout.write(f"{text}\n")
                sys.stdout.flush()

    def close(self) -> None:
        if self._bars:
            self._bars.stop()
        self._bars = None
        self._tasks.clear()


def _started_bars() -> Any:
    from rich import progress
    from rich.console import Console

    # It has no thread of its own, and takes over no stream, since workers are forked meanwhile.
    bars = progress.Progress(
        progress.BarColumn(12),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bars.start()
    bars.console.show_cursor()  # A killed build could not bring it back.
    return bars
