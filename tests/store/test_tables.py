"""What every kind of table must do."""

import pickle

import numpy as np
import pytest

import support
from shardmill.store.columns import Ragged
from shardmill.store.files import Files
from shardmill.store.tables.windows import forecast_windows, open_table

KINDS = {"stored": lambda table: table, "windows": lambda table: forecast_windows(table, 3, 1, 2)}


@pytest.fixture(params=KINDS)
def table(request, tmp_path, format):
    lengths = np.array([9, 2, 4, 14])
    steps = Ragged.from_lengths(np.arange(lengths.sum(), dtype=np.float32)[:, None], lengths)
    rows = {"train": {"features": steps, "label": np.arange(4)}}
    compression = "zstd" if format == "zarr" else "none"
    folder = support.write(tmp_path / "d", rows, format=format, compression=compression)
    return KINDS[request.param](open_table([(Files(folder), "train")]))


def listed(values):
    return [row.tolist() for row in values]


def test_all_ways_to_read_agree(table):
    copy, twice = pickle.loads(pickle.dumps(table)), table.over(table.parts * 2)
    assert copy.identity == table.identity != twice.identity
    assert table.block_edges[[0, -1]].tolist() == [0, table.rows]
    for name, column in table.columns.items():
        rows = listed(table.read(name))
        assert listed(copy.read(name, np.arange(table.rows)[::-1])) == rows[::-1]
        assert listed(twice.read(name)) == rows * 2
        if column.kind == "fixed":
            assert [table.item_reader(name)(row).tolist() for row in range(table.rows)] == rows
        else:
            assert table.lengths(name).tolist() == list(map(len, rows))


def test_rows_touch_where_they_share_a_step(table):
    columns = [table.read(name) for name in ("features", "target") if name in table.columns]
    steps = [set(np.concatenate(row).ravel()) for row in zip(*columns, strict=True)]
    for row, own in enumerate(steps):
        assert table.touching(np.array([row])).tolist() == [bool(own & other) for other in steps]
