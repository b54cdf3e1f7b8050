"""A dataset follows a prefix in a bucket."""

import io

import numpy as np

from buckets import SECRET, no_credentials, serving  # noqa: F401
from shardmill import open_dataset


def rows(value):
    np.savez(file := io.BytesIO(), train_features=np.full((2, 1), value, np.float32))
    return file.getvalue()


def test_builds_bring_only_what_changed(server, workspace, tmp_path, monkeypatch):
    def values():
        return open_dataset(workspace / "data/shards/rows")["train"]["features"][::2, 0].tolist()

    def fetched():
        names, store.log = sorted({request.path for request in store.log} - {""}), []
        return names

    (empty := tmp_path / "empty").mkdir()
    monkeypatch.setenv("LAB_SECRET", SECRET)
    with serving(empty) as store:
        store.keys = {f"in/{n}.npz": rows(n) for n in range(3)}
        url, options = store.at("s3", "in")
        entry = {"url": url, "storage_options": options | {"secret": "$LAB_SECRET"}}
        workspace.params(
            download={"rows": entry | {"refresh": True}},
            materialize={"rows": {"input": "data/raw/rows", "reader": "npz"}},
        )
        workspace.shardmill("build")
        assert (values(), len(fetched())) == ([0, 1, 2], 3)
        assert workspace.shardmill("build") == "Nothing to do.\n"

        kept = (workspace / "data/raw/rows/0.npz").stat()
        store.keys = {"in/0.npz": rows(0), "in/1.npz": rows(7), "in/3.npz": rows(3)}
        workspace.shardmill("build")
        assert (values(), fetched()) == ([0, 7, 3], ["in/1.npz", "in/3.npz"])
        assert (workspace / "data/raw/rows/0.npz").stat().st_ino == kept.st_ino

        store.keys["in/3.npz"] = rows(9)
        workspace.run("dvc", "repro", "--force", "download@rows")
        assert fetched() == ["in/3.npz"]
        assert (workspace / "data/raw/rows/3.npz").read_bytes() == rows(9)
    assert SECRET not in (workspace / "dvc.lock").read_text()
