"""Changes that add columns, worked in slices that stay in the CPU's cache."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial
from itertools import groupby, pairwise
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from more_itertools import constrained_batches

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import record_batch, row_bytes
from shardmill.ingest.executor import thread_map
from shardmill.ingest.passes import Passes
from shardmill.ingest.units import Batches, Facts
from shardmill.store.columns import Traits

TASK_BYTES = 1 << 20
"""The text in one task: enough for words to repeat, and little enough to stay in the cache."""


class BatchStep(Protocol):
    """Adds columns to a batch, and notes its losses in `counts`. Pickled for a cluster."""

    @property
    def traits(self) -> dict[str, Traits]: ...

    def __call__(self, batch: pa.RecordBatch, counts: Counter[str]) -> pa.RecordBatch: ...


def apply(
    passes: Passes, step: BatchStep, reads: Collection[str], size: int, drop: Collection[str] = ()
) -> None:
    """Have all rows go through `step`, `size` bytes of `reads` at a time, and then lose `drop`."""
    passes.source.traits |= step.traits
    passes.change(partial(_applied, step, list(reads), size, list(drop)))


def _applied(
    step: BatchStep, reads: list[str], size: int, drop: list[str], batches: Batches, facts: Facts
) -> Batches:
    slices = sliced(gathered(batches), reads, size)
    for split, batch, counts in thread_map(partial(_run, step, drop), slices):
        facts.counts.update(counts)
        yield split, batch


def _run(
    step: BatchStep, drop: list[str], item: tuple[str, pa.RecordBatch]
) -> tuple[str, pa.RecordBatch, Counter[str]]:
    (split, batch), counts = item, Counter[str]()
    require_free([each.mask for each in step.traits.values() if each.mask], batch.schema.names)
    return split, step(batch, counts).drop_columns(drop), counts


def extended(
    batch: pa.RecordBatch, columns: Mapping[str, Any], replaced: Collection[str] = ()
) -> pa.RecordBatch:
    """`batch` with more columns, in the place of those named in `replaced`."""
    kept = {name: batch[name] for name in batch.schema.names if name not in replaced}
    require_free(columns, kept)
    return record_batch({**kept, **columns})


def require_free(names: Collection[str], taken: Collection[str]) -> None:
    if clashes := [name for name in names if name in taken]:
        raise ShardmillError(
            f"The input has a column {clashes[0]!r}, and tokenizing makes one. Rename it, or leave "
            "it out with `keep`."
        )


def gathered(batches: Batches) -> Batches:
    """Runs of small batches, as many small files give, each as one. None is empty."""
    filled = ((split, batch) for split, batch in batches if len(batch))
    for (split, _), group in groupby(filled, lambda item: (item[0], item[1].schema)):
        alike = (batch for _, batch in group)
        for run in constrained_batches(alike, TASK_BYTES, get_len=_memory, strict=False):
            yield split, pa.concat_batches(run) if len(run) > 1 else run[0]


def _memory(batch: pa.RecordBatch) -> int:
    return int(max(batch.get_total_buffer_size(), 1024))  # It costs some, however few its rows.


def sliced(batches: Batches, columns: Collection[str], size: int) -> Batches:
    """Batches with about `size` bytes in `columns`, or one row. None is empty."""
    for split, batch in batches:
        if len(batch):
            sizes = sum(row_bytes(batch[name]) for name in columns)
            parts = (np.cumsum(sizes) - sizes) // size
            edges = [0, *(np.flatnonzero(np.diff(parts)) + 1).tolist(), len(batch)]
            yield from ((split, batch[start:stop]) for start, stop in pairwise(edges))
