"""The user's own scheme."""

import inspect
import runpy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardmill.base.checks import Checked
from shardmill.base.errors import ShardmillError, suggest
from shardmill.partitioning.apportion import NOBODY
from shardmill.partitioning.assignment import Assignment, Seats
from shardmill.partitioning.data import TRAIN, Data
from shardmill.partitioning.draws import Random
from shardmill.partitioning.given_rows import checked_seats
from shardmill.partitioning.schemes.matrix import by_table

_FORMS = (
    "Return a client number for each row, a list of row numbers for each client, or a class × "
    "client array of float shares."
)


@dataclass(frozen=True, kw_only=True)
class Options(Checked):
    """A function of your own, called as `function(labels, rng, **arguments)`."""

    file: str
    """The Python file, from the workspace's root. It is run."""
    function: str
    """The name of the function in it."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """Its further arguments."""


@dataclass(frozen=True, kw_only=True)
class Given:
    """A function that was passed in a call."""

    function: Callable[..., Any]
    arguments: dict[str, Any]


def assign(data: Data, options: Options | Given, rng: Random) -> Assignment:
    function = options.function if isinstance(options, Given) else _load(data, options)
    given = data.classes[TRAIN].ids.copy(), np.random.default_rng(rng.randint(2**32, size=4))
    try:
        inspect.signature(function).bind(*given, **options.arguments)
    except TypeError as error:
        raise ShardmillError(
            f"A scheme is called as function(labels, rng, **options), and this fails: {error}."
        ) from None
    result = function(*given, **options.arguments)

    names = list(result) if isinstance(result, Mapping) else None
    result = list(result.values()) if names is not None else result
    if hasattr(result, "__array__"):
        result = np.asarray(result)
    if not isinstance(result, np.ndarray | list | tuple) or getattr(result, "ndim", 1) == 0:
        raise ShardmillError(f"The scheme returned {result!r:.60}. {_FORMS}")
    if isinstance(result, np.ndarray) and result.ndim == 2 and result.dtype.kind == "f":
        if not (result.size and np.isfinite(result).all() and result.min() >= 0):
            raise ShardmillError("The scheme's shares must be finite, and 0 or more.")
        return by_table(data.labels(), result, "shares", rng)
    if len(result) and np.isscalar(result[0]):
        return _from_owners(np.asarray(result), data.rows, options.arguments.get("clients"))
    seats = checked_seats(result, data.rows, "The scheme's result", "Use `overlap` to share rows.")
    return Assignment(len(result), seats, names=names)


def _from_owners(owners: np.ndarray, rows: int, clients: Any) -> Assignment:
    if owners.shape != (rows,) or owners.dtype.kind not in "iub":
        raise ShardmillError(
            f"The scheme returned {len(owners):,} values of type {owners.dtype} for {rows:,} "
            f"train rows. {_FORMS}"
        )
    if owners.min() < NOBODY or not 0 <= owners.max() < rows:
        raise ShardmillError(
            f"The scheme returned clients from {owners.min()} to {owners.max()}. Number them from "
            "0; -1 leaves a row out."
        )
    count = max(int(owners.max()) + 1, clients if type(clients) is int else 0)
    return Assignment(count, Seats(owners.astype(np.int64)))


def _load(data: Data, options: Options) -> Callable[..., Any]:
    path = data.root / options.file
    if not path.is_file():
        raise ShardmillError(f"There is no file {path}. Check `file`.")
    defined = {name: item for name, item in runpy.run_path(str(path)).items() if callable(item)}
    if options.function not in defined:
        hint = suggest(options.function, defined)
        raise ShardmillError(f"{path} has no function {options.function!r}. {hint}")
    return defined[options.function]
