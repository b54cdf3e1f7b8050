"""Items that wait on disk for a later pass."""

import pickle

import numpy as np
import pyarrow as pa

from shardmill.ingest import backlog


def test_items_come_back_in_order_to_each_reader(tmp_path):
    items = [("train", pa.record_batch({"words": [["a"] * n, None]})) for n in range(5)]
    waiting = backlog.Backlog(tmp_path, items[:3])
    early = iter(waiting)
    assert next(early) == items[0]
    waiting.append(items[3])
    waiting.append(items[4])
    assert (list(waiting), next(early), list(waiting)) == (items, items[1], items)


def test_a_slice_comes_back_without_the_rest_of_its_batch():
    part = pa.record_batch({"n": np.arange(100_000)})[500:510]
    (back,) = backlog.Backlog(items=[part])
    assert back == part
    assert len(pickle.dumps(back)) < 2000
