"""The loader: epochs, resuming, and the face that trainers expect of a `DataLoader`."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from torch.utils.data import DataLoader, Dataset

from shardmill.base.checks import whole
from shardmill.base.errors import ShardmillError
from shardmill.base.generators import seeded
from shardmill.base.keys import key
from shardmill.loading import ranks
from shardmill.loading.agreement import Agreement
from shardmill.loading.feed import Feed
from shardmill.loading.orders.dealing import ALONE, History
from shardmill.loading.orders.order import Epoch, Order
from shardmill.loading.progress import Progress
from shardmill.loading.settings import Settings
from shardmill.loading.trainers import EpochSampler, NoBatchSampler, keeps_order
from shardmill.loading.transfer import find_device
from shardmill.loading.view import View

_STATE = ("epoch", "position", "seed", "step_rows", "data", "order")
_RANKS = re.compile("ranks_from_([0-9]{1,19})")
"""The further entries of a state whose order depends on the ranks: one for each change."""

_STOCK = vars(DataLoader(Dataset[Any](), batch_sampler=[]))
"""What `DataLoader.__init__` would set. A federated round makes a loader for each small client."""


class Loader(DataLoader[Any]):
    """Batches of a split; `Split.loader` makes one.

    A pass begins at its first batch, and each pass is the next epoch. In an epoch the ranks
    together get every row once. A batch is the consumer's to keep and to change.
    """

    _is_accelerate_prepared = True  # Else Accelerate would rebuild it and shard it a second time.

    settings: Settings
    _view: View
    _progress: Progress
    _names: list[str]
    _agreement: Agreement | None
    _planned: tuple[Any, Epoch] | None = None

    def __init__(self, dataset: View, settings: Settings, **stock: Any) -> None:
        if not isinstance(settings, Settings) or (stock and not keeps_order(stock)):
            raise ShardmillError("A loader cannot be rebuilt from its parts. Use Split.loader.")
        progress = Progress(ranks.draw_seed(settings), settings.epoch)
        in_group = ranks.in_group()
        talks = settings.distributed or (in_group and ranks.needs_agreement(settings))
        feed = Feed(dataset, settings, find_device(settings.device))
        # DataLoader is slow to set attributes, and refuses the first five, which trainers read.
        vars(self).update(
            _STOCK,
            dataset=dataset,
            batch_sampler=NoBatchSampler(progress),
            sampler=EpochSampler(progress, len(dataset)),
            batch_size=settings.batch_size,
            drop_last=settings.drop_last,
            settings=settings,
            _view=dataset,
            _progress=progress,
            _feed=feed,
            _names=feed.recipe.batch_keys(),
            _agreement=Agreement() if talks else None,
        )
        if in_group:
            self._ranks()

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        settings, names, progress = self.settings, self._names, self._progress
        own = self._ranks()
        (number, start), seed = progress.upcoming, progress.seed
        history = self._order.history(progress.before, start, own)
        epoch = self._epoch(number, start, own, history)
        batches = self._feed(epoch, own, key(seed, number, "draws"))
        if self._agreement and own.size > 1:
            order = f"epoch {number} with seed {seed}" if settings.shuffled else "stored order"
            note = f"{order} from position {start} of loader {key(self._design(), history):x}"
            batches = self._agreement.watched(batches, note, (progress.moves, progress.finished))
        running = progress.begin(history, shared=own.size > 1)
        try:
            for end, values in batches:
                if settings.map is not None:
                    with seeded(key(seed, number, "map", end, own.rank)):
                        batch = settings.map(dict(zip(names, values, strict=True)))
                    if settings.as_tuple and isinstance(batch, Mapping):
                        batch = tuple(batch.values())
                else:
                    # A keyword would double the cost of this `zip`.
                    batch = values if settings.as_tuple else dict(zip(names, values))  # noqa: B905
                # Python handles signals at calls and loops, so none may come before the yield.
                running.position, progress.current = end, running
                yield batch
                if running.looks:
                    progress.go_on(running)
            progress.finish(running)
        finally:
            progress.close(running)

    def __len__(self) -> int:
        """The batches that this rank gets in a whole epoch."""
        own = self._ranks()
        history = self._order.history(ALONE, 0, own)
        return self._epoch(self._progress.reached[0], 0, own, history).steps.count

    def set_epoch(self, epoch: int, skip: int = 0) -> None:
        """Make the next pass this epoch, less its first `skip` steps.

        If the next pass is to start within that epoch already, it keeps its position.
        """
        if not whole("skip", skip, 0):
            self._progress.set_epoch(epoch)
            return
        epoch, position, own = whole("epoch", epoch, 0), len(self._view), self._ranks()
        history = self._order.history(ALONE, 0, own)
        steps = self._epoch(epoch, 0, own, history).steps
        if skip <= steps.count:
            _, _, (position,) = steps.batches(skip - 1, skip)
        self._progress.move_to(epoch, position, history)

    def state_dict(self) -> dict[str, int]:
        """How far the delivered batches have come: a few integers, the same on all ranks."""
        step_rows, progress = self._step_rows(), self._progress
        epoch, position, history = progress.reached
        history = tuple(change for change in history if change[0] < position) or ALONE
        fingerprints = self._view.fingerprint, self._order.fingerprint_after(history)
        state = dict(
            zip(_STATE, (epoch, position, progress.seed, step_rows, *fingerprints), strict=True)
        )
        if history != ALONE:
            state |= {f"ranks_from_{start}": size for start, size in history}
        return state

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass give the rest of the state's epoch, on any number of ranks."""
        names = set(state) if isinstance(state, Mapping) else set()
        changes = [found for name in names if (found := _RANKS.fullmatch(str(name)))]
        if names - {found[0] for found in changes} != set(_STATE):
            raise ShardmillError(f"This is not a loader's state, which has {', '.join(_STATE)}.")
        history = tuple(sorted((int(n[1]), whole(n[0], state[n[0]], 1)) for n in changes)) or ALONE
        if state["data"] != self._view.fingerprint:
            raise ShardmillError(
                "This state was saved from other rows, or from another version of them. Open the "
                "version that it was saved from, or start a new epoch with set_epoch."
            )
        if state["order"] != self._order.fingerprint_after(history):
            raise ShardmillError(
                "This state was saved from a loader that orders rows in another way. Use the same "
                "shuffle, weights, batching, max_tokens, stream_above and window, the release of "
                "shardmill that saved it, and all of its entries. Or start a new epoch with "
                "set_epoch."
            )
        epoch, position = (whole(name, state[name], 0) for name in _STATE[:2])
        if position > len(self._view):
            raise ShardmillError(f"This state's position, {position:,}, lies past the last row.")
        shortened = self._step_rows() > state["step_rows"] and 0 < position < len(self._view)
        self._progress.shortened = (epoch, position) if shortened else None
        self._progress.seed = whole("seed", state["seed"], None)
        self._progress.move_to(epoch, position, history)

    @property
    def slow_steps(self) -> tuple[str, ...]:
        """The steps of `transform` that run row by row."""
        plans = [plan for view in self._feed.recipe.each_view for plan in view.plans.values()]
        return tuple(dict.fromkeys(step for plan in plans for step in plan.slow_steps))

    def __getstate__(self) -> dict[str, Any]:
        kept = {k: v for k, v in self.__dict__.items() if k not in ("_feed", "_order")}
        return kept | {"_planned": None}

    @cached_property
    def _feed(self) -> Feed:
        return Feed(self._view, self.settings, find_device(self.settings.device))

    @cached_property
    def _order(self) -> Order:
        return Order(self._view, self.settings, self._feed.recipe.stream_lengths)

    def _ranks(self) -> ranks.Ranks:
        found = ranks.find_ranks(self.settings)
        agreement, progress = self._agreement, self._progress
        if agreement and not agreement.settled and found.size > 1:
            progress.seed = agreement.settle(progress.seed, self.settings.seed, self._design())
        return found

    def _design(self) -> int:
        """Differs between loaders that cannot share an epoch."""
        steps = self.settings.batch_size, self.settings.drop_last, self.settings.epoch
        return key(self._view.fingerprint, self._order.fingerprint, *steps)

    def _step_rows(self) -> int:
        return self._ranks().size * (self.settings.batch_size or 1)

    def _epoch(self, number: int, start: int, own: ranks.Ranks, history: History) -> Epoch:
        wanted = (self._progress.seed, number, start, own, history)
        if (planned := self._planned) is None or planned[0] != wanted:
            planned = vars(self)["_planned"] = wanted, self._order.epoch(*wanted)
        return planned[1]
