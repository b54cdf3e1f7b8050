from dataclasses import dataclass
from typing import Annotated, Literal

import pytest

from shardmill import ShardmillError
from shardmill.base.checks import Checked, Within


@dataclass
class Options(Checked):
    count: Annotated[int, Within(1, 9)] | None = None
    rates: Annotated[float | list[float], Within(-1, 1)] = 0.0
    table: list[list[float]] | dict[str, list[float]] | None = None
    order: Literal["random", "sorted"] = "random"
    name: str | None = None
    strict: bool = False


def test_values_that_fit_their_annotations_are_kept():
    given = {"count": 9, "rates": [-1, 0.5], "table": {"a": [0, 2.5]}, "name": "", "strict": True}
    assert vars(Options(**given, order="sorted")) == given | {"order": "sorted"}


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("count", 10, "whole number from 1 to 9"),
        ("count", True, "whole number"),
        ("count", 2.0, "whole number"),
        ("rates", None, "number from -1 to 1"),
        ("rates", [0, float("nan")], "number from -1 to 1"),
        ("rates", [], "not empty"),
        ("table", [1], "a list"),
        ("table", {"a": [-1]}, "number from 0"),
        ("table", [[float("inf")]], "number from 0"),
        ("order", "sortd", "Did you mean 'sorted'"),
        ("order", ["sorted"], "cannot be"),
        ("name", 5, "text"),
        ("strict", "yes", "true or false"),
    ],
)
def test_a_value_that_does_not_fit_is_named(name, value, message):
    with pytest.raises(ShardmillError, match=f"`{name}` .*{message}"):
        Options(**{name: value})
