"""Find the image that a table or an annotation names."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import cache

from shardmill.base.errors import ShardmillError
from shardmill.readers.images.listing import stem_of
from shardmill.readers.tables.cells import folded


def _as_typed(path: str) -> str:
    """Case does not count, a spreadsheet drops the zeros of 007, and pandas writes 7.0."""
    return re.sub(r"(?<![^/])0*(\d+)(?:\.0+)?$", r"\1", folded(stem_of(path)))


_FORMS: tuple[Callable[[str], str], ...] = (str, stem_of, _as_typed)


class Finder:
    """A name may lack its suffix or its first folders, or start above the input."""

    def __init__(self, splits: dict[str, list[str]], apart: Collection[str | None] = ()) -> None:
        """`apart` are splits whose tables are named for them, and cannot list each other's rows."""
        self.split_of = {file: split for split, files in splits.items() for file in files}
        self._apart = apart
        self._index = cache(self._indexed)

    def find(self, name: str, folder: str, split: str, place: Callable[[], str]) -> str:
        """The path of the image. Of several, that below the table's `folder` or in its `split`."""
        name = name.strip().replace("\\", "/").removeprefix("./")
        if self.split_of.get(folder + name) == split:
            return folder + name
        found = next(filter(None, self._candidates(name, folder)), [])
        if len(found) > 1:
            found = [file for file in found if file.startswith(folder)] or found
            found = [file for file in found if self.split_of[file] == split] or found
        if not found:
            raise ShardmillError(
                f"{place()} names the image {name!r}, and the input has none of that name. Add the "
                "file, or remove the row."
            )
        if len(found) > 1:
            raise ShardmillError(
                f"{place()} names the image {name!r}, which fits both {found[0]} and {found[1]}. "
                "Give its whole path, or narrow the images down with `images`."
            )
        own = self.split_of[found[0]]
        if own != split and own in self._apart and split in self._apart:
            raise ShardmillError(
                f"{place()} is about {split} by its name, and names the image {found[0]}, which is "
                f"in {own} by its folder. If an image of {split} is missing, add it. Otherwise "
                f"name the file of each split, as in `{{{own}: FILE, {split}: FILE}}`."
            )
        return found[0]

    def _candidates(self, name: str, folder: str) -> Iterator[list[str]]:
        parts = name.split("/")
        for form in _FORMS:
            if folder:
                yield self._index(form, 0).get(form(folder + name), [])
            yield self._index(form, len(parts)).get(form(name), [])
            for start in range(1, len(parts)):
                yield self._index(form, 0).get(form("/".join(parts[start:])), [])

    def _indexed(self, form: Callable[[str], str], parts: int) -> dict[str, list[str]]:
        """The files by a form of the last `parts` of their paths, or of the whole for 0."""
        index: dict[str, list[str]] = {}
        for file in self.split_of:
            index.setdefault(form("/".join(file.split("/")[-parts:])), []).append(file)
        return index
