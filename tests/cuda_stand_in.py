"""A stand-in for CUDA that does the worst that CUDA may do.

Its tensors lie in ordinary memory. Work is queued on a stream, and runs only when a result is read
or another stream waits for it. New memory holds poison. So does memory that was freed while a
stream that `record_stream` did not name had yet to read it.

It follows torch/cuda/__init__.py, torch/cuda/streams.py and the manual's "CUDA semantics".
"""

import threading
import weakref
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

POISON = 0x7F
GPUS = 4

_VIEWS = {"view", "chunk", "__getitem__", "unsafe_split_with_sizes"}
_QUESTIONS = {"__get__", "__len__", "size", "stride", "storage_offset", "untyped_storage"}
_to, _empty = Tensor.to, torch.empty


class Stream:
    def __init__(self, device):
        self.device, self._queue, self._done = torch.device(device), deque(), 0

    def __eq__(self, other):
        return self is other

    def __ne__(self, other):
        """As on torch 2.11 to 2.13, a stream is neither equal nor unequal to None."""
        return other is not None and self is not other

    __hash__ = object.__hash__

    def enqueue(self, work):
        self._queue.append(work)

    def record_event(self):
        return self, self._done + len(self._queue)

    def wait_event(self, event):
        stream, count = event
        self.enqueue(lambda: stream.run(count))

    def synchronize(self):
        self.run(self._done + len(self._queue))

    def run(self, count):
        while self._done < count:
            self._done += 1
            self._queue.popleft()()


@dataclass(eq=False)
class Block:
    """One allocation. Queued work refers to it, and does not keep it from being freed."""

    memory: np.ndarray
    device: torch.device
    streams: list
    """Its own stream, and those that `record_stream` named."""
    freed: bool = False


@dataclass
class Pointer:
    """What a kernel is given in place of a tensor."""

    block: Block
    dtype: torch.dtype
    layout: tuple

    @classmethod
    def to(cls, tensor):
        layout = tensor.shape, tensor.stride(), tensor.storage_offset()
        return cls(tensor.block, tensor.dtype, layout)

    def follow(self):
        return torch.from_numpy(self.block.memory).view(self.dtype).as_strided(*self.layout)


class OnDevice(Tensor):
    @property
    def block(self):
        return self.untyped_storage().block

    @property
    def device(self):
        return self.block.device

    @property
    def is_cuda(self):
        return self.device.type == "cuda"

    def record_stream(self, stream):
        self.block.streams.append(stream)

    def cpu(self):
        Machine.current.current_stream(self.device).synchronize()
        return Pointer.to(self).follow().clone()

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function.__name__ in _VIEWS | _QUESTIONS:
            return super().__torch_function__(function, types, args, kwargs)
        return Machine.current.launch(function, args, kwargs or {})


class _Thread(threading.local):
    def __init__(self):
        self.gpu, self.streams = 0, {}


@dataclass
class Machine:
    """Four GPUs and an `mps` device, with a record of how they were used."""

    started: bool = False
    """Whether the driver was started, after which a forked child cannot use it."""
    contexts: set = field(default_factory=set)
    """The GPUs that were opened."""
    copies: list = field(default_factory=list)
    """The stream of each copy to a device, and whether the host went on without waiting."""
    threads: set = field(default_factory=set)
    """The threads that gave a device work."""
    allocated: int = 0

    def install(self, patch):
        patch.setattr(Machine, "current", self, raising=False)
        self._thread, self._defaults, self._pinned = _Thread(), {}, set()
        for name in ("is_available", "current_device", "set_device", "current_stream"):
            patch.setattr(torch.cuda, name, getattr(self, name))
        patch.setattr(torch.cuda, "device", self.on_device)
        patch.setattr(torch.cuda, "stream", self.on_stream)
        patch.setattr(torch.cuda, "device_count", lambda: GPUS)
        patch.setattr(torch.cuda, "Stream", Stream)
        patch.setattr(torch, "empty", self.empty)
        patch.setattr(Tensor, "to", lambda *args, **kwargs: self.to(*args, **kwargs))
        patch.setattr(Tensor, "pin_memory", lambda tensor: self._pin(tensor.clone()))
        patch.setattr(Tensor, "is_pinned", lambda x: id(x.untyped_storage()) in self._pinned)
        return self

    def is_available(self):
        self.started = True
        return True

    def current_device(self):
        self.started = True
        return self._thread.gpu

    def set_device(self, device):
        self._thread.gpu = self._numbered(device).index
        self.contexts.add(self._thread.gpu)

    def current_stream(self, device=None):
        device = self._numbered(device)
        default = self._defaults.setdefault(device, Stream(device))
        return self._thread.streams.get(device, default)

    @contextmanager
    def on_device(self, device):
        before = self._thread.gpu
        self.set_device(device)
        yield
        self._thread.gpu = before  # CUDA 12 opens no context for this.

    @contextmanager
    def on_stream(self, stream):
        before = self.current_stream(stream.device), self.current_stream()
        self._select(stream)
        yield
        for each in before:
            self._select(each)

    def empty(self, *args, pin_memory=False, **kwargs):
        tensor = _empty(*args, **kwargs)
        return self._pin(tensor) if pin_memory else tensor

    def to(self, tensor, *args, non_blocking=False, **kwargs):
        if not (args and getattr(args[0], "type", None) in ("cuda", "mps")):
            return _to(tensor, *args, **kwargs)
        stream = self.current_stream(args[0])
        out = self._allocate(tensor, stream)
        target = Pointer.to(out)
        waits = not (non_blocking and (tensor.is_pinned() or stream.device.type == "mps"))
        self.copies.append((stream, not waits))
        stream.enqueue(lambda: target.follow().copy_(tensor))
        if waits:
            stream.synchronize()
        return out

    def launch(self, function, args, kwargs):
        stream = self.current_stream(args[0].device)
        pointers = tree_map_only(OnDevice, Pointer.to, args)
        if function.__name__.endswith("_"):
            out = args[0]
        else:
            unread = tree_map_only(Pointer, Pointer.follow, pointers)
            out = self._allocate(function(*unread, **kwargs), stream)
        target = Pointer.to(out)

        def run():
            for block in (x.block for x in tree_leaves(pointers) if isinstance(x, Pointer)):
                if block.freed and stream not in block.streams:
                    block.memory.fill(POISON)
            read = tree_map_only(Pointer, Pointer.follow, pointers)
            target.follow().copy_(function(*read, **kwargs))

        stream.enqueue(run)
        return out

    def _numbered(self, device):
        if isinstance(device, int):
            return torch.device("cuda", device)
        device = torch.device(device or "cuda")
        if device.type == "cuda" and device.index is None:
            return torch.device("cuda", self.current_device())
        return device

    def _select(self, stream):
        self.set_device(stream.device)
        self._thread.streams[stream.device] = stream

    def _pin(self, tensor):
        self.contexts.add(self.current_device())
        storage = tensor.untyped_storage()
        self._pinned.add(id(storage))
        weakref.finalize(storage, self._pinned.discard, id(storage))
        return tensor

    def _allocate(self, like, stream):
        self.threads.add(threading.current_thread())
        if stream.device.type == "cuda":
            self.contexts.add(stream.device.index)
        size = like.nbytes
        block = Block(np.full(max(size, 8), POISON, np.uint8), stream.device, [stream])
        tensor = torch.from_numpy(block.memory)[:size].view(like.dtype).view(like.shape)
        tensor.untyped_storage().block = block
        self.allocated += size

        def free():
            block.freed = True
            self.allocated -= size

        weakref.finalize(tensor.untyped_storage(), free)
        return tensor.as_subclass(OnDevice)
