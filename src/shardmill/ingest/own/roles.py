"""What a user's columns mean, by their names and types."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import pyarrow as pa
from pydantic import Field

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import is_ragged, is_text
from shardmill.ingest.holdout import model_inputs
from shardmill.ingest.source import CLASS, FEATURES, IMAGE, INPUT_KEY, LABEL, TARGET
from shardmill.store.columns import Traits, tiles_column

Role = Literal["image", "mask", "boxes", "per_box", "features", "target", "class", "ids", "other"]

CHANNEL = "channel"
"""The name of an image's outer Arrow field, which tells it from other arrays of three axes."""

_USUAL: dict[str, Role] = {
    **{"image": "image", "mask": "mask", "boxes": "boxes", "features": "features"},
    **{"target": "target", "input_ids": "ids"},
}
_PER_BOX = ("labels", "area", "iscrowd")
_PER_TOKEN = ("labels", "attention_mask", "token_type_ids")
_IGNORED_ID = -100


@dataclass(frozen=True, kw_only=True)
class Roles:
    """How to store rows that your own code gives."""

    roles: dict[str, Role] = field(default_factory=dict)
    """What columns with other than the usual names hold. A `class` is stored as `label`."""
    regression: bool = False
    """Whether `label` is a number to predict, and not a class."""
    multilabel: bool = False
    """Whether `label` is a list of all the classes that a row has."""
    channels: Literal["first", "last"] | None = None
    """Where arrays of images have their channels. By default their shape tells."""
    store: Literal["pixels", "original", "jpeg"] | None = None
    """By default `pixels` for images of one size, and otherwise `original`: an image's own file,
    or a PNG. `jpeg` is smaller."""
    max_side: Annotated[int, Field(gt=0)] | None = None
    """With `store: jpeg`, the longest side that an image keeps."""
    quality: Annotated[int, Field(ge=1, le=100)] = 90
    """The quality of `store: jpeg`."""
    pad_id: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """The id that fills short rows of `input_ids` in a batch."""

    def __post_init__(self) -> None:
        if list(self.roles.values()).count("class") > 1:
            raise ShardmillError("Only one column can hold the classes. Change `roles`.")
        if self.max_side and self.store != "jpeg":
            raise ShardmillError("`max_side` needs `store: jpeg`. Add it.")

    @property
    def label_traits(self) -> Traits:
        if self.multilabel:
            return Traits(role="multilabel", served=True)
        role = self.roles.get(LABEL, "target" if self.regression else "class")
        return {"class": CLASS, "target": TARGET}.get(role, Traits())

    def stored_name(self, name: str) -> str:
        return LABEL if self.roles.get(name) == "class" else name

    def role(self, name: str, names: Collection[str], known: Mapping[str, Traits]) -> str:
        """That of a column among `names`. `known` has the traits that a reader has declared."""
        if name in known:
            return known[name].role
        if name in self.roles:
            return self.roles[name]
        usual = {other: self.roles.get(other) or _USUAL.get(other) for other in names}
        if "boxes" in usual.values() and (name in _PER_BOX or name.startswith("box_")):
            return "per_box"
        if name == "labels" or ("input_ids" in names and name in _PER_TOKEN):
            return "ids"
        if usual[name] == "mask" and "image" not in usual.values():
            return "other"
        return usual[name] or "other"

    def traits(self, known: Mapping[str, Traits], schema: pa.Schema) -> dict[str, Traits]:
        """Those of all columns. One with no role is served unless a usual input is there."""
        names, traits = schema.names, dict[str, Traits]()
        for column in schema:
            name, role = column.name, self.role(column.name, names, known)
            encoded = is_ragged(column.type) and tiles_column(name) in names
            if role == "other" and (encoded or _is_picture(column.type)):
                role = "image"
            found = known.get(name) or self._of_role(role, column, names)
            if role in ("image", "mask"):
                kind = "ids" if role == "mask" else found.encoded or "rgb"
                found = replace(found, encoded=kind if encoded else None)
            traits[name] = found
        if not any(traits[name].served for name in model_inputs(schema, traits)):
            hidden = {*known, *self.roles, INPUT_KEY}
            numbers = [c.name for c in schema if not is_text(c.type) and c.name not in hidden]
            for name in ["text"] if "text" in names else numbers:
                traits[name] = replace(traits[name], served=True)
        return traits

    def _of_role(self, role: str, column: pa.Field, names: Collection[str]) -> Traits:
        name = column.name
        if is_text(column.type):
            return Traits()
        if role == "ids" and not is_ragged(column.type):
            return TARGET if pa.types.is_floating(column.type) else Traits(role="ids", served=True)
        if role == "ids":
            pad = {"labels": _IGNORED_ID}.get(name, 0 if name in _PER_TOKEN else self.pad_id)
            ids = Traits(role="ids", served=True, pad=pad, group="tokens")
            if name == "input_ids" and "attention_mask" not in names:
                return replace(ids, mask="attention_mask")
            own_length = name not in ("input_ids", *_PER_TOKEN)
            return replace(ids, group=name, mask=f"{name}_mask") if own_length else ids
        return {
            **{"image": IMAGE, "features": FEATURES, "target": TARGET},
            "mask": Traits(role="mask", served=True),
            "boxes": Traits(role="boxes", served=True, group="boxes", mask=f"{name}_mask"),
            "per_box": Traits(served=True, group="boxes"),
        }.get(role, Traits())


def _is_picture(kind: pa.DataType) -> bool:
    return bool(pa.types.is_fixed_size_list(kind) and kind.value_field.name == CHANNEL)
