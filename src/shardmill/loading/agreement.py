"""Make sure that the ranks of a process group load one epoch, without ever waiting for a look.

One rank alone may look at a loader, so nothing after its making may be a collective. The ranks
leave notes in the group's store instead.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any, TypeVar
from uuid import uuid4

import torch.distributed as dist

from shardmill.base.errors import ShardmillError
from shardmill.loading.ranks import in_group

Item = TypeVar("Item")

_early_loaders = count()


class Agreement:
    """One loader's dealings with the same loader on the other ranks."""

    def __init__(self) -> None:
        self._early = not in_group()
        self._name = f"early/{next(_early_loaders)}" if self._early else uuid4().hex
        self.settled = False
        self._noted_at = -1

    def settle(self, seed: int, given_seed: int | None, design: int) -> int:
        """Rank 0's seed, once the ranks are found to have one `design` of rows and batches."""
        own = [self._name, seed, given_seed, design]
        heard: list[Any] = [own] * dist.get_world_size()
        if not self._early:
            dist.all_gather_object(heard, own)
        elif dist.get_rank() == 0:
            _store().set(self._key("seed"), json.dumps(own))
        # Only a seed that was drawn is worth waiting for; `watched` finds other differences.
        elif (given_seed is None and seed) or _store().check([self._key("seed")]):
            heard[0] = json.loads(_store().get(self._key("seed")))
        names, seeds, given, designs = zip(*heard, strict=True)
        if len(set(designs)) > 1:
            raise ShardmillError(
                "The ranks' loaders differ in their rows, batch size or order, so rows would be "
                "lost and repeated. Make the same loader on all ranks, or pass world_size=1 if "
                "each rank has its own rows."
            )
        if len(set(given)) > 1:
            raise ShardmillError(
                f"The ranks have the seeds {list(dict.fromkeys(given))}, so rows would be lost and "
                "repeated. Pass the same seed on all ranks; each row gets its own random draws "
                "anyway."
            )
        self._name, self.settled = names[0], True
        return seeds[0]

    def watched(self, batches: Iterator[Item], note: str, turn: object) -> Iterator[Item]:
        """The batches of a pass, which fails unless the other ranks' pass has the same `note`.

        Ranks are together in a step that has a collective, and the number of collectives so far
        names that step on all of them. After a further one, all have left their notes. Passes
        with no collective are matched at their end, by their `turn`.
        """
        seen, moment = _collectives(), None
        for batch in batches:
            yield batch
            if (now := _collectives()) == seen:
                continue
            seen = now
            if moment:
                self._compare(moment)
                yield from batches
                return
            if now != self._noted_at:  # Else two passes of this rank run side by side.
                self._noted_at, moment = now, self._leave(f"step/{now}", note)
        self._compare(moment or self._leave(f"turn/{turn}", note))

    def _leave(self, moment: str, note: str) -> str:
        with suppress(dist.DistError):  # The rank that holds the store may have ended.
            _store().append(self._key(moment), f"{note}\n")
        return moment

    def _compare(self, moment: str) -> None:
        try:
            notes = set(_store().get(self._key(moment)).decode().splitlines())
        except dist.DistError:
            return
        if len(notes) > 1:
            raise ShardmillError(
                f"The ranks' loaders have drifted apart ({'; '.join(sorted(notes)[:3])}), so rows "
                "would be lost and repeated. Make the same loader on all ranks, call "
                "loader.set_epoch(epoch) on all before each epoch, and load a state on all or none."
            )

    def _key(self, what: str) -> str:
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # A store may outlive one.
        return f"shardmill/{attempt}/{self._name}/{what}"


def _store() -> Any:
    return dist.distributed_c10d._get_default_store()  # The oldest torch has no public way.


def _collectives() -> int:
    """How many collectives this rank has started in the default group; 0 if none are counted."""
    try:
        return dist.group.WORLD._get_sequence_number_for_group()  # type: ignore[union-attr]
    except (RuntimeError, AttributeError):
        return 0
