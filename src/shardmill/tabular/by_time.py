"""Hold out the latest rows of a table, or the last steps of each sequence."""

from collections import Counter
from dataclasses import replace
from functools import partial
from math import nan
from typing import Any, cast

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.base.errors import ShardmillError, unknown
from shardmill.ingest.arrow import from_arrow, is_ragged, list_lengths, record_batch, to_arrow
from shardmill.ingest.classes import place_of
from shardmill.ingest.holdout import SPLITS, Holdout
from shardmill.ingest.passes import Passes
from shardmill.ingest.source import LABEL
from shardmill.ingest.units import Batches, Facts, numbered
from shardmill.readers.sequences.times import times
from shardmill.readers.tables import numeric_table
from shardmill.readers.tables.cells import Cells, concatenated, distinct, folded, typed_cells
from shardmill.readers.tables.column_types import FEATURE, TIME
from shardmill.readers.tables.gaps import Missing, filled
from shardmill.store.columns import SOURCE_FILE, SOURCE_LINE, Ragged
from shardmill.store.tables.history import FIRST_STEP
from shardmill.store.tables.windows import TIME_GAPS
from shardmill.tabular.time_gaps import has_steps

_TRAIN = SPLITS.index("train")


def reading_options(holdout: Holdout | None, options: Any) -> Any:
    """A reader's options, as a split by time needs them."""
    if not (holdout and holdout.by_time):
        return options
    if _fill(options):  # NaN stays until the cut, or later values would be filled into train.
        options = replace(options, missing=nan)
    if isinstance(options, numeric_table.Options) and isinstance(holdout.time, str):
        options = replace(options, keep=[*(options.keep or ()), holdout.time])
    return options


def hold_out_latest(passes: Passes, holdout: Holdout, options: Any) -> None:
    """Have the rows divided by time. `options` are the reader's, as the user gave them."""
    own_times = {TIME, folded(str(getattr(options, "time", None) or TIME))}
    column = holdout.time if isinstance(holdout.time, str) else None
    if has_steps(passes.source) and (column is None or folded(column) in own_times):
        passes.change(partial(_cut, holdout, _fill(options)))
        return
    if column is None:
        raise ShardmillError(
            "These rows are not sequences, so name the column of their times: "
            "`split: {time: COLUMN, …}`."
        )
    if fill := _fill(options):
        passes.change(partial(_filled_whole, fill))
    units = list(passes.survey(partial(_stamps, holdout, column), "Ordering by time"))
    places = _row_places(holdout, column, [part for unit in units for part in unit])
    ends = np.cumsum([sum(len(cells) for cells, _ in unit) for unit in units])
    passes.change(partial(_divided, holdout), [x.tobytes() for x in np.split(places, ends[:-1])])


def _fill(options: Any) -> Missing | None:
    """How missing values are filled, if that is from other steps."""
    missing: Missing | None = getattr(options, "missing", None)
    return missing if missing in ("forward", "interpolate") else None


def _places(holdout: Holdout, times: Ragged) -> np.ndarray:
    """The place in `SPLITS` of each step of series whose times rise. Equal times stay together."""
    places, sizes = np.full(len(times.values), _TRAIN, np.int8), times.lengths
    if starts := holdout.starts():
        for split in sorted(starts, key=SPLITS.index, reverse=True):
            places[times.values >= starts[split]] = SPLITS.index(split)
        return places
    for share in (holdout.test, holdout.test + holdout.validation):
        held = np.minimum(np.floor(sizes * share + 0.5 + 1e-9).astype(np.int64), sizes - 1)
        firsts = times.values[(times.offsets[1:] - held)[held > 0]]
        rows = (held > 0).repeat(sizes)
        places[rows] -= times.values[rows] >= firsts.repeat(sizes[held > 0])
    return places


def _stamps(holdout: Holdout, column: str, batches: Batches) -> list[tuple[Cells, np.ndarray]]:
    """The times of train's rows with their places, and a number for each row's series."""
    found = []
    for split, batch in batches:
        if split != "train" or not len(batch):
            continue
        names = [name for name in batch.schema.names if folded(name) == folded(column)]
        if not names:
            raise unknown("column (in `split.time`; see `keep`)", column, batch.schema.names)
        table = pa.table([batch[names[0]]], [column])
        cells = typed_cells(table, "The train split", np.arange(1, len(batch) + 1))
        if SOURCE_FILE in batch.schema.names:
            files, owners = distinct(batch[SOURCE_FILE])
            cells = replace(cells, files=files.to_pylist(), owners=owners.astype(np.int32))
        if SOURCE_LINE in batch.schema.names:
            cells = replace(cells, lines=np.asarray(from_arrow(batch[SOURCE_LINE])))
        series = holdout.hashes(batch) if holdout.by else np.zeros(len(batch), np.uint8)
        found.append((cells, series))
    return found


def _row_places(holdout: Holdout, column: str, parts: list[tuple[Cells, np.ndarray]]) -> np.ndarray:
    if not parts:
        return np.zeros(0, np.int8)
    cells, series = concatenated([x for x, _ in parts]), np.concatenate([x for _, x in parts])
    cells.single(column, "times")
    try:
        stamps = times(cells, column, holdout.dates)
    except ShardmillError as error:
        raise ShardmillError(str(error).replace("`dates:", "`split.dates:")) from None
    order = np.lexsort([stamps, series])
    borders = np.flatnonzero(series[order][1:] != series[order][:-1]) + 1
    places = np.empty(len(order), np.int8)
    places[order] = _places(holdout, Ragged(stamps[order], np.r_[0, borders, len(order)]))
    return places


