"""Run a function on a stream of jobs in worker processes, and give its results in order.

The processes are those of torch's `DataLoader`, which end with their parent and whose deaths it
notices. A job or a result crosses in one block of memory, however many tensors it holds.
"""

import io
import pickle
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from shardmill.base.errors import ShardmillError

_ALIGNMENT = 64
_PIPED_BYTES = 1 << 20
"""Up to this size, the pipe costs less than setting up shared memory does."""


def in_processes(function: Callable[[Any], Any], jobs: Iterable[Any], count: int) -> Iterator[Any]:
    """Like `map`, with a few jobs in hand for each of `count` processes."""
    failures: list[Exception] = []
    # The memory of a job that is done serves another: new pages cost more than the copy into them.
    sent: deque[_Parcel] = deque()
    done: deque[_Parcel] = deque(maxlen=2)

    def parcels() -> Iterator[_Parcel]:
        try:
            for job in jobs:
                sent.append(_packed(job, done.pop().memory if done else None))
                yield sent[-1]
        except Exception as error:  # It waits for the results that come before it.
            failures.append(error)

    loader = DataLoader(
        _Worker(function),
        batch_size=None,
        sampler=parcels(),
        num_workers=count,
        collate_fn=_as_it_is,
        generator=torch.Generator(),  # Else it would draw from the user's.
    )
    results: Any = iter(loader)
    try:
        for result in results:
            if isinstance(result, ShardmillError):
                raise result
            done.append(sent.popleft())
            yield _unpacked(result)
    except RuntimeError as error:
        raise ShardmillError(
            f"A process that runs the steps of `transform` has failed: {error} If it ran out of "
            "memory, lower num_workers. With num_workers=0 the steps run in this process."
        ) from error
    finally:
        results._shutdown_workers()  # A traceback that is kept would otherwise keep them alive.
    if failures:
        raise failures[0]


class _Parcel(NamedTuple):
    pickled: bytes
    memory: torch.Tensor | np.ndarray
    spans: list[tuple[int, int]]
    """Where the bytes of each tensor and array start in the memory, and their number."""


class _Worker(Dataset[Any]):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __getitem__(self, job: Any) -> _Parcel | ShardmillError:
        try:
            return _packed(self._function(_unpacked(job)))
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


def _unpacked(parcel: _Parcel) -> Any:
    memory = np.asarray(parcel.memory)
    return pickle.loads(parcel.pickled, buffers=[memory[at : at + n] for at, n in parcel.spans])
