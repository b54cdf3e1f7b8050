"""The lines of a `.ts` file as sequences: channels parted by colons, values by commas."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import list_lengths, to_arrow
from shardmill.ingest.holdout import DateOrder
from shardmill.ingest.source import LABEL, MOST_ROW_BYTES
from shardmill.readers.sequences.times import times
from shardmill.readers.sequences.ts_header import Header
from shardmill.readers.tables.cells import Cells, matches
from shardmill.readers.tables.column_types import FEATURE, TIME
from shardmill.readers.tables.gaps import Missing, filled, without_missing_ends
from shardmill.readers.tables.labels import row_labels
from shardmill.readers.tables.numbers import numbers
from shardmill.store.columns import Ragged

_PAIR = r"\s*\([^(),]*,[^(),]*\)\s*"
_UP_TO_COLON = r"([^:()]*(?:\([^()]*\)[^:()]*)*)(?::|$)"


def series(
    split: str,
    lines: Cells,
    header: Header,
    missing: Missing,
    dates: DateOrder | None,
    counts: Counter[str],
) -> dict[str, Any]:
    """The columns for the text in the column `line`. A channel that ends early has gaps."""
    parts, channels = _parts(lines, header)
    columns: dict[str, Any] = {}
    if header.label:
        is_label = np.arange(len(parts)) % (channels + 1) == channels
        labels = replace(lines, columns={LABEL: parts.take(to_arrow(np.flatnonzero(is_label)))})
        columns[LABEL] = row_labels(split, labels, LABEL, header.label == "target")
        parts = parts.take(to_arrow(np.flatnonzero(~is_label)))
    items = _pairs(parts, lines, channels) if header.stamped else pc.split_pattern(parts, ",")
    sizes = list_lengths(items).reshape(-1, channels) // (1 + header.stamped)
    lines.refuse(~sizes.any(1), "has no values. Give it some, or remove it.")
    row, channel = np.divmod(np.repeat(np.arange(sizes.size), sizes.ravel()), channels)
    cells, flat = lines.select([]).take(row), items.flatten()
    if header.stamped:
        evens = np.arange(0, 2 * len(row), 2)
        texts = {TIME: flat.take(to_arrow(evens)), "value": flat.take(to_arrow(evens + 1))}
        cells = replace(cells, columns=texts)
        step, columns[TIME] = _by_time(cells, row, channel, dates)
        lengths = columns[TIME].lengths
    else:
        cells, lengths = replace(cells, columns={"value": flat}), sizes.max(1)
        shifts = (np.cumsum(lengths) - lengths).repeat(channels) - (sizes.cumsum() - sizes.ravel())
        step = np.arange(len(row)) + shifts.repeat(sizes.ravel())
    _check_sizes(lines, sizes, lengths, header)
    steps = Ragged.from_lengths(np.full((lengths.sum(), channels), np.nan), lengths)
    steps.values[step, channel] = numbers(cells, ["value"])[:, 0]
    if not header.stamped:
        steps = without_missing_ends(steps, counts)

    def place(step: int, channel: int) -> str:
        row = int(steps.offsets.searchsorted(step, "right")) - 1
        return f"{lines.place(row)}, step {step - steps.offsets[row]} of channel {channel}"

    return {FEATURE: filled(steps, missing, counts, place)} | columns


def _parts(lines: Cells, header: Header) -> tuple[pa.Array, int]:
    """The channels and any label of all lines, and the number of channels."""
    text, mark = lines["line"], ":"
    if header.stamped:  # A time may have colons of its own.
        marked = pc.replace_substring_regex(text, _UP_TO_COLON, "\\1\n")
        text, mark = pc.replace_substring_regex(marked, r"\n$", ""), "\n"
    parts = pc.split_pattern(text, mark)
    found = list_lengths(parts) - bool(header.label)
    channels = header.channels or max(int(found[0]), 1)
    if (found != channels).any():
        row, label = np.argmax(found != channels), " before its label" if header.label else ""
        raise ShardmillError(
            f"{lines.place(row)} has {found[row]} channels{label}, where {channels} are expected. "
            "Correct the line, or the header's @dimensions, @classLabel or @timeStamps."
        )
    return parts.flatten(), channels


def _pairs(parts: pa.Array, lines: Cells, channels: int) -> pa.Array:
    """For each channel: time, value, time, value."""
    if not (sound := matches(parts, rf"\s*|{_PAIR}(?:,{_PAIR})*")).all():
        at = sound.argmin()
        raise ShardmillError(
            f"{lines.place(at // channels)}, channel {at % channels} is not a list of "
            "(time,value) pairs. Correct it, or set `@timeStamps false`."
        )
    items = pc.split_pattern(pc.replace_substring_regex(parts, r"\s*[()]\s*", ""), ",")
    sizes = list_lengths(items)
    kept = items.flatten().take(to_arrow(np.flatnonzero(np.repeat(sizes > 1, sizes))))
    return pa.LargeListArray.from_arrays(to_arrow(np.cumsum([0, *sizes // 2 * 2])), kept)


def _by_time(
    cells: Cells, row: np.ndarray, channel: np.ndarray, dates: DateOrder | None
) -> tuple[np.ndarray, Ragged]:
    """Each value's step among all steps, and the times of each series: those of any channel."""
    stamps = times(cells, TIME, dates)
    order = np.lexsort([channel, stamps, row])
    row, stamps, channel = row[order], stamps[order], channel[order]
    new = np.concatenate([[True], (row[1:] != row[:-1]) | (stamps[1:] != stamps[:-1])])
    if (twice := ~new[1:] & (channel[1:] == channel[:-1])).any():
        at = twice.argmax()
        raise ShardmillError(
            f"{cells.place(order[at])}, channel {channel[at]} has two values for the time "
            f"{cells[TIME][order[at]]}. Remove one."
        )
    step = np.empty(len(order), np.int64)
    step[order] = np.cumsum(new) - 1
    return step, Ragged.from_lengths(stamps[new], np.bincount(row[new]))


def _check_sizes(lines: Cells, sizes: np.ndarray, lengths: np.ndarray, header: Header) -> None:
    if header.length and not header.stamped and (sizes != header.length).any():
        row, channel = np.argwhere(sizes != header.length)[0]
        raise ShardmillError(
            f"{lines.place(row)} has {sizes[row, channel]} values in channel {channel}, where "
            f"the header promises {header.length}. Correct it, or set `@equalLength false`."
        )
    if 8 * int(lengths.sum()) * sizes.shape[1] > MOST_ROW_BYTES:
        raise ShardmillError(
            f"{lines.place(int(lengths.argmax()))} and the lines near it take over "
            f"{MOST_ROW_BYTES >> 20} MiB once all channels have all steps. Cut the series up."
        )
