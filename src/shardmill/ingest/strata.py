"""Hold rows out so that each class has its share in every split, with each key in one split."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from shardmill.base.errors import ShardmillError, unknown
from shardmill.ingest.arrow import is_ragged
from shardmill.ingest.classes import canonical
from shardmill.ingest.holdout import Holdout
from shardmill.ingest.passes import Passes
from shardmill.ingest.source import LABEL
from shardmill.ingest.units import Batches, Facts

Census = Counter[tuple[int, Any]]
"""The train rows by the hash of their key and their class. A row with several counts for each."""


def hold_out(passes: Passes, holdout: Holdout) -> None:
    """Have the rows divided as `holdout` says. To stratify, all are looked at first."""
    if not holdout.stratify:
        passes.change(holdout.apply)
        return
    column = LABEL if holdout.stratify is True else holdout.stratify
    if (traits := passes.source.traits.get(column)) and traits.role == "target":
        raise ShardmillError("`split.stratify` needs classes. Give it the name of such a column.")
    units = list(passes.survey(partial(_census, holdout, column), "Stratifying"))
    census = Census()
    for unit in units:
        census.update(unit)
    shares = [holdout.test, holdout.validation, 1 - holdout.test - holdout.validation]
    places = _places(census, np.array(shares))
    own = [{key: places[key] for key, _ in unit} for unit in units]
    passes.change(partial(_divided, holdout), own)


def _census(holdout: Holdout, column: str, batches: Batches) -> Census:
    census = Census()
    for split, batch in batches:
        if split != "train" or not len(batch):
            continue
        if column not in batch.schema.names:
            raise unknown("column (in `split.stratify`)", column, batch.schema.names)
        keys, labels = holdout.hashes(batch), batch[column]
        if is_ragged(labels.type):
            rows = np.asarray(pc.list_parent_indices(labels))
            census.update((key, None) for key in np.delete(keys, rows).tolist())
            keys, labels = keys[rows], labels.flatten()
        census.update(zip(keys.tolist(), map(canonical, labels.to_pylist()), strict=True))
    return census


def _places(census: Census, shares: np.ndarray) -> dict[int, int]:
    """Each key's place among `shares`.

    Classes take turns, the rarest first. The free keys that have a class line up by their hashes,
    and the line is cut where the splits have what they lack of it. So new rows move only the keys
    near a cut.
    """
    classes: dict[Any, list[tuple[int, int]]] = {}
    for (key, label), rows in census.items():
        classes.setdefault(label, []).append((key, rows))
    places: dict[int, int] = {}
    surplus = np.zeros(len(shares))
    for label in sorted(classes, key=lambda label: (len(classes[label]), str(label))):
        keys, counts = zip(*sorted(classes[label]), strict=True)
        sizes, found = np.array(counts), np.array([places.get(key, -1) for key in keys])
        free = found < 0
        held = np.bincount(found[~free], sizes[~free], len(shares))
        lacking = np.maximum(shares * sizes.sum() - held, 0)
        lacking *= sizes[free].sum() / max(lacking.sum(), 1e-9)
        # What rounding took from a split in earlier classes tips the rounding in this one.
        cuts = (lacking.cumsum() - surplus.cumsum().clip(-0.49, 0.49))[:-1]
        middles = sizes[free].cumsum() - sizes[free] / 2
        found[free] = np.maximum.accumulate(cuts).searchsorted(middles, "right")
        surplus += np.bincount(found, sizes, len(shares)) - shares * sizes.sum()
        places.update(zip(keys, found.tolist(), strict=True))
    return places


def _divided(
    holdout: Holdout, batches: Batches, facts: Facts, places: Mapping[int, int]
) -> Batches:
    return (part for split, batch in batches for part in holdout.divide(split, batch, places))
