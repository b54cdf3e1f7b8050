"""Decide which steps of a pipeline run in kernels, on the device, and row by row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache, partial
from typing import Any, cast

import numpy as np
import torch

from shardmill.base.errors import ShardmillError
from shardmill.images.transforms import scaling
from shardmill.images.transforms.naming import describe, flattened, torchvision_name
from shardmill.images.transforms.program import Numbered, Program
from shardmill.images.transforms.slow.rowwise import Rowwise
from shardmill.images.transforms.steps import Form, Operation
from shardmill.images.transforms.translating import fast_start

_PLAIN = int, float, str, type(None), Enum, torch.dtype


@dataclass(frozen=True)
class Pipeline:
    """A pipeline in parts that run in this order: `host`, then `rowwise` or `device`."""

    host: Program
    """From each row's address and key to a new array. It runs in any thread, without the GIL."""
    row_bytes: int
    """The size of a row of what `host` gives."""
    rowwise: Rowwise | None
    """The slow steps, for a batch on the CPU and its keys. It borrows the global generators."""
    slow: tuple[Any, ...]
    """The steps that `rowwise` calls."""
    device: Callable[[torch.Tensor], torch.Tensor] | None
    """The last steps, for rows that have reached an accelerator. It does not synchronise."""

    @property
    def slow_steps(self) -> tuple[str, ...]:
        return tuple(map(describe, self.slow))


def plan(
    transform: Any, shape: tuple[int, ...], dtype: np.dtype, device: torch.device, done: int = 0
) -> Pipeline:
    """Plan a transform, with the parameters that it has now, for images of one shape.

    The first `done` steps have been applied to them already.
    """
    steps, form = tuple(flattened(transform)), (tuple(shape), np.dtype(dtype), device, done)
    try:
        parameters = tuple(map(_parameters, steps))
    except TypeError:
        return _plan(list(steps), *form)
    return _known_plan(steps, parameters, *form) or _plan(list(steps), *form)


@lru_cache(8)
def _known_plan(steps: tuple[Any, ...], parameters: Any, *form: Any) -> Pipeline | None:
    """A federated round plans the same steps for each small client. Slow steps are not shared."""
    made = _plan(list(steps), *form)
    return None if made.rowwise else made


def _parameters(step: Any) -> tuple[Any, ...]:
    """All that can be changed about a step, or a `TypeError` unless that is plain values."""
    kind = torchvision_name(step)
    if not kind or "Augment" in kind:  # Users edit the private tables of those.
        raise TypeError
    return _frozen([value for name, value in vars(step).items() if name[0] != "_"])


def _frozen(values: Any) -> tuple[Any, ...]:
    if type(values) not in (list, tuple):
        raise TypeError
    return tuple([(type(v), v) if isinstance(v, _PLAIN) else _frozen(v) for v in values])


def _plan(
    transforms: list[Any], shape: tuple[int, ...], dtype: np.dtype, device: torch.device, done: int
) -> Pipeline:
    for step in transforms:
        if isinstance(step, type) and step.__module__.startswith("torchvision."):
            raise ShardmillError(f"transform= has a class as a step. Write {step.__name__}().")
        if not callable(step):
            raise ShardmillError(
                f"transform= takes something to call on an image, not {step!r}. "
                "Put several steps in a torchvision.transforms.v2.Compose."
            )
    groups: list[Numbered] = []
    if len(shape) == 3 and dtype in (np.uint8, np.float32):
        groups = fast_start(transforms, Form(*shape, uint8=dtype == np.uint8), done)
    fast, slow = transforms[: len(groups)], transforms[len(groups) :]
    groups = _fused(groups)
    late: list[Any] = []
    while not slow and device.type != "cpu" and groups and _only_scales(groups[-1]):
        late.insert(0, groups.pop()[0][1])
    program = Program([entry for group in groups for entry in group], shape, dtype)
    return Pipeline(
        host=program,
        row_bytes=program.row_bytes,
        rowwise=Rowwise(_wrapping(fast) + slow, _scaled) if slow else None,
        slow=tuple(slow),
        device=partial(scaling.on_device, late) if late else None,
    )


def _scaled(steps: Sequence[Any], rows: list[torch.Tensor]) -> torch.Tensor | None:
    """The conversions that follow slow steps, in one pass. None leaves them to torchvision."""
    if any(row.dtype != torch.uint8 or not row.is_cpu for row in rows) or not rows[0].numel():
        return None
    if len(shape := tuple(rows[0].shape)) != 3:
        return None
    try:
        groups = fast_start(list(steps), Form(shape[0], shape[1], shape[2], uint8=True))
    except ShardmillError:
        return None
    if len(groups) < len(steps):
        return None
    entries = [entry for group in _fused(groups) for entry in group]
    planes = [np.ascontiguousarray(row.numpy()) for row in rows]
    addresses = np.array([image.ctypes.data for image in planes])
    program = Program(entries, shape, np.dtype(np.uint8))
    return torch.from_numpy(program(addresses, np.zeros(len(rows), np.uint64)))


def _only_scales(group: Numbered) -> bool:
    return len(group) == 1 and scaling.is_scaling(group[0][1])


def _fused(groups: list[Numbered]) -> list[Numbered]:
    """Without the empty groups, and with a conversion and the normalising after it as one."""
    kept: list[Any] = []
    for group in filter(None, groups):
        if kept and _only_scales(group) and _only_scales(kept[-1]):
            (number, last), this = kept[-1][0], cast(Operation, group[0][1])
            if not last.settings.normalizes:
                kept[-1] = [(number, scaling.fused(last, this))]
                continue
        kept.append(group)
    return kept


def _wrapping(fast: list[Any]) -> list[Any]:
    """A `ToImage` among the fast steps, for slow steps that tell images from plain tensors."""
    last = [step for step in fast if torchvision_name(step) in ("ToImage", "ToPureTensor")][-1:]
    return [step for step in last if torchvision_name(step) == "ToImage"]
