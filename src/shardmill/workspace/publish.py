"""Push a built workspace's data to the DVC remote, then commit and tag the version."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dvc.config import NoRemoteError

from shardmill import params
from shardmill.errors import ShardmillError
from shardmill.workspace import recovery
from shardmill.workspace.create import pipeline_files
from shardmill.workspace.git import committing, git, holds
from shardmill.workspace.ids import check_ids
from shardmill.workspace.layout import FOLDERS, LOCK, PARAMS
from shardmill.workspace.repository import opened, ordered_stages
from shardmill.workspace.secrets import refuse_secrets

TAG_PREFIX = "data-v"

_SCRIPTS = {".py", ".sh", ".bash", ".r", ".jl", ".pl", ".sql", ".awk", ".js"}


@dataclass(frozen=True)
class Publication:
    """How to publish."""

    tag: str | None = None
    """By default the next of `data-v1`, `data-v2`, …"""
    track_inputs: bool = False
    """Version the local inputs too, so that the tag can be rebuilt."""


def check_publishable(root: Path, publication: Publication) -> None:
    """Raise now what would otherwise end a long build."""
    refuse_secrets(root, pipeline_files())
    with opened(root) as repo:
        try:
            remote = repo.cloud.get_remote()
        except NoRemoteError:
            raise ShardmillError(
                "There is no DVC remote to publish to. Add one: dvc remote add -d storage URL"
            ) from None
        if remote.worktree or remote.fs.version_aware:
            option = "worktree" if remote.worktree else "version_aware"
            raise ShardmillError(
                f"The DVC remote {remote.name!r} has `{option}`, and so keeps files by name and "
                "not by checksum. Publishing needs a plain remote, in any bucket: run `dvc remote "
                f"modify --unset {remote.name} {option}`, or add another with `dvc remote add -d`."
            )
    tag = publication.tag
    if tag and (tag.startswith("-") or not holds(root, "check-ref-format", f"refs/tags/{tag}")):
        raise ShardmillError(f"Git cannot name a tag {tag!r}. Use a name such as v1.2.")


def publish(root: Path, publication: Publication) -> str:
    """Publish what is built, unless it is the last version, and say which version it is.

    Nothing is committed before every file is on the remote. The commit holds the pipeline's own
    files alone: the user's other changes stay as they are, staged or not.
    """
    recovery.tidy_lock(root)  # A deleted entry may have had a secret.
    with opened(root) as repo:
        _require_current(list(ordered_stages(repo)))
    notes = check_ids(root, last) if (last := _last_version(root)) else []
    with opened(root) as repo:
        in_git = _track_inputs(repo, root) if publication.track_inputs else []
    with opened(root) as repo:
        stages = list(ordered_stages(repo))
        definitions = {stage.relpath for stage in stages}
        locks = {str(Path(file).with_name(LOCK)) for file in definitions if file.endswith(".yaml")}
        ignores = [f"{folder}/.gitignore" for folder in FOLDERS.values()]
        own = sorted({*pipeline_files(), LOCK, *definitions, *locks, *ignores})
        code = [file for file in in_git if _is_code(root / file)]
        refuse_secrets(root, own + code)
        _push(repo, [stage.addressing for stage in stages])
        present = [file for file in own + in_git if (root / file).exists()]
        files = [file for file in present if not holds(root, "check-ignore", "--", file)]
    with opened(root) as repo:
        _require_current(list(ordered_stages(repo)))  # The upload may have taken hours.
    refuse_secrets(root, own + code)
    # Outside DVC's lock, which the git hooks of `dvc install` take.
    told = _record(root, [f":(literal){file}" for file in files], publication.tag)
    return " ".join([*notes, told])


def _last_version(root: Path) -> str | None:
    """The published tag that is nearest in this branch's history."""
    if not holds(root, "rev-parse", "--verify", "HEAD"):
        return None
    listed = git(root, "tag", "--merged", "HEAD", "--format=%(refname:strip=2) %(subject)")
    matches = [
        f"--match={tag}"
        for tag, _, subject in (line.partition(" ") for line in listed.splitlines())
        if tag.startswith(TAG_PREFIX) or subject == f"Publish {tag}"
    ]
    return git(root, "describe", "--tags", "--abbrev=0", *matches).strip() if matches else None


def _require_current(stages: list[Any]) -> None:
    changes = {address: why for stage in stages for address, why in stage.status().items()}
    if stale := [address for address, why in changes.items() if why != ["always changed"]]:
        raise ShardmillError(
            f"Nothing was published, because {', '.join(stale)} is not up to date. "
            "Run `shardmill build --publish` with no names."
        )


