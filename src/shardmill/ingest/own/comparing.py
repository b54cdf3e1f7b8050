"""An image is the same input whether its unit holds it as pixels or as a file."""

from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa

from shardmill.ingest.arrow import from_arrow, record_batch
from shardmill.ingest.holdout import model_inputs, with_input_key
from shardmill.ingest.own.images import pixels_of
from shardmill.ingest.source import INPUT_KEY, TraitsOf
from shardmill.ingest.units import Batches, Facts
from shardmill.store.columns import Ragged

_ROWS_AT_ONCE = 16


def as_pixels(
    batch: pa.RecordBatch, names: Sequence[str], traits_of: TraitsOf
) -> Iterator[pa.RecordBatch]:
    """Parts of some columns, in which each image file is the run of its pixels."""
    traits = traits_of(batch.schema)
    files = [name for name in names if traits[name].role == "image" and traits[name].encoded]
    step = _ROWS_AT_ONCE if files else max(1, len(batch))
    for start in range(0, max(1, len(batch)), step):
        columns = {name: batch[name][start : start + step] for name in names}
        for name in files if len(batch) else ():
            rows = (row.tobytes() for row in from_arrow(columns[name]))
            columns[name] = Ragged.from_rows(pixels_of(row, Counter()).ravel() for row in rows)
        yield record_batch(columns)


def key_by_pixels(traits_of: TraitsOf, batches: Batches, facts: Facts) -> Batches:
    """`key_by_model_inputs` for rows from users' code."""
    for split, batch in batches:
        names = sorted(model_inputs(batch.schema, traits_of(batch.schema)))
        if names and INPUT_KEY not in batch.schema.names:
            parts = as_pixels(batch, names, traits_of)
            keys = [with_input_key(part, names)[INPUT_KEY] for part in parts]
            batch = batch.append_column(INPUT_KEY, pa.concat_arrays(keys))
        yield split, batch
