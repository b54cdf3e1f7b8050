"""Give the pipeline of an earlier release the lines that it lacks, and keep the user's own."""

import io
from contextlib import suppress
from pathlib import Path

from ruamel.yaml import YAML, YAMLError

from shardmill.base.atomic import replace_file
from shardmill.tasks.layout import FIGURES
from shardmill.workspace.layout import READING, STEPS, TEMPLATE

_DOWNLOAD = "data/raw/${key}"
_FIGURES = FIGURES + "/${key}.json"


def upgrade(root: Path) -> None:
    _upgrade_stages(root / "dvc.yaml")
    ignore = root / ".dvcignore"
    present = ignore.read_bytes().splitlines()
    wanted = (TEMPLATE / "dot-dvcignore").read_bytes().splitlines()
    of_steps = [line for line in wanted if line.startswith(f"/{STEPS}/".encode())]
    if missing := [line for line in of_steps if line not in present]:
        replace_file(ignore, b"\n".join([*present, *missing, b""]))


def _upgrade_stages(path: Path) -> None:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 1 << 20
    yaml.indent(mapping=2, sequence=4, offset=2)
    try:
        document = yaml.load(path)
    except YAMLError:  # DVC says what is wrong with it.
        return
    changed = False
    for section in READING:
        with suppress(LookupError, TypeError, AttributeError):
            needs = document["stages"][section]["do"]["deps"]
            if STEPS not in needs:
                needs.append(STEPS)
                changed = True
    with suppress(LookupError, TypeError, AttributeError, ValueError):
        outs = document["stages"]["download"]["do"]["outs"]
        outs[outs.index(_DOWNLOAD)] = {_DOWNLOAD: {"persist": True}}
        changed = True
    with suppress(LookupError, TypeError, AttributeError):
        metrics = document["stages"]["materialize"]["do"].setdefault("metrics", [])
        if not any(_FIGURES in each for each in metrics):
            metrics.append(_FIGURES)
            changed = True
    if changed:
        yaml.dump(document, written := io.BytesIO())
        replace_file(path, written.getvalue())
