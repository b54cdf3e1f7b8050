"""Start each job as a fork of one process, so that Python, DVC and the readers start only once.

That process is not the build's own, whose threads a fork would leave half way through their work.
"""

import gc
import multiprocessing
import os
import pickle
import socket
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from shardmill.base.credentials import public
from shardmill.base.errors import ShardmillError
from shardmill.workspace import jobs
from shardmill.workspace.dvc.records import JOB_COMMAND
from shardmill.workspace.dvc.reproducing import Result
from shardmill.workspace.plan import Job
from shardmill.workspace.processes import PYTHON, Group

_ENDED = "\0shardmill job ended: "
"""With the exit status, this follows all that a job printed."""
_STATUSES = {Result.RAN: 0, Result.CACHED: 100, Result.SKIPPED: 101}
_START = f"import gc; gc.disable(); import {__name__} as forking; forking.serve()"


class Forker:
    """The build's end of that process. Several threads may run jobs at once."""

    def __init__(self, root: Path, group: Group, environment: dict[str, str]) -> None:
        self._group, self._turn = group, threading.Lock()
        self._requests, theirs = socket.socketpair()
        with theirs:
            command = [*PYTHON, "-u", "-c", _START, str(theirs.fileno())]
            group.start(command, cwd=root, env=environment, pass_fds=[theirs.fileno()])

    def run(self, job: Job, hear: Callable[[str], object]) -> Result | None:
        """Give `hear` each line that the job prints. The result is None if it failed."""
        reading, writing = os.pipe()
        with os.fdopen(reading, errors="replace") as lines:
            with self._turn, os.fdopen(writing, "wb"):
                self._group.require_open()
                request = pickle.dumps(job)
                socket.send_fds(self._requests, [len(request).to_bytes(8)], [writing])
                self._requests.sendall(request)
            status = "-9"  # The forking process itself is gone.
            for line in lines:
                said, ended, rest = line.rstrip("\n").partition(_ENDED)
                if said.strip():
                    hear(public(said))
                if ended:
                    status = rest
                    break
        if status.startswith("-"):
            self._group.require_open()
            hear(f"It was ended by signal {status[1:]}; the system sends 9 if memory runs out.")
        return next((result for result in Result if str(_STATUSES[result]) == status), None)

    def close(self) -> None:
        self._requests.close()


def serve() -> None:
    """Fork for each request, until the build's group is killed."""
    requests = socket.socket(fileno=int(sys.argv.pop()))
    requests.set_inheritable(False)
    sys.argv[:] = [JOB_COMMAND]
    running: dict[Any, tuple[Any, int]] = {}
    while True:
        for ready in wait([requests, *running], timeout=1):
            if ready is requests:
                size, descriptors, _, _ = socket.recv_fds(requests, 8, 1)
                if not size:
                    return
                job = pickle.loads(requests.recv(int.from_bytes(size), socket.MSG_WAITALL))
                jobs.prepare(Path.cwd(), job)
                gc.freeze()
                others = [requests.fileno(), *(output for _, output in running.values())]
                arguments = job, descriptors[0], others
                child = multiprocessing.get_context("fork").Process(target=_work, args=arguments)
                child.start()
                running[child.sentinel] = child, descriptors[0]
            else:
                running[ready][0].join()
        # Workers of a killed job may hold its sentinel open, so ask each.
        for sentinel, (child, output) in list(running.items()):
            if child.exitcode is not None:
                os.write(output, f"{_ENDED}{child.exitcode}\n".encode())
                os.close(output)
                del running[sentinel]


def _work(job: Job, output: int, others: list[int]) -> None:
    os.dup2(output, 1)
    os.dup2(output, 2)
    for descriptor in (output, *others):
        os.close(descriptor)
    gc.enable()
    try:
        sys.exit(_STATUSES[jobs.run(Path.cwd(), job)])
    except (ShardmillError, OSError) as error:
        sys.exit(str(error))
