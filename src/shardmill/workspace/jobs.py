"""Run one job of a plan through DVC, in a process that does nothing else."""

import os
import shutil
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from shardmill.base import scans
from shardmill.base.errors import ShardmillError
from shardmill.tasks.layout import unit_cache
from shardmill.workspace import inputs, outputs
from shardmill.workspace.dvc.reproducing import Result, add, reproduce
from shardmill.workspace.layout import READING, entry_of
from shardmill.workspace.plan import Job
from shardmill.workspace.stage import run_stage

_OF_DVC = (
    *("dvc.parsing", "dvc.repo.datasets", "dvc.repo.plots", "dvc.rwlock", "dvc.scm", "dvc.ui"),
    *("dvc.stage.loader", "dvc.stage.serialize", "dvc_data.hashfile.status", "pyparsing"),
)
_OF_SHARDS = ("shardmill.store.hdf5", "shardmill.store.zarr")


def prepare(root: Path, job: Job) -> None:
    """Import what the job is sure to need, so that later ones find it there."""
    section, name = entry_of(job.address)
    own = [f"shardmill.{layer}.{section}" for layer in ("params", "tasks") if section]
    for module in (*_OF_DVC, *own, *(_OF_SHARDS if section in READING else ())):
        import_module(module)
    if "numba" in sys.modules:  # The first kernel to be loaded would import this.
        import_module("numba.cpython.charseq")
    if section == "tokenize":
        with suppress(ShardmillError, KeyError, TypeError):  # The job will say what is wrong.
            if inputs.entries(root)[section][name]["tokenizer"] not in ("words", "characters"):
                import_module("transformers.models.auto.tokenization_auto")


def run(root: Path, job: Job) -> Result:
    """Bring a stage up to date. What it has to say is printed."""
    if job.source:
        if not Path(job.source).exists():
            raise ShardmillError(f"The input {job.source} is missing. Fetch it with `dvc pull`.")
        add(root, job.source)
        print("recorded the changed input")
        return Result.RAN
    outputs.require_noted(root, job.outputs)  # The plan may be hours old.
    section, name = entry_of(job.address)
    if not section:
        with outputs.written_in_place(root, job.outputs):
            return reproduce(root, job.address, job.force)
    os.environ["SHELL"] = "/bin/sh"  # For a changed command. A service's may be `nologin`.
    if job.force:
        shutil.rmtree(unit_cache(root, section, name), ignore_errors=True)

    def same_entry() -> None:  # DVC reads it again after the stage has ended.
        if inputs.entries(root)[section].get(name) != entry:
            raise inputs.edited(section, name)

    # The watch begins before DVC's checksum of the input is taken, and ends after the stage.
    with scans.remembering():
        entry = inputs.entries(root)[section].get(name)
        unedited = inputs.watch(root, section, name)
        return reproduce(
            root,
            job.address,
            job.force,
            lambda: print(run_stage(root, section, name, unedited)),
            same_entry,
        )
