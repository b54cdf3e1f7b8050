"""Note where the times of a sequence have gaps, so that windows need not read the times."""

from functools import partial
from typing import Any

from shardmill.ingest.arrow import from_arrow, is_ragged, to_arrow
from shardmill.ingest.passes import Passes
from shardmill.ingest.source import Source
from shardmill.ingest.units import Batches, Facts
from shardmill.readers.sequences.cadence import CADENCE, Cadence, gaps_in
from shardmill.readers.tables.column_types import TIME
from shardmill.store.columns import Ragged
from shardmill.store.tables.windows import TIME_GAPS


def has_steps(source: Source) -> bool:
    """Whether a reader of sequences gives the rows."""
    return TIME in source.traits and source.traits[TIME].group == "steps"


def note_gaps(passes: Passes, options: Any) -> None:
    """Give sequences that have times the column `TIME_GAPS`. `options` are the reader's."""
    if has_steps(passes.source):
        step = getattr(options, "time_step", None)
        shown = passes.source.attributes.pop(CADENCE, Cadence())
        cadence = Cadence(step, given=True) if step else shown
        passes.change(partial(_with_gaps, cadence))


def _with_gaps(cadence: Cadence, batches: Batches, facts: Facts) -> Batches:
    for split, batch in batches:
        if TIME in batch.schema.names and is_ragged(batch[TIME].type):
            times = from_arrow(batch[TIME])
            assert isinstance(times, Ragged)
            gaps = gaps_in(times, cadence)
            facts.counts["gaps in the times"] += len(gaps.values)
            batch = batch.append_column(TIME_GAPS, to_arrow(gaps))
        yield split, batch
