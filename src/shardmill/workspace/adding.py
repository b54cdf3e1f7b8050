"""Insert entries into `params.yaml` as text, so that the rest of the file stays as typed."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from shardmill import params
from shardmill.base.atomic import replace_file
from shardmill.base.errors import ShardmillError


def add_entries(path: Path, name: str, entries: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Add `name` to each section that lacks it, and list those. No entry is ever replaced."""
    present = params.sections(path, params.read(path))
    for section, entry in entries.items():
        source = "catalog" if section == "download" else "input"
        for other, options in present[section].items():
            same = other == name and isinstance(options, dict)
            if other.casefold() == name and not (same and options.get(source) == entry[source]):
                raise ShardmillError(
                    f"{path} has an entry {section}.{other} with another `{source}`. "
                    "Rename or remove it, then run this again."
                )
    missing = [section for section in entries if name not in present[section]]
    text = path.read_bytes().decode()
    for section in missing:
        text = _inserted(text, section, name, entries[section], path)
    if missing:
        try:
            replace_file(path.resolve(), text.encode())
        except OSError as error:
            raise ShardmillError(f"Cannot write {path}: {error.strerror}.") from error
    return missing


def _inserted(text: str, section: str, name: str, entry: Mapping[str, Any], path: Path) -> str:
    document = YAML().load(io.StringIO(text, newline=None))
    entries, line = document[section], f"{name}: {_flow(entry)}"
    lines = io.StringIO(text, newline="").readlines()
    ending = lines[0][len(lines[0].rstrip("\r\n")) :] or "\n"
    if not text.endswith(("\r", "\n")):
        lines[-1] += ending
    first, margin = document.lc.key(section)
    if entries and not entries.fa.flow_style():
        starts = (document.lc.key(key)[0] for key in document.lc.data)
        end = min((start for start in starts if start > first), default=len(lines))
        while lines[end - 1].strip()[:1] in ("", "#") or lines[end - 1].strip() == "...":
            end -= 1
        indent = entries.lc.col
        lines.insert(end, f"{' ' * indent}{line}{ending}")
    elif not entries and " {}" in (opening := lines[entries.lc.line]):
        lines[entries.lc.line] = (
            f"{opening.replace(' {}', '', 1)}{' ' * (margin + 2)}{line}{ending}"
        )
    else:
        lines[entries.lc.line] = lines[entries.lc.line].replace("{", f"{{{line}, ", 1)

    safe = YAML(typ="safe", pure=True)
    expected = safe.load(text)
    expected[section] = {**expected[section], name: entry}
    try:
        if safe.load(changed := "".join(lines)) == expected:
            return changed
    except YAMLError:
        pass
    raise ShardmillError(
        f"{path} is laid out in a way that cannot be extended safely. "
        f"Add this line under `{section}` yourself, then run this again:\n  {line}"
    )


def _flow(entry: Mapping[str, Any]) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.default_flow_style, yaml.width = True, 1 << 20
    yaml.dump(dict(entry), text)
    return text.getvalue().strip()
