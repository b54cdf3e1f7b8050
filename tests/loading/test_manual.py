import numpy as np
import pytest

import support


@pytest.mark.filterwarnings("ignore:No GPU")
def test_the_loading_page_runs(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    rows = {
        "image": random.integers(0, 256, (300, 3, 32, 32), np.uint8),
        "label": np.arange(300) % 5,
    }
    support.write(tmp_path / "data/shards/cifar10", {"train": rows, "test": rows})
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in support.doc_blocks("docs/loading.md", "python"):
        exec(block, names)
    sizes = [len(names[name]) for name in ("first", "cats", "small", "held", "both", "again")]
    assert sizes == [100, 60, 50, 30, 600, 30]
