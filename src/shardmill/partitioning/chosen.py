"""Some rows of a table as a table, so that schemes need not know how they were chosen."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from shardmill.store.columns import Column, Values
from shardmill.store.pages import Pages
from shardmill.store.table import Table


class Chosen(Table):
    """Row `i` is row `numbers[i]` of `base`. It is for partitioning, not for loaders."""

    def __init__(
        self,
        base: Table,
        numbers: np.ndarray,
        columns: dict[str, Column] | None = None,
        edit: Callable[[str, Any, np.ndarray], Values] | None = None,
    ) -> None:
        self.base, self.numbers, self._edit = base, numbers, edit
        self.parts, self.cuts, self.rows = base.parts, base.cuts, len(numbers)
        self.columns = base.columns if columns is None else columns

    @property
    def row_bytes(self) -> float:
        return self.base.row_bytes

    @property
    def block_edges(self) -> np.ndarray:
        return np.array([0, self.rows])

    def size(self, name: str) -> int:
        return self.base.size(name) * self.rows // max(self.base.rows, 1)

    def check_unchanged(self) -> None:
        self.base.check_unchanged()

    def load(self, names: Iterable[str], rows: np.ndarray, pages: Pages) -> None:
        self.base.load(names, self.numbers[rows], pages)

    def pages(self, private: bool = False) -> Pages:
        return self.base.pages(private)

    def gather(self, name: str, rows: np.ndarray, pages: Pages) -> Values:
        values = self.base.gather(name, own := self.numbers[rows], pages)
        if self._edit and not self.columns[name].encoded:
            return self._edit(name, values, own)
        return values

    def touching(self, rows: np.ndarray) -> np.ndarray:
        return self.base.touching(self.numbers[rows])[self.numbers]
