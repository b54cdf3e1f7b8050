"""Which columns are a row's inputs, its labels and its origin."""

from dataclasses import dataclass

from shardmill.store.columns import (
    CATEGORICAL,
    CLASS_ROLES,
    LABEL_FILE,
    SOURCE_FILE,
    SOURCE_LINE,
    TEXT_KEY,
    is_answer,
    stored_with,
)
from shardmill.store.manifest import Manifest
from shardmill.store.tables.history import FIRST_STEP
from shardmill.store.tables.windows import TIME_GAPS

_NOTES = (SOURCE_FILE, SOURCE_LINE, LABEL_FILE, FIRST_STEP, TIME_GAPS)
"""What the build notes about a row. These can change while the row stays the same."""


@dataclass(frozen=True)
class Meaning:
    """Each list is sorted by name."""

    inputs: list[str]
    """Rows that are equal in these are the same to a model."""
    labels: list[str]
    others: list[str]
    """The rest, but for the origin and for what follows from the inputs."""
    tokens: list[str]
    """Those of the inputs and labels that hold ids of the dataset's tokenizer."""
    class_column: str | None
    """The column of class ids."""
    classes: dict[int, str]
    """Their names, which the labels of boxes may lack."""

    @classmethod
    def of(cls, manifest: Manifest) -> "Meaning":
        columns, attributes = manifest.columns, manifest.attributes
        cut = {cut["source"] for cut in attributes.get("windows", {}).get("cuts", {}).values()}
        sides = {side for name in columns for side in stored_with(name, columns[name])[1:]}
        names = sorted(columns.keys() - {*_NOTES, *sides})
        # Values that train lacks share one id, so the words tell rows apart where they are stored.
        words = [n for n in names if columns[n].role == "category" and n != CATEGORICAL]
        names = [name for name in names if not (words and name == CATEGORICAL)]
        served = [name for name in names if columns[name].served or name in {*cut, *words}]
        chosen = [n for n in served if columns[n].role == "ids" and n.endswith("_labels")]
        labels = [name for name in served if is_answer(name, columns[name]) or name in chosen]
        inputs = [name for name in served if name not in labels]
        ids = [name for name in served if columns[name].role == "ids"]
        tokens = [name for name in inputs if name in ids and (columns[name].mask or name in cut)]
        if tokens and "tokenizer" in attributes:
            groups = {columns[name].group for name in tokens} - {None}
            derived = {"text_lengths", *(name for name in names if columns[name].group in groups)}
            names = [name for name in names if name not in derived]
            targets = [name for name in labels if name in ids]
            labels = sorted(labels + [n for n in inputs if n in names and n not in tokens])
            # Words that a fitted vocabulary lacks share one id, so only the key tells them apart.
            inputs = sorted(tokens + [TEXT_KEY] * (TEXT_KEY in columns))
            tokens = sorted(tokens + targets)
        else:
            tokens = []
        rest = [name for name in names if name not in labels]
        inputs = inputs or (["text"] if "text" in rest else rest)
        others = [name for name in rest if name not in inputs]
        return cls(inputs, labels, others, tokens, *_classes(manifest))


def _classes(manifest: Manifest) -> tuple[str | None, dict[int, str]]:
    found = [name for name, column in manifest.columns.items() if column.role in CLASS_ROLES]
    if found and manifest.classes:
        name = "label" if "label" in found else found[0]
        return name, dict(enumerate(map(str, manifest.classes)))
    boxes = manifest.columns.get("box_labels")
    if boxes and boxes.group and "int" in boxes.dtype and "label" not in manifest.columns:
        named = manifest.attributes.get("categories", {})
        return "box_labels", {int(number): name for number, name in named.items()}
    return None, {}
