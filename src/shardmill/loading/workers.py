"""Run a function on a stream of jobs in worker processes, and give its results in order.

The processes are those of torch's `DataLoader`, which end with their parent and whose deaths it
notices. A job or a result crosses in one block of memory, however many tensors it holds.
"""

import io
import os
import pickle
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple
from weakref import WeakSet, finalize

import cloudpickle
import numpy as np
import torch
import xxhash
from torch.utils.data import DataLoader, Dataset
from torch.utils.data._utils import signal_handling

from shardmill.base.errors import ShardmillError

_ALIGNMENT = 64
_PIPED_BYTES = 1 << 20
"""Up to this size, the pipe costs less than setting up shared memory does."""
_COMPARED_BYTES = 16 << 20
"""Starting processes anew costs less than looking through a function that holds more."""


class Workers:
    """Like `map`, with a few jobs in hand for each of `count` processes.

    The processes wait for the next call, unless `function` has changed by then, and end with this
    object. A call that begins while another is under way has processes of its own.
    """

    def __init__(self, function: Callable[[Any], Any], count: int) -> None:
        self._function, self._count = function, count
        self._idle: list[_Team] = []

    def __call__(self, jobs: Iterable[Any]) -> Iterator[Any]:
        failures: list[Exception] = []
        team = self._team()
        sent: deque[_Parcel] = deque()

        def parcels() -> Generator[_Order, None, None]:
            try:
                for job in jobs:
                    sent.append(_packed(job, team.done.pop().memory if team.done else None))
                    yield sent[-1], team.freed.pop() if team.freed else None
            except Exception as error:  # It waits for the results that come before it.
                failures.append(error)

        team.jobs.parcels = source = parcels()
        sound = False
        try:
            for result in team.loader:
                if isinstance(result, ShardmillError):
                    raise result
                team.done.append(sent.popleft())
                value = _unpacked(result, team.freed)
                sound = True  # For a consumer that stops here.
                yield value
                sound = False
            sound = not failures
        except RuntimeError as error:
            raise ShardmillError(
                f"A process that runs the steps of `transform` has failed: {error} If it ran out "
                "of memory, lower num_workers. With num_workers=0 the steps run in this process."
            ) from error
        finally:
            source.close()
            if sound and team.digest and not self._idle:
                self._idle.append(team)
            else:
                team.end()  # A traceback that is kept would otherwise keep them alive.
        if failures:
            raise failures[0]

    def _team(self) -> "_Team":
        digest = _digest(self._function)
        while self._idle:
            team = self._idle.pop()
            if team.digest == digest and team.is_alive():
                return team
            team.end()
        return _Team(self._function, self._count, digest)


class _Jobs:
    """The sampler of a `DataLoader`, which is given other jobs for each pass."""

    parcels: Iterator["_Order"]

    def __iter__(self) -> Iterator["_Order"]:
        return self.parcels


class _Team:
    """Processes, which hold the function as it was when they started."""

    def __init__(self, function: Callable[[Any], Any], count: int, digest: bytes | None) -> None:
        self.digest, self.jobs = digest, _Jobs()
        self.done: deque[_Parcel] = deque(maxlen=2)
        """The memory of a job that is done serves another: new pages cost more than a copy."""
        self.freed: deque[torch.Tensor] = deque(maxlen=2)
        """So does that of a result, once nothing refers to it."""
        self.loader: Any = DataLoader(
            _Worker(function),
            batch_size=None,
            sampler=self.jobs,
            num_workers=count,
            collate_fn=_as_it_is,
            generator=torch.Generator(),  # Else it would draw from the user's.
            persistent_workers=True,
        )
        _teams.add(self)

    def is_alive(self) -> bool:
        """Ctrl-C, for one, ends the processes and may leave their parent running."""
        running = self.loader._iterator
        return not running._shutdown and all(worker.is_alive() for worker in running._workers)

    def end(self) -> None:
        if self.loader._iterator is not None:
            self.loader._iterator._shutdown_workers()


