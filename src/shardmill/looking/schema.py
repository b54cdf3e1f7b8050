"""How the classes, columns and vocabulary of two versions differ."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shardmill.store.columns import Column


def type_of(column: Column) -> str:
    if column.kind == "string":
        return "string"
    if column.encoded:
        return "image file"
    shape = (["length"] if column.kind == "ragged" else []) + list(map(str, column.shape))
    return f"{column.dtype} [{', '.join(shape)}]" if shape else column.dtype


def column_changes(old: Mapping[str, Column], new: Mapping[str, Column]) -> dict[str, Any]:
    both = {name: [type_of(old[name]), type_of(new[name])] for name in new if name in old}
    return {
        "added": [name for name in new if name not in old],
        "removed": [name for name in old if name not in new],
        "retyped": {name: types for name, types in both.items() if types[0] != types[1]},
    }


def name_changes(old: Mapping[Any, str], new: Mapping[Any, str]) -> dict[str, Any]:
    """Between two numberings of classes, tokens, channels or clients."""
    before, after = ({x[n]: n for n in sorted(x)} for x in (old, new))
    return {
        "added": [name for name in after if name not in before],
        "removed": [name for name in before if name not in after],
        "renumbered": [name for name in after if before.get(name, after[name]) != after[name]],
    }


def renumbering(old: Mapping[int, str], new: Mapping[int, str]) -> np.ndarray | None:
    """For each old id the new one with its name, or one that none has; None if ids can stay."""
    after = {name: number for number, name in new.items()}
    unused = max([*old, *new], default=0) + 1
    ids = np.arange(max(old, default=-1) + 1)
    for number, name in old.items():
        ids[number] = after.get(name, unused + number if number in new else number)
    return ids if (ids != np.arange(len(ids))).any() else None
