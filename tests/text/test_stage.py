"""The same bytes from the same rows: again, elsewhere, on a cluster and as the input grows."""

import random
import shutil

import huggingface_hub
import pytest

import shardmill
from shardmill.ingest.executor import SCHEDULER_VARIABLE
from support import long, run_entry


def table(rows):
    draw = random.Random(0)
    words = ["the", "cat", "dog", "sat", "ran"]
    # The vocabulary's order, by frequency, is the same for any number of rows.
    texts = (" ".join(draw.choices(words, [81, 27, 9, 3, 1], k=9)) for _ in range(rows))
    return "text,y,author\n" + "".join(f"{text},{n % 2},a{n % 7}\n" for n, text in enumerate(texts))


def contents(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


@pytest.fixture
def tokenize(tmp_path, monkeypatch):
    monkeypatch.setattr("shardmill.ingest.batch_steps.TASK_BYTES", 4000)

    def tokenize(out, root=tmp_path, **options):
        options = {"input": "in", "reader": "table", "text": "text", "label": "y"} | options
        options["unit_size"] = 8000
        run_entry("tokenize", root, tmp_path / out, **options)
        return contents(tmp_path / out)

    return tokenize


@long
def test_the_bytes_depend_on_neither_place_nor_executor(
    small_bert, put, tokenize, tmp_path, monkeypatch
):
    distributed = pytest.importorskip("distributed")
    shutil.copytree(put({"a.csv": table(1000)}), tmp_path / "elsewhere" / "in")
    entries = [
        {"tokenizer": "words", "split": {"test": 0.2}, "max_length": 5, "streams": ["chars"]},
        {"tokenizer": "in/.bert", "text": ["text", "author"], "max_length": 9},
    ]
    local = [tokenize("local", **entry) for entry in entries]
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.LocalCluster(host="127.0.0.1", **options) as cluster:
        monkeypatch.setenv(SCHEDULER_VARIABLE, cluster.scheduler_address)
        remote = [tokenize("remote", tmp_path / "elsewhere", **entry) for entry in entries]
        assert cluster.scheduler.n_tasks > 20
    assert remote == local


@pytest.mark.parametrize("tokenizer", ["words", "in/.bert"])
def test_added_rows_leave_full_files_as_they_are(
    tokenizer, small_bert, put, tokenize, tmp_path, monkeypatch
):
    versions = []
    for rows in (2000, 2600):
        put({"a.csv": table(rows)})
        tokens = tokenize("tokens", tokenizer=tokenizer, split={"test": 0.3})
        options = {"input": "tokens", "reader": "tokens", "shard_size": 20_000}
        run_entry("materialize", tmp_path, tmp_path / "shards", **options)
        versions.append(tokens | contents(tmp_path / "shards"))
    before, after = versions
    for pattern in ("train-*.h5", "test-*.h5"):
        *full, _ = sorted(name for name in before if (tmp_path / name).match(pattern))
        assert full
        assert [name for name in full if before[name] != after[name]] == []


def test_damaged_tokens_are_refused(put, tokenize, tmp_path):
    put({"a.csv": table(50)})
    tokenize("tokens", tokenizer="words")
    (tmp_path / "tokens/assets/tokenizer/tokenizer.json").write_text("{}")
    for input, message in (("tokens", "tokenizer.json is missing or damaged"), ("in", "has no")):
        with pytest.raises(shardmill.ShardmillError, match=message):
            run_entry("materialize", tmp_path, tmp_path / "out", input=input, reader="tokens")


def test_ids_are_stored_once_and_made_again_if_the_cache_is_gone(put, tokenize, tmp_path):
    def store():
        run_entry("materialize", tmp_path, tmp_path / "out", input="tokens", reader="tokens")
        return contents(tmp_path / "out")

    put({"a.csv": table(2000)})
    assert sum(map(len, tokenize("tokens", tokenizer="words").values())) < 4000
    linked, cache = store(), tmp_path / ".dvc/tmp/shardmill/units"
    shard = tmp_path / "out/train-00000.h5"
    assert any(map(shard.samefile, (cache / "tokenize").rglob("*.h5")))
    shutil.rmtree(cache)
    assert store() == linked
    put({"a.csv": table(2001)})
    with pytest.raises(shardmill.ShardmillError, match="changed since"):
        store()


def test_a_later_split_keeps_its_words_out_of_the_vocabulary(put, build):
    texts = "".join(f"word{number}\n" for number in range(100))
    data = build(put({"a.txt": texts}), "lines", storage={"split": {"test": 0.3}})
    assert data.vocab_size == len(data["train"]) + 2 < 100


def test_a_failed_run_keeps_the_last_output(put, tokenize, tmp_path):
    put({"a.csv": table(50)})
    before = tokenize("tokens", tokenizer="words")
    with pytest.raises(shardmill.ShardmillError, match=r"a.csv, line 3 has label 1"):
        tokenize("tokens", tokenizer="words", classes=1)
    assert contents(tmp_path / "tokens") == before
    assert sorted(path.name for path in tmp_path.iterdir()) == [".dvc", "in", "tokens"]


def test_targets_and_other_columns_are_kept(put, build):
    data = build(put({"a.csv": table(14)}), "table", text="text", label="y", regression=True)
    assert data["train"].column("label").tolist() == [0.0, 1.0] * 7
    assert data.partition("natural", column="author").sizes.tolist() == [2] * 7


def test_with_no_network_the_cached_tokenizer_is_used(hub, put, build, rows, monkeypatch):
    expected, asked = hub(name := "google-bert/bert-base-uncased")("one two")["input_ids"], []

    def unreachable(client, request, **options):
        asked.append(request.url)
        raise OSError("Network is unreachable")

    monkeypatch.setattr(type(huggingface_hub.get_session()), "send", unreachable)
    data = build(put({"a.txt": "one two"}), "lines", name)
    assert (rows(data["train"]), len(asked)) == ([expected], 1)
    assert len(data.attributes["tokenizer"]["revision"]) == 40


def test_prepare_tokenizes(put, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
    data = shardmill.prepare(put({"a.txt": "to be"}), reader="lines", tokenizer="characters")
    assert data.path.is_relative_to(tmp_path)
    assert data.tokenizer.decode(data["train"][0]["input_ids"]) == "to be"