def _divided(holdout: Holdout, batches: Batches, facts: Facts, chosen: bytes) -> Batches:
    places = np.frombuffer(chosen, np.int8)
    for split, batch in batches:
        own, places = np.split(places, [len(batch) if split == "train" else 0])
        yield from holdout.divide(split, batch, own)


def _cut(holdout: Holdout, fill: Missing | None, batches: Batches, facts: Facts) -> Batches:
    for split, batch, before in numbered(batches, facts):
        holdout.refuse_present(split)
        if not len(batch):
            continue
        batch = batch.append_column(FIRST_STEP, to_arrow(_series_keys(batch, split, before)))
        if split != "train":
            yield split, _with_filled(batch, fill, split, before)
            continue
        steps = _step_times(holdout, batch, before)
        places = _places(holdout, steps)
        owners = np.arange(len(batch)).repeat(steps.lengths)
        starts = np.zeros(len(batch), np.int64)
        for name in ("train", *reversed(holdout.held_out)):
            stops = starts + np.bincount(owners[places == SPLITS.index(name)], minlength=len(batch))
            rows = np.flatnonzero(stops > starts)
            own, first, last = batch.take(to_arrow(rows)), starts[rows], stops[rows]
            if fill:
                own = _with_filled(_stretch(own, 0 * first, last), fill, split, before)
            yield name, _stretch(own, first, last)
            starts = stops


def _series_keys(batch: pa.RecordBatch, split: str, before: int) -> np.ndarray:
    """A number for each sequence that lies far from that of any other."""
    files = (
        batch[SOURCE_FILE].to_pylist() if SOURCE_FILE in batch.schema.names else [""] * len(batch)
    )
    lines = batch[SOURCE_LINE].to_pylist() if SOURCE_LINE in batch.schema.names else files
    names = (f"{split}/{place}" for place in enumerate(zip(files, lines, strict=True), before))
    return np.array([xxhash.xxh3_64_intdigest(name.encode()) >> 2 for name in names], np.int64)


def _step_times(holdout: Holdout, batch: pa.RecordBatch, before: int) -> Ragged:
    """The times of sequences that can be cut. Without any, those are the steps' numbers."""
    names, lengths = batch.schema.names, list_lengths(batch[FEATURE])
    if LABEL in names and not _has_length(batch[LABEL], lengths):
        raise ShardmillError(
            "`split` by time cuts each sequence, which would put its label in two splits. Give "
            "each step a label, with `label_per: step`, or hold out whole sequences: leave out "
            "`time`, or give it a column in `keep`, such as the day on which each began."
        )
    if TIME not in names:
        if holdout.starts():
            raise ShardmillError("These sequences have no times. Set `time`, or split by shares.")
        return Ragged.from_lengths(np.arange(lengths.sum()), lengths)
    steps = cast(Ragged, from_arrow(batch[TIME]))
    back = np.setdiff1d(np.flatnonzero(steps.values[1:] < steps.values[:-1]) + 1, steps.offsets)
    if len(back):
        row = int(steps.offsets.searchsorted(back[0], "right")) - 1
        raise ShardmillError(
            f"The sequence at {place_of(batch, row, 'train', before)} goes back in time at step "
            f"{back[0] - steps.offsets[row] + 1}, so `split` cannot cut it. Sort it, or use "
            "`reader: long-table`, which does."
        )
    return steps


def _has_length(array: pa.Array, lengths: np.ndarray) -> bool:
    return is_ragged(array.type) and bool((list_lengths(array) == lengths).all())


def _stretch(batch: pa.RecordBatch, starts: np.ndarray, stops: np.ndarray) -> pa.RecordBatch:
    """Each sequence from one of its steps to before another."""
    lengths, sizes = list_lengths(batch[FEATURE]), stops - starts
    offsets = np.concatenate([[0], sizes.cumsum()])
    shifts = lengths.cumsum() - lengths + starts - offsets[:-1]
    picks = to_arrow(np.arange(offsets[-1]) + shifts.repeat(sizes))
    columns: dict[str, Any] = dict(zip(batch.schema.names, batch.columns, strict=True))
    for name, array in columns.items():
        if name == FIRST_STEP:
            columns[name] = np.asarray(from_arrow(array)) + starts
        elif name == TIME_GAPS:
            gaps = cast(Ragged, from_arrow(array))
            owners = np.arange(len(batch)).repeat(gaps.lengths)
            moved = gaps.values - np.outer(starts[owners], [1, 0])
            inside = (moved[:, 0] >= 0) & (moved[:, 0] < sizes[owners])
            counts = np.bincount(owners[inside], minlength=len(batch))
            columns[name] = Ragged.from_lengths(moved[inside], counts)
        elif _has_length(array, lengths):
            items = array.flatten().take(picks)
            columns[name] = pa.LargeListArray.from_arrays(to_arrow(offsets), items)
    return record_batch(columns)


def _filled_whole(fill: Missing, batches: Batches, facts: Facts) -> Batches:
    for split, batch, before in numbered(batches, facts):
        yield split, _with_filled(batch, fill, split, before)


def _with_filled(
    batch: pa.RecordBatch, fill: Missing | None, split: str, before: int
) -> pa.RecordBatch:
    if not fill:
        return batch
    steps = cast(Ragged, from_arrow(batch[FEATURE]))

    def place(step: int, channel: int) -> str:
        row = int(steps.offsets.searchsorted(step, "right")) - 1
        start = place_of(batch, row, split, before)
        return f"Before its cut by time, channel {channel} of the sequence at {start}"

    whole = to_arrow(filled(steps, fill, Counter(), place))  # The reader has counted them.
    return batch.set_column(batch.schema.get_field_index(FEATURE), FEATURE, whole)
