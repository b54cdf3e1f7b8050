"""What the keys of a batch stand for."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from shardmill.base.errors import ShardmillError, unknown
from shardmill.loading.settings import Settings
from shardmill.store.columns import INDEX, Column
from shardmill.store.table import PACKED, POSITION_IDS, no_labels


class Field(NamedTuple):
    kind: Literal["values", "mask", "observed", "lengths", "index", "cache", "borders", "longest"]
    column: str


NO_CACHE = "use_cache"
_FLASH_ATTENTION = {
    "cu_seq_lens_q": Field("borders", POSITION_IDS),
    "cu_seq_lens_k": Field("borders", POSITION_IDS),
    "max_length_q": Field("longest", POSITION_IDS),
    "max_length_k": Field("longest", POSITION_IDS),
}


def batch_fields(
    columns: Mapping[str, Column], settings: Settings, gaps: bool, absent: Mapping[str, Column] = {}
) -> dict[str, Field]:
    """The keys of a batch, in order.

    With `gaps`, features and targets may lack values. `absent` are the columns that a split
    without labels lacks.
    """
    packed = POSITION_IDS in columns and columns[POSITION_IDS].group == PACKED
    if settings.cu_seq_lens and not packed:
        raise ShardmillError("cu_seq_lens is for packed rows. Call `packed(length)` first.")
    if settings.columns is None and not (gaps or packed or settings.lengths):
        served = {n: Field("values", n) for n, column in columns.items() if column.served}
        if served and all(columns[name].kind != "ragged" for name in served):
            return served  # Nothing comes along. A round makes a loader for each small client.
    known, companions = _known_fields(columns, gaps)
    known[INDEX] = Field("index", INDEX)
    if packed:
        known |= {NO_CACHE: Field("cache", POSITION_IDS), **_FLASH_ATTENTION}
        companions[POSITION_IDS] = [NO_CACHE]
    asked = _listed(settings.columns)
    names = [name for name, column in columns.items() if column.served] if asked is None else asked
    if not names and asked is None:
        names = [name for name, column in columns.items() if column.kind != "string"]
    # A mask comes unasked, except where it would shift a tuple that the user has spelt out.
    if asked is None or not settings.as_tuple:
        names = [key for name in names for key in (name, *companions.get(name, ()))]
        names += _shared_masks(names, columns)
    if settings.lengths:
        ragged = [name for name in names if f"{name}_lengths" in known]
        wanted = ragged if settings.lengths is True else _listed(settings.lengths) or []
        names += [f"{name}_lengths" for name in wanted]
    if settings.cu_seq_lens:
        names += _FLASH_ATTENTION
    for name in names:
        if name not in known:
            lacking = name in _known_fields(absent, gaps)[0]
            raise no_labels(name) if lacking else unknown("column", name, known)
    if not names:
        raise ShardmillError(f"A batch needs a column. Choose `columns` from {list(known)}.")
    return {name: known[name] for name in names}


def _known_fields(
    columns: Mapping[str, Column], gaps: bool
) -> tuple[dict[str, Field], dict[str, list[str]]]:
    """All that a batch could hold, and the keys that come with each column."""
    known: dict[str, Field] = {}
    companions: dict[str, list[str]] = {}
    for name, column in columns.items():
        derived = {}
        if column.is_padded:
            known[f"{name}_lengths"] = Field("lengths", name)
            if column.mask or not column.group:
                derived[column.mask or _free_name(f"{name}_mask", columns)] = Field("mask", name)
        if gaps and column.role in ("features", "target"):
            derived[f"{name}_observed"] = Field("observed", name)
        known, companions[name] = derived | known, list(derived)
    return known | {name: Field("values", name) for name in columns}, companions


def _free_name(name: str, columns: Mapping[str, Column]) -> str:
    while name in columns or any(name == column.mask for column in columns.values()):
        name += "_"
    return name


def _shared_masks(names: list[str], columns: Mapping[str, Column]) -> list[str]:
    """A mask for each group of aligned columns that would come with none."""
    ragged = {name: column for name, column in columns.items() if column.kind == "ragged"}
    shared = []
    for group in dict.fromkeys(ragged[name].group for name in names if name in ragged):
        masks = [c.mask for c in ragged.values() if group and c.group == group and c.mask]
        if set(masks).isdisjoint(names):
            shared += masks[:1]
    return shared


def renamed(
    names: list[str], rename: Mapping[str, str] | None, absent: Mapping[str, Column] = {}
) -> list[str]:
    """The new keys. Those of `absent` columns may be named, so one `rename` serves all splits."""
    if not rename:
        return names
    if wrong := sorted(rename.keys() - names - _known_fields(absent, True)[0].keys()):
        raise unknown("key to rename,", wrong[0], names)
    new = [rename.get(name, name) for name in names]
    if len(set(new)) < len(new):
        raise ShardmillError(f"`rename` would give a batch one key twice: {new}.")
    return new


def _listed(names: object) -> list[str] | None:
    return None if names is None else [names] if isinstance(names, str) else list(names)  # type: ignore[call-overload]
