"""The partition schemes.

Each is a module with a dataclass `Options` and `assign(data, options, rng) -> Assignment`.
"""

from collections.abc import Callable
from dataclasses import MISSING, fields
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from shardmill.base.errors import ShardmillError, suggest
from shardmill.partitioning.options import Common

SCHEMES = {
    "iid": "iid",
    "stratified": "stratified",
    "dirichlet": "dirichlet",
    "client-dirichlet": "client_dirichlet",
    "disjoint-classes": "disjoint_classes",
    "classes-per-client": "classes_per_client",
    "shards": "shards",
    "sizes": "sizes",
    "matrix": "matrix",
    "natural": "natural",
    "continuous": "continuous",
    "vertical": "vertical",
    "niid-bench": "niid_bench",
    "indices": "indices",
    "function": "function",
}
"""The module of each scheme."""


def scheme_module(name: str) -> ModuleType:
    if not isinstance(name, str) or name not in SCHEMES:
        raise ShardmillError(f"There is no scheme {name!r}. {suggest(name, SCHEMES)}")
    return import_module(f"{__name__}.{SCHEMES[name]}")


def from_arguments(
    scheme: str | Callable[..., Any], given: dict[str, Any]
) -> tuple[str, Common, Any]:
    """The scheme's name, the common options and its own, from the arguments of a call."""
    shared = [field.name for field in fields(Common)]
    common = Common(**{key: plain(given[key]) for key in shared if key in given})
    given = {key: value for key, value in given.items() if key not in shared}
    if callable(scheme):
        options = scheme_module("function").Given(function=scheme, arguments=given)
        return "function", common, options
    kind = scheme_module(scheme).Options
    own = {field.name: field for field in fields(kind)}
    for key in given:
        if key not in own:
            hint = suggest(key, [*own, *shared])
            raise ShardmillError(f"The scheme {scheme!r} has no option {key!r}. {hint}")
    for key, field in own.items():
        if key not in given and field.default is field.default_factory is MISSING:
            raise ShardmillError(f"The scheme {scheme!r} needs the option `{key}`.")
    return scheme, common, kind(**{key: plain(value) for key, value in given.items()})


def plain(value: Any) -> Any:
    """Arrays, tensors, tuples and paths as the values that params.yaml would give."""
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if hasattr(value, "__fspath__"):
        return str(value)
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value
