"""Silos, index files and the commands for partitions."""

import io
import json
import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import shardmill
from partition_cases import CASES, command, loaded, rows_of, small, stage
from shardmill import ShardmillError
from shardmill.store.columns import Ragged
from support import write


def npz(**arrays):
    content = io.BytesIO()
    np.savez(content, **arrays)
    return content.getvalue()


def test_a_silo_has_one_clients_rows_and_no_others(tmp_path, format):
    small(tmp_path / "data/shards/small", format=format)
    folder = stage(tmp_path, "p", scheme="natural", column="writer", validation=0.2, rotation=30)
    client = shardmill.open_partition(folder)[2]
    assert command("export", folder, tmp_path / "silo", "--name", "w2") == 0
    silo = shardmill.open_dataset(tmp_path / "silo")
    assert (list(silo), silo.manifest.format) == (list(client), format)
    assert silo.classes == client.partition.dataset.classes
    for name, split in silo.items():
        assert loaded(split, "index").tolist() == list(range(len(client[name])))
        for column in ("image", "label", "serial"):
            assert np.array_equal(loaded(split, column), loaded(client[name], column))
    assert silo.stats["image"].mean == pytest.approx(
        [loaded(client["train"], "image").mean() / 255]
    )
    content = b"".join(p.read_bytes() for p in (tmp_path / "silo").rglob("*") if p.is_file())
    others = np.delete(loaded(client.partition.dataset["train"], "image"), client["train"].rows, 0)
    assert b"w2w2" in content
    assert not any(image.tobytes() in content for image in others)


def test_a_silo_of_windows_has_no_step_of_another_client(tmp_path):
    splits = {"train": {"steps": Ragged.from_rows([np.arange(40)]), "age": [1.0]}}
    splits["test"] = {"steps": Ragged.from_rows([np.arange(4)]), "age": [1.0]}
    windows = {"stride": 4, "cuts": {"x": {"source": "steps", "start": 0, "length": 4}}}
    write(tmp_path / "data/shards/small", splits, attributes={"windows": windows})
    clients = shardmill.open_partition(folder := stage(tmp_path, "p", scheme="iid", clients=2))
    for client in clients:
        assert command("export", folder, tmp_path / str(client.id), "--client", client.id) == 0
        silo = shardmill.open_dataset(tmp_path / str(client.id))
        assert "steps" not in silo.columns
        for split in ("train", "test"):  # One client's test split is empty.
            assert np.array_equal(loaded(silo[split], "x"), loaded(client[split], "x"))


def test_a_vertical_silo_has_only_its_features(root):
    folder = stage(root, "p", scheme="vertical", clients=2, label_holder=0)
    assert command("export", folder, root / "silo", "--client", 1, "--layout", "zarr") == 0
    silo = shardmill.open_dataset(root / "silo")
    whole = loaded(shardmill.open_dataset(root / "data/shards/small")["train"], "image")
    assert list(silo.columns) == ["image"]
    assert np.array_equal(loaded(silo["train"], "image"), whole[..., 3:])


def test_export_refuses_what_it_cannot_do_and_replaces_no_folder(root, capsys):
    folder = stage(root, "p", scheme="iid", clients=2)
    for arguments, message in [
        ([folder, root / "data", "--client", 0], "exists already"),
        ([folder, root / "x", "--client", 2], "numbered 0 to 1"),
        ([folder, root / "x", "--name", "al"], "no client named 'al'"),
        ([folder, root / "x"], "add --client"),
        ([folder, root / "x.npz", "--client", 0], "dataset folder"),
        ([root / "data/shards/small", root / "x.npz"], "Give a partition"),
    ]:
        assert command("export", *arguments) == 1
        assert message in capsys.readouterr().err
    assert sorted(path.name for path in root.iterdir()) == ["data", "reports"]
    assert command("verify", folder) == 0


def test_show_and_compare(root, capsys):
    even = stage(root, "even", scheme="stratified", clients=12)
    skewed = stage(root, "skewed", scheme="dirichlet", clients=4, alpha=0.1)
    assert command("show", even) == 0
    assert "12 clients of" in capsys.readouterr().out
    assert command("compare", even, skewed, "--plot", root / "both.png") == 0
    lines = {line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines()}
    reports = [json.loads((root / f"reports/{p.name}.json").read_text()) for p in (even, skewed)]
    assert lines["hellinger"] == [f"{report['hellinger']:.3f}" for report in reports]
    assert Image.open(root / "both.png").width > Image.open(root / "reports/even.png").width


@pytest.mark.parametrize("suffix", ["json", "npz"])
@pytest.mark.parametrize("case", ["dirichlet-repaired", "natural", "options"])
def test_exported_indices_come_back_as_the_same_partition(data, tmp_path, case, suffix):
    clients = data.partition(CASES[case][0], **CASES[case][1])
    clients.export(file := tmp_path / f"rows.{suffix}")
    back = data.partition("indices", file=file, repeats=case == "options", seed=9)
    assert (rows_of(back), back.names) == (rows_of(clients), clients.names)
    plain = json.loads(file.read_text())["test"][2] if suffix == "json" else np.load(file)["test_2"]
    assert list(plain) == clients[2]["test"].rows.tolist()


