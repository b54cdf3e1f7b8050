"""How two versions of a dataset or a partition differ, as JSON and in words."""

from bisect import bisect
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill.base.terminal import printable
from shardmill.looking.changes import changes
from shardmill.looking.comparing import Compared, Comparison
from shardmill.looking.matching import UNPAIRED
from shardmill.looking.origins import Origin, origins, spelt
from shardmill.looking.reading import Row, stretches
from shardmill.looking.seats import Seated, seated
from shardmill.looking.sides import Side

_WORDS = {
    "added": "added",
    "removed": "removed",
    "relabelled": "relabelled",
    "changed": "changed in other columns",
    "moved_in": "moved here from another split",
    "moved_out": "moved to another split",
    "moved_clients": "moved to another client",
}
_MOST_NAMED = 10
_UNNAMED = ("vocabulary", "categories", "clients")
"""These are words of the data, and the summary goes into git as a tag's message."""


@dataclass(frozen=True)
class Difference:
    counts: dict[str, dict[str, int]]
    """By split and kind of change."""
    listed: dict[str, dict[str, list[dict[str, Origin]]]]
    """The first rows of each count, as they are in the `old` and the `new` version."""
    schema: dict[str, dict[str, Any]]

    def content(self) -> dict[str, Any]:
        splits = {s: counts | {"rows": self.listed[s]} for s, counts in self.counts.items()}
        return splits | ({"schema": self.schema} if self.schema else {})

    def summary(self) -> list[str]:
        """A line for each split that has changed, and for whatever else has."""
        lines = []
        for split, counts in self.counts.items():
            own = counts | {"changed": counts["changed"] - counts["relabelled"]}
            if parts := [f"{own[kind]:,} {said}" for kind, said in _WORDS.items() if own.get(kind)]:
                lines.append(f"{split}: {', '.join(parts)}")
        for what, found in self.schema.items():
            parts = [_change(what, how, names) for how, names in found.items() if names]
            lines.append(f"{what}: {'; '.join(parts)}")
        return [printable(line) for line in lines]

    def examples(self) -> list[str]:
        """A line for each listed row."""
        lines = []
        for split, listed in self.listed.items():
            for kind, rows in listed.items():
                told = [row for row in rows if kind != "changed" or row not in listed["relabelled"]]
                if told and kind != "moved_out":
                    lines += ["", f"{split}, {_WORDS[kind].removesuffix(' in other columns')}:"]
                    lines += [f"  {' → '.join(map(_row, row.values()))}" for row in told]
        return [printable(line) for line in lines]


def difference(old: Side, new: Side, listed: int = 0) -> Difference:
    """Between two datasets or two partitions, with up to `listed` rows for each count."""
    before: Compared | Seated
    after: Compared | Seated
    if old.plan and new.plan:
        before, after, schema = seated(old, new, (old.plan, new.plan))
    else:
        rows = Comparison(old, new)
        before, after, schema = rows.old, rows.new, rows.schema
    counts: dict[str, dict[str, int]] = {split: {} for split in after.places}
    pairs: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for split in counts:
        for kind, version, chosen in changes(before, after, split):
            counts[split][kind] = int(np.count_nonzero(chosen))
            own = np.flatnonzero(chosen)[:listed] + version.places[split].start
            ends = own.tolist(), version.partners[own].tolist()
            pairs[split, kind] = list(
                zip(*(ends if version is before else ends[::-1]), strict=True)
            )
    was = _described(before, {pair[0] for own in pairs.values() for pair in own})
    now = _described(after, {pair[1] for own in pairs.values() for pair in own})
    shown: dict[str, dict[str, list[dict[str, Origin]]]] = {split: {} for split in counts}
    for (split, kind), own_pairs in pairs.items():
        both = ({"old": was.get(first), "new": now.get(second)} for first, second in own_pairs)
        shown[split][kind] = [{age: row for age, row in each.items() if row} for each in both]
    return Difference(counts, shown, schema)


def _described(version: Compared | Seated, numbers: set[int]) -> dict[int, Origin]:
    rows: dict[int, Row] = {number: version.row(number) for number in numbers - {UNPAIRED}}
    files = version.side.files
    shards = {split: stretches(files, split) for split in files.manifest.splits}
    version.side.need(
        shards[split][bisect(shards[split], row, key=lambda shard: shard.start) - 1]
        for split, row in rows.values()
    )
    found = origins(files, rows.values())
    return {
        number: found[row] | (version.seat(number) if isinstance(version, Seated) else {})
        for number, row in rows.items()
    }


def _row(origin: Origin) -> str:
    notes = [origin["split"], *(f"{k} {origin[k]}" for k in ("client", "label") if k in origin)]
    return f"{spelt(origin)} ({', '.join(notes)})"


def _change(what: str, how: str, names: Any) -> str:
    if what == "settings":
        return f"{how} {names[0]!s:.60} → {names[1]!s:.60}"
    if isinstance(names, dict):
        names = [f"{name} from {was} to {now}" for name, (was, now) in names.items()]
    if what in _UNNAMED:
        return f"{len(names):,} {how}"
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return f"{how} {', '.join(f'{name:.100}' for name in names[:_MOST_NAMED])}{more}"