def _track_inputs(repo: Any, root: Path) -> list[str]:
    """Put the local inputs under DVC, and list the further files that git has to record."""
    covered = [Path(out.fs_path) for out in repo.index.outs]
    inputs, settings = set(), set()
    for stage in (stage for stage in ordered_stages(repo) if stage.cmd):
        inputs |= {Path(need.fs_path) for need in stage.deps if need.protocol == "local"}
        inputs |= _scripts(root, stage)
        settings |= {Path(need.fs_path) for need in stage.params}
    sections = params.sections(root / PARAMS, params.read(root / PARAMS))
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
        if git(root, "ls-files", "--", f":(literal){place}"):
            _require_whole(root, place, covered[:-1])
            in_git.append(place)
        elif (path in settings or _is_code(path)) and not holds(root, "check-ignore", "--", place):
            in_git.append(place)
        else:
            # DVC adds a line to this file, which is ours to commit if it has no other change.
            ignore = str(Path(place).with_name(".gitignore"))
            if not _changed(root, [f":(literal){ignore}"]):
                in_git.append(ignore)
            # Without a relink the cache gets copies, and the user's files stay their own.
            with repo.scm_context(quiet=True, autostage=False):
                repo.add(str(path), relink=False)
    return in_git


def _scripts(root: Path, stage: Any) -> set[Path]:
    """The workspace's scripts that a stage's command names, whether or not `deps` does."""
    commands = stage.cmd if isinstance(stage.cmd, list) else [stage.cmd]
    words = re.findall(r"[\w./-]{1,200}", " ".join(commands))
    named = {Path(os.path.normpath(Path(stage.wdir, word))) for word in words}
    return {file for file in named if file.is_relative_to(root) and _is_script(file)}


def _is_script(file: Path) -> bool:
    return file.suffix.lower() in _SCRIPTS and file.is_file()


def _is_code(file: Path) -> bool:
    """Whether a file is one that people edit, and so keep in git rather than in DVC."""
    return _is_script(file) or (file.suffix in (".yaml", ".yml", ".toml") and file.is_file())


def _require_whole(root: Path, place: str, covered: list[Path]) -> None:
    """Raise if git tracks a part of an input and ignores the rest."""
    options = ["-z", "--others", "--ignored", "--exclude-standard"]
    for file in git(root, "ls-files", *options, "--", f":(literal){place}").split("\0"):
        parts = Path(file).parts[len(Path(place).parts) :]
        hidden = any(part.startswith((".", "__pycache__")) for part in parts)
        if file and not hidden and not any(map((root / file).is_relative_to, covered)):
            raise ShardmillError(
                f"Git tracks the input {place} but ignores {file}, so the tag could not be "
                f"rebuilt. Leave the whole input to DVC with `git rm -r --cached {place}`."
            )


def _push(repo: Any, targets: list[str]) -> None:
    """`dvc push` trusts its notes of earlier uploads, so ask the remote for every file."""
    try:
        repo.push(targets)
        # Imported data, which has another key, stays on the remote that it came from.
        wanted = {info.value for info in repo.used_objs(targets, push=True).get(None, ())}
        remote = repo.cloud.get_remote_odb()
        if lost := wanted - set(remote.list_oids_exists(wanted)):
            cache = repo.cache.local
            remote.add([cache.oid_to_path(oid) for oid in lost], cache.fs, list(lost))
            lost -= set(remote.list_oids_exists(lost))
        if lost:
            raise FileNotFoundError(f"{len(lost)} files are not there")
    except Exception as error:  # Each kind of remote has errors of its own.
        raise ShardmillError(
            f"Nothing was published, because the data did not reach the DVC remote: {error}. "
            "`dvc push -v` tells more."
        ) from error


def _changed(root: Path, files: list[str]) -> bool:
    return bool(git(root, "status", "--porcelain", "--untracked-files=all", "--", *files))


def _record(root: Path, files: list[str], tag: str | None) -> str:
    existing = git(root, "tag", "--list").split()
    numbered = [re.fullmatch(rf"{TAG_PREFIX}([0-9]+)", name) for name in existing]
    last = max((int(match[1]) for match in numbered if match), default=0)
    previous = tag or f"{TAG_PREFIX}{last}"
    changed = _changed(root, files)
    if previous in existing:
        same = ["diff", "--quiet", f"refs/tags/{previous}", "HEAD", "--", *files]
        if not changed and holds(root, *same):
            return f"Nothing new to publish: this is {previous}."
        if tag:
            raise ShardmillError(f"The tag {tag} names another version. Choose a new tag.")
    tag = tag or f"{TAG_PREFIX}{last + 1}"
    # A server's account often has no name in git.
    known = holds(root, "var", "GIT_COMMITTER_IDENT") and holds(root, "var", "GIT_AUTHOR_IDENT")
    author = [] if known else ["-c", "user.name=shardmill", "-c", "user.email=shardmill@localhost"]
    message = f"--message=Publish {tag}"
    with committing(root):
        if changed:
            git(root, "add", "--", *files)
            git(root, *author, "commit", "--quiet", "--only", message, "--", *files)
        git(root, *author, "tag", "--annotate", message, tag)
    return f"Published {tag}."
