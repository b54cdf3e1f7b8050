"""The language-model examples learn, and a resumed run ends as an unbroken one does."""

import json
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import shardmill
import support


@pytest.fixture
def train_twice(tmp_path, monkeypatch):
    """Runs an example unbroken, and again from its second checkpoint. Gives the first's folder."""
    monkeypatch.syspath_prepend(support.ROOT / "examples")

    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        runpy.run_path(str(support.ROOT / "examples" / name), run_name="__main__")

    def train_twice(name, *arguments):
        unbroken, resumed = tmp_path / f"{name}-unbroken", tmp_path / f"{name}-resumed"
        run(name, *arguments, "--out", unbroken)
        saved = sorted(unbroken.glob("checkpoint-*"), key=lambda p: int(p.name.split("-")[1]))
        run(name, *arguments, "--out", resumed, "--resume", saved[1])
        assert not (resumed / saved[0].name).exists()
        weights = [load_file(folder / "model.safetensors") for folder in (unbroken, resumed)]
        torch.testing.assert_close(*weights, rtol=0, atol=0)
        history = json.loads((saved[-1] / "trainer_state.json").read_text())["log_history"]
        assert history[-1]["loss"] < 0.7 * history[0]["loss"]
        return unbroken

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Several are far slower on cores that other tests share.
    yield train_twice
    torch.set_num_threads(threads)


def counting(step, rows):
    starts, lengths = np.random.default_rng(step).integers(6, 24, (2, rows))
    return [
        (2 + (s + step * np.arange(n)) % 30).tolist() for s, n in zip(starts, lengths, strict=True)
    ]


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_pretraining_and_tuning_learn_and_resume(train_twice, documents):
    def folder(*rows):
        return documents(*rows).table.files.folder

    corpora = folder(counting(1, 200)), folder(counting(2, 50))
    model = train_twice("pretrain.py", *corpora, "--length", 32, "--blocks", 320)
    chats = counting(7, 150)
    talks = folder(chats, [[-100] * 3 + chat[3:] for chat in chats])
    train_twice("finetune_chats.py", talks, model, "--length", 48, "--learning-rate", 3e-3)


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_the_stock_trainer_keeps_packed_rows_apart(documents, tmp_path):
    import transformers

    split = documents(counting(1, 12), eos_id=None)
    config = transformers.GPT2Config(
        vocab_size=32, n_embd=8, n_layer=1, n_head=1, initializer_range=1.0
    )
    model = transformers.GPT2LMHeadModel(config).eval()
    (alone,) = split.loader(12)
    labels = alone["input_ids"].masked_fill(alone["attention_mask"] == 0, -100)
    expected = model(**alone, labels=labels).loss.item()
    settings = transformers.TrainingArguments(tmp_path, per_device_eval_batch_size=12)
    blocks = shardmill.mix([split.packed(64, cut=False)])
    loss = transformers.Trainer(model, settings).evaluate(blocks)["eval_loss"]
    assert loss == pytest.approx(expected, rel=1e-5)


def test_the_manual_packs_and_mixes(documents, texts, tmp_path, monkeypatch):
    (shards := tmp_path / "data/shards").mkdir(parents=True)
    for name in "web", "code", "talks":
        (shards / name).symlink_to(documents(texts).table.files.folder)
    monkeypatch.chdir(tmp_path)
    names = {"model": lambda input_ids, labels, position_ids, use_cache: SimpleNamespace(loss=0)}
    for block in support.doc_blocks("docs/language-models.md", "python"):
        if ".packed(" in block:
            exec(block, names)
    assert names["batch"]["input_ids"].shape == (8, 1024) and len(names["both"]) == 100_000
    assert names["talks"][0]["labels"].shape == (2048,)
