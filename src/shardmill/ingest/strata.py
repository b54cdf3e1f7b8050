"""Hold rows out so that each class has its share in every split, with each key in one split."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from shardmill.base.errors import ShardmillError, unknown
from shardmill.ingest.arrow import coded, is_ragged
from shardmill.ingest.classes import canonical
from shardmill.ingest.holdout import Holdout
from shardmill.ingest.passes import Passes
from shardmill.ingest.source import LABEL
from shardmill.ingest.units import Batches, Facts

Census = dict[Any, np.ndarray]
"""By class, the hash of each train row's key. A row with several classes stands under each."""


def hold_out(passes: Passes, holdout: Holdout) -> None:
    """Have the rows divided as `holdout` says. To stratify, all are looked at first."""
    if not holdout.stratify:
        passes.change(holdout.apply)
        return
    column = LABEL if holdout.stratify is True else holdout.stratify
    if (traits := passes.source.traits.get(column)) and traits.role == "target":
        raise ShardmillError("`split.stratify` needs classes. Give it the name of such a column.")
    units = list(passes.survey(partial(_census, holdout, column), "Stratifying"))
    shares = [holdout.test, holdout.validation, 1 - holdout.test - holdout.validation]
    keys = _distinct(units)
    places = _places(keys, units, np.array(shares))
    own = (_distinct([unit]) for unit in units)
    each = [(some.tobytes(), places[keys.searchsorted(some)].tobytes()) for some in own]
    passes.change(partial(_divided, holdout), each)


def _census(holdout: Holdout, column: str, batches: Batches) -> Census:
    found = defaultdict[Any, list[np.ndarray]](list)
    for split, batch in batches:
        if split != "train" or not len(batch):
            continue
        if column not in batch.schema.names:
            raise unknown("column (in `split.stratify`)", column, batch.schema.names)
        keys, labels = holdout.hashes(batch), batch[column]
        if is_ragged(labels.type):
            rows = np.asarray(pc.list_parent_indices(labels))
            if len(bare := np.delete(keys, rows)):
                found[None].append(bare)
            keys, labels = keys[rows], labels.flatten()
        spellings, codes = coded(labels)
        runs = np.split(keys[codes.argsort()], np.bincount(codes).cumsum())
        for label, run in zip(spellings.to_pylist(), runs, strict=False):
            found[canonical(label)].append(run)
    return {label: np.concatenate(runs) for label, runs in found.items()}


def _distinct(units: Sequence[Census]) -> np.ndarray:
    runs = [run for unit in units for run in unit.values()]
    keys = np.concatenate([np.zeros(0, np.uint64), *runs])
    keys.sort()
    return np.delete(keys, np.flatnonzero(keys[1:] == keys[:-1]))


def _places(keys: np.ndarray, units: Sequence[Census], shares: np.ndarray) -> np.ndarray:
    """The place among `shares` of each of `keys`, which are all that the units have.

    Classes take turns, the rarest first. The free keys that have a class line up by their hashes,
    and the line is cut where the splits have what they lack of it. So new rows move only the keys
    near a cut.
    """
    classes = defaultdict[Any, list[np.ndarray]](list)
    for unit in units:
        for label, run in unit.items():
            classes[label].append(run)

    def counted(label: Any) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(np.concatenate(classes[label]), return_counts=True)

    places = np.full(len(keys), -1, np.int8)
    surplus = np.zeros(len(shares))
    for label in sorted(classes, key=lambda label: (len(counted(label)[0]), str(label))):
        own, sizes = counted(label)
        found = places[at := keys.searchsorted(own)]
        free = found < 0
        held = np.bincount(found[~free], sizes[~free], len(shares))
        lacking = np.maximum(shares * sizes.sum() - held, 0)
        lacking *= sizes[free].sum() / max(lacking.sum(), 1e-9)
        # What rounding took from a split in earlier classes tips the rounding in this one.
        cuts = (lacking.cumsum() - surplus.cumsum().clip(-0.49, 0.49))[:-1]
        middles = sizes[free].cumsum() - sizes[free] / 2
        found[free] = np.maximum.accumulate(cuts).searchsorted(middles, "right")
        surplus += np.bincount(found, sizes, len(shares)) - shares * sizes.sum()
        places[at] = found
    return places


def _divided(
    holdout: Holdout, batches: Batches, facts: Facts, chosen: tuple[bytes, bytes]
) -> Batches:
    keys, places = np.frombuffer(chosen[0], np.uint64), np.frombuffer(chosen[1], np.int8)
    for split, batch in batches:
        own = places[keys.searchsorted(holdout.hashes(batch))] if split == "train" else None
        yield from holdout.divide(split, batch, own)
