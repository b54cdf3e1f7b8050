"""Make a workspace, or add to one what it lacks."""

from pathlib import Path

from shardmill.base.atomic import replace_file
from shardmill.base.errors import ShardmillError
from shardmill.tasks.layout import PARAMS
from shardmill.workspace.git import git, holds, ignores
from shardmill.workspace.layout import REVISIONS, STEPS, TEMPLATE
from shardmill.workspace.upgrading import upgrade

_SAMPLES = "samples"


def template_files() -> dict[str, Path]:
    """The template's files by their place in a workspace."""
    # Under their real names, git, DVC and setuptools would act on dvc.yaml and the hidden files.
    # In a checkout, those that the repository's own workspace has too are links to its files.
    files = [*TEMPLATE.rglob("*"), *(TEMPLATE / _SAMPLES).rglob("*")]
    return {
        file.relative_to(TEMPLATE).as_posix().replace("dot-", ".").removesuffix(".in"): file
        for file in sorted(files)
        if file.is_file()
    }


def pipeline_files() -> list[str]:
    """The files that define a workspace's pipeline."""
    places = [place for place in template_files() if not place.startswith(f"{_SAMPLES}/")]
    return [*places, ".dvc/config"]


def complete(root: Path) -> None:
    """Set up git, DVC and the pipeline in `root`, with the examples if it has no `params.yaml`.

    No file is overwritten but `shardmill.yaml`, which follows the installed release. The
    `dvc.yaml` and `.dvcignore` of an earlier release gain the lines that they lack.
    """
    root.mkdir(parents=True, exist_ok=True)
    if (root / STEPS).is_file():
        raise ShardmillError(f"{root / STEPS} has to be a folder, for steps. Rename the file.")
    files = template_files()
    wanted = pipeline_files() if (root / PARAMS).exists() else list(files)
    # params.yaml comes last: after a crash, its absence asks for the examples again.
    for place in sorted(files.keys() & wanted, key=lambda place: place == PARAMS):
        target, content = root / place, files[place].read_bytes()
        if not target.exists() or (place == REVISIONS and target.read_bytes() != content):
            replace_file(target, content)
    upgrade(root)
    if not _in_git(root):
        git(root, "init", "--quiet")
    if not (root / ".dvc/config").exists():
        replace_file(root / ".dvc/config", _dvc_config().encode())


def _in_git(root: Path) -> bool:
    """Whether a repository here or further up can hold the workspace."""
    if (root / ".git").is_file() or (root / ".git/objects").is_dir():
        return True
    return holds(root, "rev-parse", "--git-dir") and not ignores(root, "dvc.yaml")


def _dvc_config() -> str:
    """The workspace's settings, less those that the user has chosen for all repositories."""
    from shardmill.workspace.dvc.repository import users_settings

    chosen = users_settings()
    # DVC links outputs into its cache, and so stores them once, only if `hardlink` comes first.
    settings = {
        "core": {"analytics": "false", "check_update": "false"},
        "cache": {"type": '"hardlink,copy"'},
    }
    lines = []
    for section, options in settings.items():
        lines.append(f"[{section}]\n")
        taken = chosen.get(section, {})
        lines += [f"    {key} = {value}\n" for key, value in options.items() if key not in taken]
    return "".join(lines)
