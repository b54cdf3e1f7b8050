"""Passes over the units of an input, which do only the work that the unit cache lacks.

A unit's rows go through a list of changes, such as a hold-out and a tokenizer. What they are after
each change has a key: the digest of the key before and of the change. A pass runs one action on
the rows of each unit, and its result is cached under the last key.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Generic, TypeVar

import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.executor import distribute
from shardmill.ingest.keys import code_digest, digest
from shardmill.ingest.progress import Progress
from shardmill.ingest.source import Source
from shardmill.ingest.unit_cache import UnitCache
from shardmill.ingest.units import Batches, Change, Facts, FileUnit, HeldUnit, Unit, held_units

Value = TypeVar("Value")

Action = Callable[[Batches, Path], Value]
"""From a unit's batches and an empty folder, whose files are cached too, to a value."""

_PARKED, _MEASURED = "rows", "value"


@dataclass(frozen=True)
class Outcome(Generic[Value]):
    """What an action gave for one unit."""

    key: str
    """Its entry in the unit cache."""
    value: Value
    facts: Facts
    rows: int


@dataclass(frozen=True)
class _Job:
    unit: Unit | None
    """None for held rows that have been let go."""
    size: int
    content: str | None = None
    key: str | None = None
    """That of the rows as they are read."""
    hashed_before: bool = False
    """Whether `content` is from an earlier pass."""
    arguments: dict[int, Any] = field(default_factory=dict)
    """What this unit alone gives to some of the changes, by their place in the list."""


