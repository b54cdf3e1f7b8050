"""Child processes that end with their owner, however it ends."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from shardmill.base.errors import ShardmillError

PYTHON = (sys.executable, "-P")
"""This Python, without the workspace's own files on its import path."""


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and SIGTERM until the block has ended."""
    held: list[int] = []
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # No other is interrupted.
            for number in (signal.SIGINT, signal.SIGTERM):
                handler = signal.signal(number, lambda number, _: held.append(number))
                stack.callback(signal.signal, number, handler)
        yield
    if held:
        signal.raise_signal(held[0])


@contextmanager
def stopping_in_order() -> Iterator[None]:
    """Within the block SIGTERM raises, as Ctrl-C does, so that there is time to clean up."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, handler)
        yield


class Group:
    """A process group that gets a signal when it is closed, or when this process dies.

    DVC passes no signal on to a stage, and a killed process cannot send one. So the group's
    leader waits for the end of a pipe that only this process holds. It also keeps the descriptor
    `lock` open, so that nobody takes that lock before the signal has gone out.
    """

    def __init__(self, signal_name: str, lock: int | None = None) -> None:
        self._leader = subprocess.Popen(
            ["sh", "-c", f"read -r _; kill -s {signal_name} 0"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=() if lock is None else (lock,),
            process_group=0,
        )
        self._members: list[subprocess.Popen[Any]] = []
        self._guard = threading.Lock()
        self._closed = False

    def start(self, command: Sequence[str], **options: Any) -> subprocess.Popen[Any]:
        """Start a member, with the options of `Popen`."""
        with self._guard:
            self.require_open()
            member = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, process_group=self._leader.pid, **options
            )
            self._members.append(member)
            return member

    def require_open(self) -> None:
        """Raise if the group has been closed."""
        if self._closed:
            raise ShardmillError("The build was stopped.")

    def close(self) -> None:
        """Signal the group, and wait for the members that were started here."""
        with self._guard:
            self._closed = True
        self._leader.communicate()
        for member in self._members:
            try:
                member.wait(timeout=20)
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(self._leader.pid, signal.SIGKILL)
                member.wait()
