"""Version what the stages read, so that a published tag can be rebuilt."""

import os
import re
from pathlib import Path
from typing import Any

from shardmill.base.errors import ShardmillError
from shardmill.workspace.dvc.repository import ordered_stages
from shardmill.workspace.git import git, has_changes, ignores, paths
from shardmill.workspace.inputs import entries, step_files, uses_steps
from shardmill.workspace.layout import READING, STEPS

_SCRIPTS = {".py", ".sh", ".bash", ".r", ".jl", ".pl", ".sql", ".awk", ".js"}


def track_inputs(repo: Any, root: Path) -> list[str]:
    """Put the local inputs under DVC, and list the further files that git has to record."""
    covered = [Path(out.fs_path) for out in repo.index.outs]
    inputs, settings = set(), set()
    for stage in (stage for stage in ordered_stages(repo) if stage.cmd):
        inputs |= {Path(need.fs_path) for need in stage.deps if need.protocol == "local"}
        inputs |= _scripts(root, stage)
        settings |= {Path(need.fs_path) for need in stage.params}
    sections = entries(root)
    inputs.discard(root / STEPS)  # That is left to `steps_to_commit`.
    for section in ("tokenize", "partition"):  # Their side files, which DVC does not know.
        inputs |= {
            root / file for raw in sections[section].values() for file in raw.get("checksums", ())
        }
    in_git = []
    for path in sorted(inputs):  # A folder comes before what lies in it.
        if any(map(path.is_relative_to, covered)):
            continue
        if not path.resolve().is_relative_to(root.resolve()):
            raise ShardmillError(
                f"The input {path} lies outside the workspace, where it cannot be versioned. "
                "Move it inside, or publish without --track-inputs."
            )
        covered.append(path)
        place = os.path.relpath(path.resolve(), root.resolve())
        if git(root, "ls-files", *paths([place])):
            _require_whole(root, place, covered[:-1])
            in_git.append(place)
        elif (path in settings or is_code(path)) and not ignores(root, place):
            in_git.append(place)
        else:
            # DVC adds a line to this file, which is ours to commit if it has no other change.
            ignore = str(Path(place).with_name(".gitignore"))
            if not has_changes(root, [ignore]):
                in_git.append(ignore)
            # Without a relink the cache gets copies, and the user's files stay their own.
            with repo.scm_context(quiet=True, autostage=False):
                repo.add(str(path), relink=False)
    return in_git


def steps_to_commit(repo: Any, root: Path, with_inputs: bool) -> list[str]:
    """The user's steps, with those that were deleted. What DVC tracks there stays with DVC."""
    sections = entries(root)
    used = any(uses_steps(raw) for section in READING for raw in sections[section].values())
    if not used and not with_inputs:  # The folder may be older than its meaning, and hold anything.
        return []
    covered = [Path(out.fs_path) for out in repo.index.outs]
    _require_whole(root, STEPS, covered)
    ours = [
        file for file in map(Path, step_files(root)) if not any(map(file.is_relative_to, covered))
    ]
    deleted = git(root, "ls-files", "-z", "--deleted", *paths([STEPS])).split("\0")
    return [os.path.relpath(file, root) for file in ours] + list(filter(None, deleted))


def _scripts(root: Path, stage: Any) -> set[Path]:
    """The workspace's scripts that a stage's command names, whether or not `deps` does."""
    commands = stage.cmd if isinstance(stage.cmd, list) else [stage.cmd]
    words = re.findall(r"[\w./-]{1,200}", " ".join(commands))
    named = {Path(os.path.normpath(Path(stage.wdir, word))) for word in words}
    return {file for file in named if file.is_relative_to(root) and _is_script(file)}


def _is_script(file: Path) -> bool:
    return file.suffix.lower() in _SCRIPTS and file.is_file()


def is_code(file: Path) -> bool:
    """Whether a file is one that people edit, and so keep in git rather than in DVC."""
    return _is_script(file) or (file.suffix in (".yaml", ".yml", ".toml") and file.is_file())


def _require_whole(root: Path, place: str, covered: list[Path]) -> None:
    """Raise if git tracks a part of an input and ignores the rest."""
    options = ["-z", "--others", "--ignored", "--exclude-standard"]
    for file in git(root, "ls-files", *options, *paths([place])).split("\0"):
        parts = Path(file).parts[len(Path(place).parts) :]
        hidden = any(part.startswith((".", "__pycache__")) for part in parts)
        if file and not hidden and not any(map((root / file).is_relative_to, covered)):
            raise ShardmillError(
                f"Git tracks the input {place} but ignores {file}, so the tag could not be "
                f"rebuilt. Leave the whole input to DVC with `git rm -r --cached {place}`."
            )