def test_indices_in_params_need_their_checksum(root):
    assert command("export", stage(root, "p", scheme="iid", clients=3), root / "rows.npz") == 0
    with pytest.raises(ShardmillError, match="checksums:") as refusal:
        stage(root, "q", scheme="indices", file="rows.npz")
    checksums = json.loads(str(refusal.value).partition("checksums:")[2])
    back = shardmill.open_partition(
        stage(root, "q", scheme="indices", file="rows.npz", checksums=checksums)
    )
    assert rows_of(back) == rows_of(shardmill.open_partition(root / "data/partitions/p"))


@pytest.mark.parametrize(
    "content",
    [
        b"[[5, 1], [2, 3]]",
        b'{"1": [2, 3], "0": [5.0, 1.0]}',
        b'{"train": {"0": [5, 1], "1": [2, 3]}}',
        b'{"0": {"train": [5, 1]}, "1": {"train": [2, 3]}}',
        "[[5, 1],\r\n [2, 3]]\r\n".encode("utf-8-sig"),
        "[[5, 1], [2, 3]]".encode("utf-16"),
        npz(arr_1=[2, 3], arr_0=np.array([5, 1], ">u2")),
        npz(client_0=[5, 1], client_1=[2, 3]),
        npz(train=[[5, 1], [2, 3]]),
    ],
    ids=range(9),
)
def test_index_files_as_papers_save_them(data, tmp_path, content):
    (tmp_path / "rows").write_bytes(content)
    clients = data.partition("indices", file=tmp_path / "rows")
    assert (rows_of(clients)["train"], clients.names) == ([[5, 1], [2, 3]], [0, 1])
    assert clients.report()["counts"]["train rows left out"] == 236
    assert all(set(loaded(c["test"], "label")) == set(loaded(c["train"], "label")) for c in clients)


def huge_header():
    header, content = io.BytesIO(), io.BytesIO()
    claim = {"descr": "<i8", "fortran_order": False, "shape": (10**14,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("train_0.npy", header.getvalue())
    return content.getvalue()


BAD_FILES = [
    (b"", "Cannot take row numbers"),
    (b"[[0], [240]]", "client 1: there is no row 240"),
    (b"[[0], [0]]", "repeats: true"),
    (b"[[0], []]", "client 1 has 0 train rows"),
    (b'[[0], ["1"]]', "whole row numbers"),
    (b"[[0], [true]]", "whole row numbers"),
    (b"[[0], [1e400]]", "no row inf"),
    (b'{"a": [0], "a": [1]}', "'a' twice"),
    (b'{"train": [[0]], "tset": [[0]]}', "Did you mean 'test'"),
    (b'{"train": [[0]], "test": [[0], [1]]}', "client 1 has test rows and no train rows"),
    (b'{"train": [[0, 1]], "held_out": [[1]]}', "row 1 is in train and in held_out"),
    (b'{"train": [[0]], "names": ["a", "b"]}', "one name for each"),
    (b"[" * 100_000, "Cannot take row numbers"),
    (pickle.dumps({0: [1]}), "Cannot take row numbers"),
    (npz(train_0=np.array([{}], object)), "plain arrays"),
    (npz(train_0=[1])[:-30], "Cannot take row numbers"),
    (huge_header(), "plain arrays"),
    (b'{"train": [[0]], "names": [NaN]}', "one name for each"),
    (npz(train_0=np.array([1], "M8[s]")), "an array of datetime64"),
    (npz(train_0=[1], names=np.array([2**30], "u4").view("U1")), "not in range"),
]


@pytest.mark.parametrize(("content", "message"), BAD_FILES, ids=range(len(BAD_FILES)))
def test_a_bad_index_file_is_named(data, tmp_path, content, message):
    (tmp_path / "rows").write_bytes(content)
    with pytest.raises(ShardmillError, match=message) as refusal:
        data.partition("indices", file=tmp_path / "rows")
    assert str(tmp_path / "rows") in str(refusal.value)


KEYS = st.sampled_from(["train", "test", "val", "held_out", "names", "0", "1", "00", "al"])
DOCUMENTS = st.recursive(
    st.integers(-1, 250) | st.sampled_from([None, True, "x", 0.5, 10**30, [1], [2, 3]]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=150)
@given(document=DOCUMENTS)
def test_any_json_gives_rows_of_the_dataset_or_a_message(data, tmp_path, document):
    (tmp_path / "rows").write_text(json.dumps(document))
    try:
        clients = data.partition("indices", file=tmp_path / "rows")
    except ShardmillError as error:
        assert str(tmp_path / "rows") in str(error)
    else:
        assert len(loaded(clients.pooled["train"], "serial")) == clients.sizes.sum()
