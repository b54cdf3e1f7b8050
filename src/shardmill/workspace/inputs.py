"""What a stage reads, and whether DVC can tell when it changes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from shardmill import params
from shardmill.base import scans
from shardmill.base.errors import ShardmillError, suggest, unknown
from shardmill.params.parsing import Place
from shardmill.tasks.layout import FOLDERS, PARAMS
from shardmill.workspace.layout import READING, STEPS


def entries(root: Path) -> dict[str, dict[str, Any]]:
    """The entries of `params.yaml` by section and name, as they are written."""
    return params.sections(root / PARAMS, params.read(root / PARAMS))


def load_entry(root: Path, section: str, name: str) -> Any:
    """One checked entry of `params.yaml`."""
    document = params.read(root / PARAMS)
    sections = params.sections(root / PARAMS, document)
    if section not in sections:
        raise unknown("section", section, sections)
    if name not in sections[section]:
        raise unknown(f"{section} entry", name, sections[section])
    place = Place(root / PARAMS, document, (section, name))
    return params.parse_entry(section, sections[section][name], place)


def input_of(section: str, raw: Any) -> str | None:
    """The path that an entry depends on, as `dvc.yaml` derives it."""
    if section == "download" or not isinstance(raw, dict):
        return None
    if section == "partition":
        return f"{FOLDERS['materialize']}/{raw.get('dataset')}"
    return str(raw.get("input"))


def unfit(root: Path, path: str) -> str | None:
    """Why a path can never be an input."""
    if "://" in path:
        return "An `input` is a local path. For an address, add a download entry."
    if (root / FOLDERS["materialize"]).resolve().is_relative_to((root / path).resolve()):
        return "This input would hold its own output. Move the files into a folder of their own."
    if not (root / path).exists() and (path.startswith("~") or "*" in path):
        return "An `input` is one file or folder. Write its path out, with no `~` or `*`."
    return None


def problem(root: Path, section: str, raw: Any) -> str | None:
    """Why an entry's input cannot be read now, or DVC could not see all of it or of its steps."""
    if (path := input_of(section, raw)) is None:
        return None
    target = root / path
    if reason := unfit(root, path):
        return reason
    if not target.exists():
        beside = [other.name for other in target.parent.glob("[!.]*")]
        hint = f" {suggest(target.name, beside)}" if beside else ""
        return f"The input {path} does not exist in {root}.{hint}"
    folders = scans.scan(target) | (scans.scan(root / STEPS) if uses_steps(raw) else {})
    for parent, listing in folders.items():
        if link := next(filter(scans.is_visible, listing.linked), None):
            return (
                f"{parent}/{link} is a link to a folder, and DVC would miss changes below it. Move "
                "the real folder here, or link its files one by one (cp -rs). An `input` can also "
                "name the real folder."
            )
    return None


def uses_steps(raw: Any) -> bool:
    """Whether an entry names a step or a reader of the user's own."""
    return isinstance(raw, dict) and (bool(raw.get("steps")) or "." in str(raw.get("reader")))


def step_files(root: Path, walk: Callable[[Path], scans.Scan] = scans.scan) -> dict[str, Any]:
    """The stamps of the user's steps and of all else in their folder, by full path."""
    return {
        f"{parent}/{name}": stamp
        for parent, files in scans.visible_files(walk(root / STEPS)).items()
        for name, stamp in files.items()
        if "__pycache__" not in Path(parent).relative_to(root).parts
    }


def watch(root: Path, section: str, name: str) -> Callable[[], None]:
    """A check that raises once the entry, a file of its input, or a step has been edited.

    DVC would record the edit as what the stage had read.
    """

    def snapshot(walk: Callable[[Path], scans.Scan]) -> object:
        raw = entries(root).get(section, {}).get(name)
        if (path := input_of(section, raw)) is None:
            return raw
        files = scans.visible_files(walk(root / path)) or scans.stamp(root / path)
        return raw, files, section in READING and step_files(root, walk)

    def check() -> None:
        if snapshot(scans.scan_again) != before:
            raise edited(section, name)

    before = snapshot(scans.scan)
    return check


def edited(section: str, name: str) -> ShardmillError:
    return ShardmillError(
        f"The entry {section}.{name}, its input or {STEPS}/ was edited while the stage ran, so "
        "the result was discarded. Build again."
    )
