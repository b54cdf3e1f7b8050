"""Turn a chunk into tensors on the target device, and hand its batches over."""

import warnings
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, pairwise, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from shardmill.base.errors import ShardmillError
from shardmill.loading.assembly.chunks import Chunk
from shardmill.loading.assembly.padding import Packed

CPU = torch.device("cpu")

Batches = Iterator[tuple[int, tuple[Any, ...]]]
"""Each batch's values, after the position that all ranks have reached with it."""

SHARED_BYTES = 16 << 20
"""Batches are views of their chunk, so one that is kept keeps all of it. While delivered batches
keep this much alive, further ones are copied out. A loop that drops its batches never pays."""
_NEGLIGIBLE_BYTES = 256 << 10
_FEW_BATCHES = 8
"""More batches of one size are cut faster as the rows of one array."""

_shared: dict[int, int] = {}
"""The size of each array that delivered batches share, by its `id`, for as long as it lives."""


def find_device(asked: str | torch.device | None) -> torch.device:
    """The kind of device to plan for. CUDA is not started: a trainer may yet fork or pick a GPU."""
    if asked is None:
        return CPU
    try:
        device = torch.device(asked)
    except (RuntimeError, TypeError) as error:
        raise ShardmillError(f"device={asked!r} cannot be used: {error}") from None
    if device.type != "cuda":
        return device
    if not (count := torch.cuda.device_count()):  # Unlike `is_available`, it starts no driver.
        return _no_gpu()
    if (device.index or 0) >= count:
        raise ShardmillError(f"There is no {device} among {count} GPUs.")
    return device


def _no_gpu() -> torch.device:
    warnings.warn("No GPU is available, so batches stay on the CPU.", stacklevel=6)
    return CPU


@dataclass(slots=True)
class Target:
    """Where the batches of a pass go."""

    device: torch.device = CPU
    pin: bool = False
    on_host: Collection[str] = ()
    """The keys that stay in ordinary memory."""
    finish: Mapping[str, Callable[[Tensor], Tensor]] = field(default_factory=dict)
    """By key, the work left to do on the device, which gives float32."""
    gpu: torch.device | None = None
    """The GPU that memory is pinned for, if it is. Worker threads would not know its number."""

    def settled(self) -> "Target":
        """The target as the calling thread sees it now."""
        device = self.device
        if device == CPU and not self.pin:
            return self
        if device.type not in ("cpu", "cuda"):
            try:
                torch.empty(0).to(device)
            except (RuntimeError, AssertionError, ImportError) as error:
                raise ShardmillError(f"device='{device}' cannot be used: {error}") from None
            return self
        if not torch.cuda.is_available() or (device.type == "cpu" and not self.pin):
            return self if device.type == "cpu" else replace(self, device=_no_gpu())
        if device.type == "cpu":
            return replace(self, gpu=torch.device("cuda", torch.cuda.current_device()))
        if device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        return replace(self, device=device, gpu=device)

    def send(self, value: Any) -> Any:
        """Move the tensors in `value`, on the consumer's own stream."""
        if self.gpu is not None:
            with torch.cuda.device(self.gpu):
                value = tree_map_only(Tensor, Tensor.pin_memory, value)
        return value if self.device == CPU else tree_map_only(Tensor, self.moved, value)

    def moved(self, tensor: Tensor) -> Tensor:
        # Only CUDA keeps the source of a copy alive until the copy has run.
        return tensor.to(self.device, non_blocking=self.device.type == "cuda")


_HOST = Target()


