"""What is left to do to a batch once its chunk is made: slow steps, and gathering its views."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shardmill.images.transforms.draws import view_keys
from shardmill.images.transforms.slow.samples import Sample, Targets
from shardmill.images.transforms.slow.stacking import stacked
from shardmill.loading.assembly.chunks import KEYS, slot
from shardmill.loading.assembly.padding import padded_length
from shardmill.loading.assembly.recipe import Recipe
from shardmill.loading.assembly.undecoded import Decoding
from shardmill.loading.settings import Settings
from shardmill.loading.transfer import Batches, Target
from shardmill.loading.workers import Workers

Values = dict[str, Any]


class Finishing:
    """For a recipe with a transform or with encoded columns."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._slow = [_SlowSteps(view) for view in recipe.each_view]
        self._run = partial(_run, self._slow)
        self._workers: Workers | None = None
        if recipe.settings.num_workers and any(slow.keys for slow in self._slow):
            self._workers = Workers(self._run, recipe.settings.num_workers)
        self.on_host: set[str] = set()
        """The keys of a chunk that stay on the host until their batch is finished."""
        self.on_device: dict[str, Callable[[Tensor], Tensor]] = {}
        for view, slow in zip(recipe.each_view, self._slow, strict=True):
            for key, (kind, name) in view.fields.items():
                plan, own = view.plans.get(name), slot(key, view.number)
                if key in slow.keys or view.may_be_listed(name):
                    self.on_host.add(own)
                elif plan and plan.device and kind == "values":
                    self.on_device[own] = plan.device
        self.needed = bool(self.on_host or (recipe.views and recipe.views.structured))

    def __call__(self, batches: Batches, target: Target) -> Batches:
        """From batches with the keys of `assemble`, and `KEYS` last, to those that users get."""
        recipe = self._recipe
        slots = [slot(key, view.number) for view in recipe.each_view for key in view.fields]
        waiting: deque[tuple[int, Values]] = deque()

        def jobs() -> Iterator[tuple[Values, np.ndarray]]:
            for end, batch in batches:
                values = dict(zip([*slots, KEYS], batch, strict=True))
                job = {own: values.pop(own) for slow in self._slow for own in slow.slots}
                waiting.append((end, values))
                yield job, values.pop(KEYS)

        results: Any = self._workers(jobs()) if self._workers else (self._run(j) for j in jobs())
        try:
            for result in results:
                end, values = waiting.popleft()
                yield end, self._gathered(values | result, target)
        finally:
            results.close()

    def _gathered(self, values: Values, target: Target) -> tuple[Any, ...]:
        recipe, batch = self._recipe, []
        for key, field in recipe.fields.items():
            viewed = recipe.is_viewed(field.column)
            slots = [slot(key, view.number) for view in recipe.each_view] if viewed else [key]
            sent = self.on_host if field.kind != "lengths" else ()
            parts = [target.send(values[own]) if own in sent else values[own] for own in slots]
            batch.append(recipe.views.joined(parts) if recipe.views and viewed else parts[0])
        return tuple(batch)


def _run(views: list["_SlowSteps"], job: tuple[Values, np.ndarray]) -> Values:
    return {own: value for slow in views if slow.keys for own, value in slow(*job).items()}


class _SlowSteps:
    """Those of one view. It holds no table, so that a worker process can be sent it."""

    def __init__(self, recipe: Recipe) -> None:
        self._steps = {name: plan.rowwise for name, plan in recipe.plans.items() if plan.rowwise}
        self._number = recipe.number
        self._undecoded = {
            name: photos.program if recipe.plans[name].host.entries else None
            for name, photos in recipe.photos.items()
            if recipe.settings.num_workers and photos.suits_workers
        }
        """The columns that come as files, and the kernels that they have yet to go through."""
        self._image, self._targets = None, Targets()
        if recipe.following and recipe.following.image in self._steps:
            self._image, self._targets = recipe.following.image, recipe.following.targets
        changed = {*self._steps, *self._targets.names}
        self._fields = {key: f for key, f in recipe.fields.items() if f.column in changed}
        self.keys = list(self._fields)
        self.slots = [slot(key, recipe.number) for key in self.keys]
        self._fills = {name: recipe.fillers[name].value for name in self._targets.ragged}
        asked = recipe.settings
        self._padding = Settings(min_length=asked.min_length, pad_multiple=asked.pad_multiple)

    def __call__(self, job: Values, keys: np.ndarray) -> Values:
        values = {key: job[own] for key, own in zip(self.keys, self.slots, strict=True)}
        keys = view_keys(keys, self._number)
        for name, program in self._undecoded.items():
            values[name] = Decoding(values[name], keys, program)
        for name, steps in self._steps.items():
            if name == self._image:
                values[name], rows = steps.with_targets(self._samples(values), keys, self._targets)
                values |= self._joined(rows)
            else:
                values[name] = steps(values[name], keys)
        return {own: values[key] for key, own in zip(self.keys, self.slots, strict=True)}

    def _samples(self, values: Values) -> list[Sample]:
        def part(name: str, at: int) -> Tensor:
            last = name in self._targets.channels_last
            return values[name][at].movedim(-1, 0) if last else values[name][at]

        return [
            Sample(image, {name: part(name, at) for name in self._targets.names})
            for at, image in enumerate(values[str(self._image)])
        ]

    def _joined(self, rows: list[dict[str, Tensor]]) -> Values:
        """Masks are stacked, and what belongs to boxes is padded."""
        joined = {}
        for key, (kind, name) in self._fields.items():
            parts = [row[name] for row in rows] if name in self._targets.names else []
            if name in self._targets.channels_last:
                parts = [part.movedim(0, -1) for part in parts]
            if name in self._targets.masks:
                joined[key] = stacked(parts)
            elif parts:
                joined[key] = self._padded(kind, parts, self._fills[name])
        return joined

    def _padded(self, kind: str, parts: list[Tensor], fill: int) -> Tensor:
        lengths = torch.tensor([len(part) for part in parts])
        width = int(padded_length(lengths.numpy().max(), self._padding))
        present = torch.arange(width) < lengths[:, None]
        if kind != "values":
            return lengths if kind == "lengths" else present
        items = torch.cat(parts)
        items = items.long() if fill < 0 and not items.is_signed() else items
        out = items.new_full((len(parts), width, *items.shape[1:]), fill)
        out[present] = items
        return out
