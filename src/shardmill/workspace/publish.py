"""Push a built workspace's data to the DVC remote, then commit and tag the version."""

import re
from pathlib import Path

from shardmill.base.errors import ShardmillError
from shardmill.tasks.layout import FIGURES, FOLDERS
from shardmill.workspace import recovery
from shardmill.workspace.create import pipeline_files
from shardmill.workspace.dvc.remote import push, require_remote
from shardmill.workspace.dvc.repository import ALWAYS, changes, opened, ordered_stages
from shardmill.workspace.git import committing, git, has_changes, holds, ignores, paths
from shardmill.workspace.ids import check_ids
from shardmill.workspace.layout import LOCK
from shardmill.workspace.secrets import refuse_secrets
from shardmill.workspace.tracking import is_code, steps_to_commit, track_inputs

TAG_PREFIX = "data-v"

_MOST_TOLD = 30_000
"""The characters of a tag's message, which has to fit in one argument of a command."""


def check_publishable(root: Path, tag: str | None = None) -> None:
    """Raise now what would otherwise end a long build."""
    refuse_secrets(root, pipeline_files())
    with opened(root) as repo:
        require_remote(repo)
    if tag and (tag.startswith("-") or not holds(root, "check-ref-format", f"refs/tags/{tag}")):
        raise ShardmillError(f"Git cannot name a tag {tag!r}. Use a name such as v1.2.")


def publish(root: Path, tag: str | None, with_inputs: bool) -> str:
    """Publish what is built, unless it is the last version, and say which version it is.

    Nothing is committed before every file is on the remote. The commit holds the pipeline's own
    files alone: the user's other changes stay as they are, staged or not.
    """
    recovery.begin(root)
    recovery.finish(root)  # This drops deleted entries, and any secret of theirs, from dvc.lock.
    _require_current(root)
    notes = check_ids(root, last) if (last := _last_version(root)) else []
    with opened(root) as repo:
        in_git = track_inputs(repo, root) if with_inputs else []
    with opened(root) as repo:
        stages = list(ordered_stages(repo))
        definitions = {stage.relpath for stage in stages}
        locks = {str(Path(file).with_name(LOCK)) for file in definitions if file.endswith(".yaml")}
        lists = [f"{folder}/.gitignore" for folder in (*FOLDERS.values(), FIGURES)]
        own = sorted({*pipeline_files(), LOCK, *definitions, *locks, *lists})
        steps = steps_to_commit(repo, root, with_inputs)
        push(repo, [stage.addressing for stage in stages])
    _require_current(root)  # The upload may have taken hours.
    refuse_secrets(root, own + [file for file in in_git + steps if is_code(root / file)])
    files = [file for file in own + in_git if (root / file).exists() and not ignores(root, file)]
    # Outside DVC's lock, which the git hooks of `dvc install` take.
    return " ".join([*notes, _record(root, files + steps, tag, last)])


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


def _require_current(root: Path) -> None:
    with opened(root) as repo:
        stale = [stage.addressing for stage in ordered_stages(repo) if changes(stage) - {ALWAYS}]
    if stale:
        raise ShardmillError(
            f"Nothing was published, because {', '.join(stale)} is not up to date. "
            "Run `shardmill build --publish` with no names."
        )


def _record(root: Path, files: list[str], tag: str | None, since: str | None) -> str:
    existing = git(root, "tag", "--list").split()
    numbered = [re.fullmatch(rf"{TAG_PREFIX}([0-9]+)", name) for name in existing]
    last = max((int(match[1]) for match in numbered if match), default=0)
    previous = tag or f"{TAG_PREFIX}{last}"
    changed = has_changes(root, files)
    if previous in existing:
        same = ["diff", "--quiet", f"refs/tags/{previous}", "HEAD", *paths(files)]
        if not changed and holds(root, *same):
            return f"Nothing new to publish: this is {previous}."
        if tag:
            raise ShardmillError(f"The tag {tag} names another version. Choose a new tag.")
    tag = tag or f"{TAG_PREFIX}{last + 1}"
    # A server's account often has no name in git.
    known = holds(root, "var", "GIT_COMMITTER_IDENT") and holds(root, "var", "GIT_AUTHOR_IDENT")
    author = [] if known else ["-c", "user.name=shardmill", "-c", "user.email=shardmill@localhost"]
    message = f"--message=Publish {tag}"
    from shardmill.workspace.history import changes_since  # numba is slow to import.

    changes_told = f"--message={changes_since(root, since)[:_MOST_TOLD]}"
    with committing(root):
        if changed:
            git(root, "add", *paths(files))
            git(root, *author, "commit", "--quiet", "--only", message, *paths(files))
        git(root, *author, "tag", "--annotate", message, changes_told, tag)
    return f"Published {tag}."