class Transfer:
    """A chunk on its way. Make it in any thread, and iterate over it once, in the consumer's."""

    def __init__(self, chunk: Chunk, target: Target = _HOST) -> None:
        self._target = target
        self._columns: dict[str, Iterable[Any]] = {}
        self._unsent: dict[str, tuple[Tensor, list[int], list[tuple[int, ...]] | None]] = {}
        self._sent: list[Tensor] = []
        self._event: Any = None
        self._large: dict[str, tuple[Any, int]] = {}
        """For each key whose batches share a large array: its memory, and its size on the host."""
        self.device_bytes = 0
        plain = target.device == CPU and target.gpu is None
        for key, packed in chunk.items():
            if not isinstance(packed, Packed):
                self._columns[key] = packed
                continue
            values = packed.values
            if key in target.on_host or (plain and key not in target.finish):
                self._columns[key] = _views(packed)
            else:
                self._columns[key] = []
                self._unsent[key] = _staged(values, target.gpu), packed.edges, packed.shapes
                self.device_bytes += values.nbytes + 4 * values.size * (key in target.finish)
            if values.nbytes > _NEGLIGIBLE_BYTES and len(packed.edges) > 2:
                owner = values.base if isinstance(values.base, np.ndarray) else values
                self._large[key] = None if key in self._unsent else owner, values.nbytes

    def send(self) -> None:
        """Copy the chunk to the device, unless that is done. On CUDA this does not wait."""
        if not self._unsent:
            return
        device = self._target.device
        if device.type != "cuda":
            self._copy()
        else:
            stream = _side_stream(device)
            # Leaving a stream alone would select the thread's own GPU, and open a context there.
            with torch.cuda.device(device), torch.cuda.stream(stream):
                self._copy()
                self._event = stream.record_event()

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        self.send()
        batches: Iterator[tuple[Any, ...]] = zip(*self._columns.values(), strict=True)
        if self._event is not None:
            batches = self._awaited(batches)
        if self._large and sum(_shared.values()) > SHARED_BYTES:
            return map(self._copied_out, batches)
        for memory, size in self._large.values():
            _shared[id(memory)] = size
            weakref.finalize(memory, _shared.pop, id(memory), None)
        return batches

    def _copy(self) -> None:
        while self._unsent:
            key, (tensor, edges, shapes) = self._unsent.popitem()
            tensor = self._target.moved(tensor)
            if key in self._target.finish:
                tensor = self._target.finish[key](tensor)
            self._sent.append(tensor)
            self._columns[key] = _parts(tensor, edges, shapes)
            if key in self._large:
                self._large[key] = tensor.untyped_storage(), self._large[key][1]

    def _awaited(self, batches: Iterator[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
        told = []  # `in` uses `==`. On torch 2.11 to 2.13, `!=` of a stream and None is False.
        for batch in batches:
            if (stream := torch.cuda.current_stream(self._target.device)) not in told:
                stream.wait_event(self._event)
                # Else the allocator could give this memory to a later copy while it is being read.
                for tensor in self._sent:
                    tensor.record_stream(stream)
                told.append(stream)
            yield batch

    def _copied_out(self, batch: tuple[Any, ...]) -> tuple[Any, ...]:
        def copy(tensor: Tensor) -> Tensor:
            if tensor.device != CPU:
                return tensor.clone()
            if self._target.gpu is not None and tensor.is_pinned():
                return _staged(tensor.numpy(), self._target.gpu)
            return torch.from_numpy(tensor.numpy().copy())

        pairs = zip(self._columns, batch, strict=True)
        return tuple(copy(value) if key in self._large else value for key, value in pairs)


def single_rows(chunk: Chunk) -> list[dict[str, Any]]:
    """A chunk of batches of one row, as rows."""

    def rows(packed: Packed | list[list[str]]) -> Iterable[Any]:
        if not isinstance(packed, Packed):
            return [text for (text,) in packed]
        if packed.shapes is None:
            return torch.from_numpy(packed.values).unbind()
        return _views(replace(packed, shapes=[shape[1:] for shape in packed.shapes]))

    columns = zip(*map(rows, chunk.values()), strict=True)
    return list(map(dict, map(zip, repeat(chunk), columns)))


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _staged(values: np.ndarray, gpu: torch.device | None) -> Tensor:
    """`values` as a tensor, in pinned memory if it is for a GPU."""
    tensor = torch.from_numpy(values)
    if gpu is not None:
        # A fresh tensor each time: torch reuses pinned memory only after its copies have ended.
        with torch.cuda.device(gpu):
            tensor = torch.empty(values.shape, dtype=tensor.dtype, device=CPU, pin_memory=True)
        np.copyto(tensor.numpy(), values)  # `pin_memory()` would start a team of threads in each.
    return tensor


def _views(packed: Packed) -> Iterator[Tensor]:
    """Each batch has a storage of its own size, so saving one does not save its neighbours.

    A tensor is made when it is taken, so that it gets the memory of the one dropped before.
    """
    values, edges, count = packed.values, packed.edges, len(packed.edges) - 1
    arrays: Iterable[np.ndarray]
    if packed.shapes is not None:
        starts = map(values.itemsize.__mul__, edges)
        arrays = map(np.ndarray, packed.shapes, repeat(values.dtype), repeat(values), starts)
    elif count == 1:
        arrays = (values,)
    elif (
        count > _FEW_BATCHES
        and (size := edges[1])
        and edges[:-1] == [*range(0, count * size, size)]
    ):
        alike = values[: edges[-2]].reshape(count - 1, size, *values.shape[1:])
        arrays = chain(alike, (values[edges[-2] :],))
    else:
        arrays = [values[start:stop] for start, stop in pairwise(edges)]
    return map(torch.from_numpy, arrays)


def _parts(tensor: Tensor, edges: list[int], shapes: list[tuple[int, ...]] | None) -> list[Tensor]:
    # Plain views share a version, so editing one batch would upset autograd about another.
    parts = tensor.unsafe_split_with_sizes([stop - start for start, stop in pairwise(edges)])
    if shapes is None:
        return list(parts)
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]