class Passes:
    """The rows of a source, and the changes that they have been asked to go through."""

    def __init__(self, source: Source, cache: UnitCache, unit_size: int) -> None:
        self.source, self.cache, self.unit_size = source, cache, unit_size
        self.used: set[str] = set()
        """The entries of the cache that this build rests on."""
        self.content: str | None = None
        """After the first pass, a hash of the input's names and bytes."""
        self.noted: list[Facts] = []
        """The facts of all units after the last pass, first those that `regroup` has replaced."""
        self.brief_below = 0
        """An input of fewer bytes is read by this process alone."""
        self._earlier: list[Facts] = []
        self._start(source.plan(unit_size))

    def _start(self, units: Iterable[Unit]) -> None:
        self._total = sum(unit.size for unit in units) if isinstance(units, Sequence) else None
        units = iter(units)
        first = list(islice(units, 1))  # A reader may learn its traits from the first rows.
        self._from_files = any(isinstance(unit, FileUnit) for unit in first)
        self.processes = self._from_files
        """Whether the work holds the GIL, and repays sending it to other processes."""
        self._jobs: Iterable[_Job] = (_Job(unit, unit.size) for unit in chain(first, units))
        self._changes: list[Change] = []
        self._parked: list[int] = []

    def change(self, change: Change, each: Sequence[Any] | None = None) -> None:
        """Have all rows go through `change`. After a pass, `each` can give every unit a third
        argument of its own."""
        if each is not None:
            place = len(self._changes)
            self._jobs = [
                replace(job, arguments=job.arguments | {place: argument})
                for job, argument in zip(self._jobs, each, strict=True)
            ]
        self._changes.append(change)

    def survey(
        self, measure: Callable[[Batches], Value], what: str, cheap: bool = False
    ) -> Iterator[Value]:
        """Look at all rows as they are now. They wait, compressed, for later passes, unless they
        are `cheap` to make again from their files.

        What `measure` finds in each unit waits on disk too, until the iterator comes to it.
        """
        if not (cheap and self._from_files):
            self._parked.append(len(self._changes))
        outcomes = self.run(partial(_measured, measure), what)
        files = [self.cache.folder / outcome.key / _MEASURED for outcome in outcomes]
        return (pickle.loads(file.read_bytes()) for file in files)

    def facts(self, what: str) -> list[Facts]:
        """A survey of nothing but what the units and the changes so far note."""
        self.survey(_count, what)
        return self.noted

    def schema(self) -> pa.Schema | None:
        """That of the first rows as they are now. The source gets their attributes."""
        visit, waiting, seen = self._visit(_no_action), iter(self._jobs), list[_Job]()
        self._jobs = chain(seen, waiting)
        for job in waiting:
            seen.append(job)
            job = visit.keyed(job, self.used)
            self.used.add(key := digest(visit.keys(job)[-1], "schema"))
            if job.unit and (found := self.cache.make(key, partial(_first_schema, visit, job))):
                schema, facts = found[0]
                self.source.attributes |= facts.attributes
                return schema
        self.facts("Reading")  # Once it has seen all units, the reader may say why there are none.
        return None

    def regroup(self, rearrange: Callable[[Batches], Batches], what: str) -> None:
        """Pass all rows in order through this process, for work that reaches across units."""
        self._earlier, visit = self.facts(what), self._visit(_no_action)
        parts = (visit.rows(job, visit.keys(job), len(visit.changes))[0] for job in self._jobs)
        self._start(held_units(rearrange(chain.from_iterable(parts)), self.unit_size))

    def run(self, action: Action[Value], what: str) -> list[Outcome[Value]]:
        """The outcome of each unit, in order."""
        jobs, outcomes = self._visited(self._jobs, action, what)
        if self.content is None:
            self.content = digest([job.content for job in jobs])
            units = self.source.settle([job.unit for job in jobs], [o.facts for o in outcomes])
            changed = [n for n, unit in enumerate(units) if unit is not jobs[n].unit]
            redone = {number: _Job(units[number], jobs[number].size) for number in changed}
            again = self._visited(redone.values(), action, what) if redone else ([], [])
            for number, job, outcome in zip(redone, *again, strict=True):
                jobs[number], outcomes[number] = job, outcome
            _require_agreement(jobs, outcomes)
        self._jobs, self._total = jobs, sum(job.size for job in jobs)
        self.noted = [*self._earlier, *(outcome.facts for outcome in outcomes)]
        return outcomes

    def _visit(self, action: Action[Any]) -> "_Visit":
        digests = [digest(change) for change in self._changes]
        parked = frozenset(self._parked)
        return _Visit(self.cache, code_digest(), list(self._changes), digests, parked, action)

    def _visited(
        self, jobs: Iterable[_Job], action: Action[Value], what: str
    ) -> tuple[list[_Job], list[Outcome[Value]]]:
        kept: list[_Job] = []

        def sent() -> Iterator[_Job]:
            for job in jobs:
                kept.append(replace(job, unit=None) if isinstance(job.unit, HeldUnit) else job)
                yield job

        outcomes: list[Outcome[Value]] = []
        ahead = 16 if self._total else 2
        brief = self._total is not None and self._total < self.brief_below
        with Progress(what, self._total) as progress:
            for content, key, outcome, used in distribute(
                self._visit(action), sent(), self.processes, ahead, brief
            ):
                job = kept[len(outcomes)] = replace(kept[len(outcomes)], content=content, key=key)
                outcomes.append(outcome)
                self.used |= used
                progress.advance(outcome.rows, job.size)
        return kept, outcomes