_teams: WeakSet[_Team] = WeakSet()


def _disown() -> None:
    """A forked child must neither use its parent's processes nor end them."""
    for team in _teams:
        if (running := team.loader._iterator) is not None:
            running._shutdown = True
            with suppress(ValueError):  # They were not listed, or have ended.
                # torch lists them by this address, which the child's own iterator may be given.
                signal_handling._remove_worker_pids(id(running))


def _forget_results() -> None:
    """The memory of those that a forked child can see must stay as it is."""
    for team in _teams:
        team.freed = deque(maxlen=2)


os.register_at_fork(after_in_child=_disown, after_in_parent=_forget_results)


def _digest(function: Callable[[Any], Any]) -> bytes | None:
    """Changes with what a function holds or closes over. None if that cannot be told."""
    file = io.BytesIO()

    class Bounded(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> None:
            size = value.nbytes if isinstance(value, np.ndarray | torch.Tensor) else 0
            if file.tell() + size > _COMPARED_BYTES:
                raise OverflowError

    try:
        Bounded(file).dump(function)
    except Exception:  # Objects refuse to be pickled with errors of any type.
        return None
    return xxhash.xxh3_128_digest(file.getvalue())


class _Parcel(NamedTuple):
    pickled: bytes
    memory: torch.Tensor | np.ndarray
    spans: list[tuple[int, int]]
    """Where the bytes of each tensor and array start in the memory, and their number."""


_Order = tuple[_Parcel, torch.Tensor | None]
"""A job, and memory for its result."""


class _Worker(Dataset[Any]):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __getitem__(self, order: Any) -> _Parcel | ShardmillError:
        job, spare = order
        try:
            return _packed(self._function(_unpacked(job)), spare)
        except ShardmillError as error:
            plain = ShardmillError(str(error))  # Its cause may not survive pickling.
            plain.add_note(f"In the worker process:\n{traceback.format_exc()}")
            return plain


def _as_it_is(value: Any) -> Any:
    return value


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or not value.numel():
            return NotImplemented
        flat = value.detach().cpu().contiguous().as_strided((value.numel(),), (1,))
        return _tensor, (flat.view(torch.uint8).numpy(), value.dtype, value.shape)


def _tensor(data: np.ndarray, dtype: torch.dtype, shape: torch.Size) -> torch.Tensor:
    return torch.from_numpy(data).view(dtype).view(shape)


def _packed(value: Any, spare: torch.Tensor | np.ndarray | None = None) -> _Parcel:
    file = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    try:
        _Pickler(file, 5, buffer_callback=buffers.append).dump(value)
        sizes = [buffer.raw().nbytes for buffer in buffers]
        *starts, end = accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
        memory = np.empty(end, np.uint8) if end <= _PIPED_BYTES else _shared(end, spare)
    except Exception as error:
        raise ShardmillError(
            f"A batch cannot be passed between processes: {error}. Steps must return what pickle "
            "takes, and shared memory must hold a few batches a worker. Or pass num_workers=0."
        ) from error
    for buffer, start, size in zip(buffers, starts, sizes, strict=True):
        np.copyto(np.asarray(memory)[start : start + size], np.frombuffer(buffer.raw(), np.uint8))
    return _Parcel(file.getvalue(), memory, list(zip(starts, sizes, strict=True)))


def _shared(size: int, spare: object) -> torch.Tensor:
    if isinstance(spare, torch.Tensor) and len(spare) >= size:
        return spare
    size += size // 4 if spare is not None else 0  # Images of mixed sizes will vary again.
    # `share_memory_` would copy what is not yet written.
    return torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(size))


def _unpacked(parcel: _Parcel, freed: deque[torch.Tensor] | None = None) -> Any:
    memory = np.asarray(parcel.memory)
    if freed is not None and isinstance(parcel.memory, torch.Tensor):
        finalize(memory, freed.append, parcel.memory).atexit = False  # Each view keeps `memory`.
    return pickle.loads(parcel.pickled, buffers=[memory[at : at + n] for at, n in parcel.spans])
