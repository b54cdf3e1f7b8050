"""Compare the ids of a version that is about to be published with those of the last one."""

import json
from pathlib import Path
from typing import Any

from shardmill.base.errors import ShardmillError
from shardmill.store.columns import CATEGORIES
from shardmill.store.manifest import ASSETS, MANIFEST
from shardmill.tasks.layout import FOLDERS, PARAMS
from shardmill.workspace.dvc.remote import Commit
from shardmill.workspace.inputs import entries

_VOCABULARY = f"{ASSETS}/tokenizer/tokenizer.json"


def check_ids(root: Path, tag: str) -> list[str]:
    """Raise if a class id means something else than in `tag`, and give what else there is to say.

    A model outlives the version that it was trained on, and its outputs are class ids.
    """
    sections = entries(root)
    notes = []
    for name, entry in sections["materialize"].items():
        place = f"{FOLDERS['materialize']}/{name}/{MANIFEST}"
        try:
            published = Commit(root, f"refs/tags/{tag}").read(place)
        except ShardmillError:
            notes.append(f"The ids of {name} were not compared: {tag} is not on the remote.")
            continue
        if published is None:
            continue
        old, new = json.loads(published), json.loads((root / place).read_bytes())
        where, source = f"materialize.{name}", Path(entry["input"])
        if source.parent == Path(FOLDERS["tokenize"]) and source.name in sections["tokenize"]:
            where, entry = f"tokenize.{source.name}", sections["tokenize"][source.name]
        if not isinstance(entry.get("classes"), list):  # A list is the user's own choice of ids.
            _require_same_ids(old["classes"] or [], new["classes"] or [], where, tag)
        was, now = (manifest["attributes"].get(CATEGORIES, {}) for manifest in (old, new))
        if moved := [x for x in was if was[x] != now.get(x, [])[: len(was[x])]]:
            notes.append(
                f"The ids of {', '.join(moved)} in {name} were fitted again and differ from "
                f"{tag}'s: use each version with its own `categories`."
            )
        fitted = entry.get("tokenizer") in ("words", "characters") and not entry.get("alphabet")
        if fitted and old["files"].get(_VOCABULARY) != new["files"].get(_VOCABULARY):
            notes.append(
                f"The vocabulary of {name} was fitted again, so its token ids differ from {tag}'s: "
                "use each version with its own tokenizer."
            )
    return notes


def _require_same_ids(old: list[Any], new: list[Any], where: str, tag: str) -> None:
    for number, (was, now) in enumerate(zip(old, new, strict=False)):
        if str(was) != str(now):
            known = set(map(str, old))
            kept = old + [label for label in new if str(label) not in known]
            raise ShardmillError(
                f"Nothing was published, because class ids have moved: {number} is {was!r} in "
                f"{tag}, and would be {now!r}. To keep the published ids, give {where} in "
                f"{PARAMS} this line:\n  classes: {json.dumps(kept, ensure_ascii=False)}"
            )
