"""How far a loader has come, and where its next pass starts."""

from dataclasses import dataclass

from shardmill.base.checks import whole
from shardmill.base.errors import ShardmillError
from shardmill.loading.orders.dealing import ALONE, History

MOST_LOOKS = 3
"""More looks than this in a row are a loop that trains on `next(iter(loader))`."""


@dataclass(slots=True, eq=False)
class Pass:
    """One iteration over a loader. It is a look until it is asked for a second batch."""

    epoch: int
    start: int
    position: int
    """How far all ranks have come with the batches that it has delivered."""
    history: History
    """The ranks that its order depends on."""
    looks: int = 1
    """How many looks in a row it makes, or 0 once it is none."""
    counted: bool = False
    open: bool = True
    outer: "Pass | None" = None
    """The pass that was under way when this look began."""


class Progress:
    """`reached` is right between any two statements, since a signal handler may ask for it."""

    def __init__(self, seed: int, epoch: int) -> None:
        self.seed = seed
        self.upcoming = (epoch, 0)
        """The epoch of the next pass, and its first position."""
        self.before = ALONE
        """The ranks that took that epoch's earlier positions, if it has any."""
        self.current: Pass | None = None
        """The pass that began or delivered last, unless it has run to its end."""
        self.moves = self.finished = 0
        """How often the user has chosen the next pass, and how many have run to their end."""
        self.shortened: tuple[int, int] | None = None
        """The epoch and position of a state that was loaded into larger steps than it came from."""
        self._last_counted: tuple[int, int] | None = None

    @property
    def reached(self) -> tuple[int, int, History]:
        """The epoch and position after the last batch that was delivered, and who came that far."""
        if current := self.current:
            return current.epoch, current.position, current.history
        return *self.upcoming, self.before

    def move_to(self, epoch: int, position: int, before: History) -> None:
        self.upcoming, self.before, self.current = (epoch, position), before, None
        self._last_counted = None
        self.moves += 1

    def set_epoch(self, epoch: int) -> None:
        """Move to an epoch's start, unless the next pass is to begin within it already."""
        epoch, (next_epoch, position) = whole("epoch", epoch, 0), self.upcoming
        self.move_to(epoch, position if epoch == next_epoch else 0, self.before)

    def begin(self, history: History, shared: bool) -> Pass:
        """Start the next pass. A look uses up no epoch that is `shared` by ranks, or resumed."""
        epoch, start = self.upcoming
        began, before = Pass(epoch, start, start, history), self.current
        if before:
            began.looks += before.looks
            began.outer = before if before.open else None
        self.current = began
        if not (shared or start) or began.looks > MOST_LOOKS:
            self._count(began)
        return began

    def go_on(self, running: Pass) -> None:
        """Note that a pass is more than a look."""
        running.looks, running.outer = 0, None
        if not running.counted:
            self._count(running)

    def finish(self, running: Pass) -> None:
        self.go_on(running)
        self.finished += 1
        if self.current is running:
            self.current = None

    def close(self, running: Pass) -> None:
        """A look from inside a loop over the same loader leaves that loop's state as it was."""
        running.open = False
        if self.current is running and running.outer and running.outer.open:
            self.current = running.outer

    def _count(self, running: Pass) -> None:
        origin = running.epoch, running.start
        if origin == self._last_counted:
            raise ShardmillError(
                "Two passes over this loader began together, so they would give the same rows. "
                "Give each its own loader."
            )
        if origin == self.upcoming:
            self.upcoming, self._last_counted = (running.epoch + 1, 0), origin
        running.counted = True
