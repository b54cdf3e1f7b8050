"""What a column is, and its values in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

Kind = Literal["fixed", "ragged", "string"]
Role = Literal[
    "image",
    "mask",
    "boxes",
    "features",
    "category",
    "target",
    "class",
    "multilabel",
    "ids",
    "other",
]
CLASS_ROLES = ("class", "multilabel")
LABEL_ROLES = (*CLASS_ROLES, "target")

INDEX = "index"
"""The name under which a loader gives each row's number. No stored column may have it."""

SOURCE_FILE, SOURCE_LINE = "source_file", "source_line"
"""The columns in which a reader may say where a row came from."""

LABEL_FILE = "label_file"
"""The column that names a row's second file, where its labels have their own."""

CATEGORICAL, CATEGORIES = "categorical", "category_values"
"""The column with an id for each categorical feature, and the attribute with their values by id."""

TEXT_KEY = "text_key"
"""A hash of each row's text, stored where a fitted vocabulary can give the same text other ids."""


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a column means, which decides how a loader serves it."""

    role: Role = "other"
    """`image`: [channel, height, width], takes transforms. `features` and `target`: numbers with
    channels last, which can be normalised. `class`: class ids. `class` and `ids` come as int64.
    `category`: the column `CATEGORICAL`, and those whose values it numbers.
    `multilabel`: a list of class ids, which comes as float32 [classes] of 0 and 1.
    `mask`: [height, width] ids of the image's pixels. `boxes`: ragged, with items of x1, y1, x2, y2
    in the image's pixels; the other columns of its group have an item for each box."""
    served: bool = False
    """Whether batches hold the column when the user names no columns."""
    pad: int = 0
    """What fills a ragged column's short rows."""
    mask: str | None = None
    """The name of the mask that comes with a ragged column."""
    group: str | None = None
    """Ragged columns of one group are padded to one length and aligned with each other."""
    trim: str | None = None
    """A column whose largest value in a batch gives the length of this column's last axis."""
    encoded: Literal["rgb", "grey", "ids"] | None = None
    """For a ragged uint8 column whose rows are whole image files: what they are decoded to."""
    background: int = 255
    """The grey that shows through an encoded image's transparent pixels."""

    @property
    def channels(self) -> int:
        """Those of an encoded column's pictures."""
        return 3 if self.encoded == "rgb" else 1


def is_answer(name: str, traits: Traits) -> bool:
    """Whether a column holds what a model is to learn, and not what it is given."""
    by_role = traits.role in (*LABEL_ROLES, "mask") or traits.group == "boxes"
    return by_role or name == "label" or (name, traits.role) == ("labels", "ids")


def size_column(name: str) -> str:
    """The side column with the height and width of each picture in an encoded column."""
    return f"{name}_size"


def tiles_column(name: str) -> str:
    """The side column that says where each tile of a picture starts in its file."""
    return f"{name}_tiles"


def stored_with(name: str, column: Traits) -> list[str]:
    """A column, and the side columns that it cannot be read without."""
    return [name, size_column(name), tiles_column(name)] if column.encoded else [name]


@dataclass(frozen=True, kw_only=True)
class Column(Traits):
    """A stored column. An item is a fixed column's row, a ragged row's step or a string's byte."""

    kind: Kind
    dtype: str
    shape: tuple[int, ...] = ()
    """The shape of one item."""

    @property
    def is_padded(self) -> bool:
        """Whether a batch holds its rows padded to one length."""
        return self.kind == "ragged" and not self.encoded


@dataclass(frozen=True)
class Ragged:
    """Rows of different lengths: row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray) -> "Ragged":
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return cls(values, offsets)

    @classmethod
    def from_rows(cls, rows: Iterable[np.ndarray]) -> "Ragged":
        rows = list(rows)
        return cls.from_lengths(np.concatenate(rows), np.array([len(row) for row in rows]))

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.values[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    def strings(self) -> list[str]:
        """The rows of a string column as text."""
        data = self.values.tobytes()
        return [data[start:stop].decode() for start, stop in pairwise(self.offsets.tolist())]


Values = np.ndarray | Ragged