@dataclass(frozen=True)
class _Visit:
    """One pass's work on any unit. It runs on a worker."""

    cache: UnitCache
    code: str
    changes: list[Change]
    digests: list[str]
    parked: frozenset[int]
    """After how many changes rows wait in the cache."""
    action: Action[Any]

    def __call__(self, job: _Job) -> tuple[str | None, str | None, Outcome[Any], set[str]]:
        used: set[str] = set()
        job = self.keyed(job, used)
        keys, depth = self.keys(job), len(self.changes)
        key = digest(keys[depth], self.action)
        if isinstance(job.unit, HeldUnit) and depth in self.parked:  # They cannot be read again.
            self.rows(job, keys, depth)

        def act(folder: Path) -> Outcome[Any]:
            batches, facts = self.rows(job, keys, depth)
            lengths: list[int] = []
            value = self.action(_noted(batches, lengths), folder)
            return Outcome(key, value, facts, sum(lengths))

        used |= {key, *(keys[place] for place in self.parked)}
        return job.content, job.key, self.cache.make(key, act), used

    def keyed(self, job: _Job, used: set[str]) -> _Job:
        """The job with its key. Files whose stamps are known are not read for that."""
        if job.unit is None:
            return job
        unit, content = replace(job.unit), job.content  # A copy, to take its bytes along with it.
        if content is None and (stamp := unit.stamp()):
            used.add(stamp)
            content = self.cache.make(stamp, lambda folder: unit.content())
        content = content or unit.content()
        key = job.key or digest(self.code, content, unit.recipe())
        return replace(job, unit=unit, content=content, key=key, hashed_before=bool(job.content))

    def keys(self, job: _Job) -> list[str]:
        """The key of the rows as read, and after each change."""
        keys = [str(job.key)]
        for place, change in enumerate(self.digests):
            keys.append(digest(keys[-1], change, job.arguments.get(place)))
        return keys

    def rows(self, job: _Job, keys: list[str], depth: int) -> tuple[Batches, Facts]:
        """The rows after `depth` changes. The facts are complete once all have been taken."""
        if depth not in self.parked:
            return self._made(job, keys, depth)
        facts = self.cache.make(keys[depth], lambda f: _park(*self._made(job, keys, depth), f))
        return _unpark(self.cache.folder / keys[depth]), deepcopy(facts)

    def _made(self, job: _Job, keys: list[str], depth: int) -> tuple[Batches, Facts]:
        if depth:
            batches, facts = self.rows(job, keys, place := depth - 1)
            own = [job.arguments[place]] if place in job.arguments else []
            return self.changes[place](batches, facts, *own), facts
        if job.unit is None:
            raise ShardmillError(f"{self.cache.folder} was changed during the build. Build again.")
        unit, facts = job.unit, Facts(job.unit.before)
        if job.hashed_before and isinstance(unit, FileUnit) and unit.content() != job.content:
            raise ShardmillError(f"{unit.paths[0]} changed during the build. Build again.")
        return unit.read(facts), facts


def _noted(batches: Batches, lengths: list[int]) -> Batches:
    for split, batch in batches:
        lengths.append(len(batch))
        yield split, batch


def _measured(measure: Callable[[Batches], Value], batches: Batches, folder: Path) -> None:
    (folder / _MEASURED).write_bytes(pickle.dumps(measure(batches), protocol=5))


def _require_agreement(jobs: list[_Job], outcomes: list[Outcome[Any]]) -> None:
    first: dict[str, Any] = {}
    for job, outcome in zip(jobs, outcomes, strict=True):
        for name, value in outcome.facts.attributes.items():
            if first.setdefault(name, value) != value and isinstance(job.unit, FileUnit):
                raise ShardmillError(
                    f"{job.unit.paths[0]} has the {name} {value!r}, and earlier files have "
                    f"{first[name]!r}. Give each kind of file an entry of its own."
                )


def _no_action(batches: Batches, folder: Path) -> None:
    """For a visit that only finds keys and rows."""


def _first_schema(visit: _Visit, job: _Job, folder: Path) -> list[tuple[pa.Schema, Facts]]:
    batches, facts = visit.rows(job, visit.keys(job), len(visit.changes))
    filled = ((batch.schema, facts) for _, batch in batches if len(batch))
    return list(islice(filled, 1))


def _count(batches: Batches) -> int:
    return sum(len(batch) for _, batch in batches)


def _park(batches: Batches, facts: Facts, folder: Path) -> Facts:
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with (folder / _PARKED).open("wb") as file:
        for split, batch in batches:  # Each with its own schema: a split may lack its labels.
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema, options=options) as stream:
                stream.write_batch(batch)
            pickle.dump((split, sink.getvalue()), file, protocol=5)
    return facts


def _unpark(folder: Path) -> Batches:
    with (folder / _PARKED).open("rb") as file:
        while file.peek(1):
            split, data = pickle.load(file)
            yield split, pa.ipc.open_stream(data).read_next_batch()
