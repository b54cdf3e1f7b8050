"""The Python files in a workspace's `steps/` folder: their fingerprint, and running them."""

import os
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from shardmill.base.errors import ShardmillError, suggest
from shardmill.ingest.keys import digest
from shardmill.ingest.splits import visible_files
from shardmill.store.checksums import describe_file

FOLDER = "steps"
FUNCTION_NAME = re.compile(r"([^\W\d]\w*\.)+[^\W\d]\w*")
"""`clean.keep_long` is the function `keep_long` in `steps/clean.py`."""

ALONE = threading.RLock()
"""Held to run users' code: `sys.modules` and the random generators belong to the whole process."""
os.register_at_fork(after_in_child=ALONE._at_fork_reinit)  # type: ignore[attr-defined]
_loaded: dict["Code", dict[str, ModuleType]] = {}
"""The modules of the last code that ran, so that a model is not loaded for each unit."""


@dataclass(frozen=True)
class Code:
    """The files that some functions can use, as they were when the build began."""

    folder: Path
    files: tuple[str, ...]
    marks: str
    checksum: str
    uses_torch: bool

    @property
    def fingerprint(self) -> object:
        return self.checksum

    @classmethod
    def of(cls, root: Path, functions: Sequence[str]) -> "Code":
        """All data files, and each module whose name occurs in one that is used. Runs nothing."""
        folder = root.absolute() / FOLDER
        found = visible_files(folder) if folder.is_dir() else []
        names = [f.relative_to(folder).as_posix() for f in found if "__pycache__" not in f.parts]
        for function in functions:
            path = function.rpartition(".")[0].replace(".", "/")
            if f"{path}.py" not in names and f"{path}/__init__.py" not in names:
                raise ShardmillError(f"There is no {folder / path}.py for {function}. Write it.")
        marks = {name: _mark(folder / name) for name in names}
        words = {"__init__", *(function.partition(".")[0] for function in functions)}
        used, waiting = [], list(names)
        while ready := [name for name in waiting if _is_used(name, words)]:
            for name in ready:
                used.append(name)
                waiting.remove(name)
                if name.endswith(".py"):
                    words |= set(re.findall(r"\w+", (folder / name).read_text("utf-8", "replace")))
        used.sort()
        checksum = digest([(name, describe_file(folder / name).checksum) for name in used])
        stamp = digest([marks[name] for name in used])
        return cls(folder, tuple(used), stamp, checksum, "torch" in words)

    @contextmanager
    def importable(self) -> Iterator[None]:
        """Within the block, imports find these files, and never those of another build."""
        with ALONE:
            if self not in _loaded:
                forget()
            finder, ours = _Finder(self.folder), _loaded.setdefault(self, {})
            others = sys.modules if FOLDER in sys.modules else ()  # The program's own `steps`.
            names = [name for name in others if name.partition(".")[0] == FOLDER]
            hidden = {n: sys.modules.pop(n) for n in {*names, *ours} if n in sys.modules}
            sys.modules.update(ours)
            sys.meta_path.insert(0, finder)
            try:
                if self.uses_torch:  # Its generator is seeded only if it is there.
                    import_module("torch")
                yield
            finally:
                sys.meta_path.remove(finder)
                ours |= {n: sys.modules.pop(n) for n in {*ours, *finder.found} if n in sys.modules}
                sys.modules.update(hidden)
        if digest([_mark(self.folder / name) for name in self.files]) != self.marks:
            forget()
            raise ShardmillError(f"{self.folder} changed during the build. Build again.")

    def function(self, name: str) -> Callable[..., Any]:
        """Call it, and what it gives, within `importable`."""
        path, _, attribute = name.rpartition(".")
        try:
            module = import_module(f"{FOLDER}.{path}")
        except (Exception, SystemExit) as error:
            raise ShardmillError(f"Cannot load {name}. {fault(error, self.folder)}") from error
        if not callable(function := getattr(module, attribute, None)):
            known = [key for key, value in vars(module).items() if callable(value)]
            raise ShardmillError(
                f"{module.__file__} has no function {attribute!r}. {suggest(attribute, known)}"
            )
        return function


def forget() -> None:
    """Have the next use of any code run its modules afresh."""
    _loaded.clear()


def fault(error: BaseException, home: Path | None) -> str:
    """An error with its last line in the user's folder `home`, or else in the first file called."""
    calls = traceback.extract_tb(error.__traceback__)[1:]
    places = [(call.filename, call.lineno) for call in calls]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    own = [p for p in places if (Path(p[0]).is_relative_to(home) if home else p[0] == places[0][0])]
    where = f"{own[-1][0]}, line {own[-1][1]}: " if own else ""
    return f"{where}{type(error).__name__}: {str(error)[:500].rstrip('.')}."


def _is_used(name: str, words: set[str]) -> bool:
    by_computed_name = not words.isdisjoint(["importlib", "__import__", "exec", "runpy"])
    top = name.partition("/")[0].removesuffix(".py")
    return not name.endswith(".py") or top in words or by_computed_name


def _mark(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


class _FromSource(SourceFileLoader):
    """Bytecode passes for current after an edit of the same length within a second."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


class _Finder:
    """Finds `steps.helper`, and plain `helper` too unless a library has that name."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.found = folder, set[str]()

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        top, *rest = name.split(".")
        if rest and not any(Path(place).is_relative_to(self.folder) for place in path or ()):
            return None
        place = self.folder.joinpath(*(rest if top == FOLDER else [top, *rest]))
        module = [] if name == FOLDER else [place.with_suffix(".py")]
        file = next(filter(Path.is_file, [place / "__init__.py", *module]), None)
        if not (file or place.is_dir()) or (not rest and top != FOLDER and self._is_library(top)):
            return None
        self.found.add(name)
        if file:
            return spec_from_file_location(name, file, loader=_FromSource(name, str(file)))
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(place)]
        return spec

    def _is_library(self, name: str) -> bool:
        origin = getattr(PathFinder.find_spec(name), "origin", None)
        elsewhere = origin and not Path(origin).is_relative_to(self.folder)
        return name in sys.stdlib_module_names or bool(elsewhere)
