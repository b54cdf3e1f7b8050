"""The labels of encoder-decoders, and ids that were made elsewhere."""

import json

import pytest

import shardmill
from odd_text import awkward

T5 = "google-t5/t5-small"


@pytest.fixture
def table(put):
    def table(**columns):
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return put({"rows.jsonl": "\n".join(map(json.dumps, rows))})

    return table


def test_batches_equal_those_of_the_collator_for_encoder_decoders(table, build, hub):
    from transformers import DataCollatorForSeq2Seq

    tokenizer, articles, summaries = hub(T5), awkward(60, 0), awkward(60, 1)
    options = {"text": "article", "target": "summary", "max_length": 12, "max_target_length": 6}
    data = build(table(article=articles, summary=summaries), "table", T5, **options)
    features = [
        dict(tokenizer(article, truncation=True, max_length=12))
        | {"labels": tokenizer(text_target=summary, truncation=True, max_length=6)["input_ids"]}
        for article, summary in zip(articles, summaries, strict=True)
    ]
    (batch,), expected = data["train"].loader(60), DataCollatorForSeq2Seq(tokenizer)(features)
    assert {k: v.tolist() for k, v in batch.items()} == {k: v.tolist() for k, v in expected.items()}
    cut = sum(len(ids) > 6 for ids in tokenizer(summaries)["input_ids"])
    assert data.counts["targets truncated"] == cut > 0


def test_a_target_is_marked_with_its_own_language(table, build, rows):
    from transformers import MBartTokenizer

    pieces = [(piece, -1.0) for piece in ["<s>", "<pad>", "</s>", "<unk>", "▁", "▁a", "▁b"]]
    tokenizer = MBartTokenizer(vocab=pieces, src_lang="en_XX", tgt_lang="de_DE")
    folder = table(en=["a b"], de=["b b a"])
    tokenizer.save_pretrained(folder / ".model")
    data = build(folder, "table", folder / ".model", text="en", target="de")
    expected = tokenizer("a b", text_target="b b a")
    assert expected["labels"][-1] != expected["input_ids"][-1]
    for name in ("input_ids", "labels"):
        assert rows(data["train"], name) == [expected[name]]


def test_a_fitted_vocabulary_has_the_words_of_targets(table, build):
    data = build(table(en=["the cat"], de=["die Katze"]), "table", text="en", target="de")
    assert data.tokenizer.decode(data["train"][0]["labels"]) == "die Katze"


def test_given_ids_get_no_special_token(table, put, build, rows, small_bert):
    given = [[7, 8, 9], [], [2, 40, 3]]
    assert rows(build(table(ids=given), "table", small_bert, text="ids")["train"]) == given
    folder = put({"t.csv": "n,ids\n" + "".join(f'1,"{row}"\n' for row in given)})
    assert rows(build(folder, "table", small_bert, text="ids", files="t.csv")["train"]) == given


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([[-100, 8, 9], [7, -100, -100]], [[-100, 8, 9], [7, -100, -100]]),
        ([[5], [5, 6, 7, 8]], [[5, -100, -100, -100], [5, 6, 7, 8]]),
        ([[5, 6, 7], [5, 6, 7]], [[5, 6, 7], [5, 6, 7]]),
    ],
)
def test_given_padding_is_taken_off_and_labels_stay(
    labels, expected, table, build, rows, small_bert
):
    given = {"input_ids": [[7, 8, 9], [7, 0, 0]], "attention_mask": [[1, 1, 1], [1, 0, 0]]}
    data = build(table(**given, labels=labels), "table", small_bert, text="input_ids")
    assert rows(data["train"]) == [[7, 8, 9], [7]]
    (batch,) = data["train"].loader(2)
    assert {name: values.tolist() for name, values in batch.items()} == given | {"labels": expected}


def test_refusals(table, refusal, small_bert):
    def refused(second, tokenizer=small_bert, **options):
        return refusal(table(ids=[[1, 2], second]), "table", tokenizer, text="ids", **options)

    assert "rows.jsonl, line 2 has 999 in 'ids'" in refused([999])
    assert "line 2 has no list of whole numbers" in refused([1.5])
    assert "the Hugging Face tokenizer that made" in refused([3], "words")
    assert "needs a `target`" in refused([3], max_target_length=4)


def test_a_mask_may_hold_true_and_false(table, build, rows, small_bert):
    folder = table(input_ids=[[7, 8, 0]], attention_mask=[[True, True, False]])
    assert rows(build(folder, "table", small_bert, text="input_ids")["train"]) == [[7, 8]]


@pytest.mark.parametrize("later", [False, True])
def test_given_ids_have_one_split_whatever_their_padding(later, table, build, rows, small_bert):
    ids = [[n, 5, *[0] * padding] for n in range(1, 40) for padding in (0, 1)]
    folder = table(ids=ids, attention_mask=[[int(n > 0) for n in row] for row in ids])
    split = {"split": {"test": 0.5}}
    data = build(folder, "table", small_bert, text="ids", **{"storage": split} if later else split)
    train, test = ({*map(tuple, rows(data[name]))} for name in ("train", "test"))
    assert train and test and not train & test


def test_a_target_may_be_named_labels(table, build, rows):
    data = build(table(text=["a"], labels=["a a"]), "table", text="text", target="labels")
    assert rows(data["train"], "labels") == [[2, 2]]


@pytest.mark.parametrize("topics", [[[1, 0], [1]], [[1], [0, 1, 2]]])
def test_packing_takes_no_kept_column_for_its_labels(topics, table, build):
    data = build(table(text=["a a", "a"], labels=topics), "table", text="text")
    assert data["train"].packed(3)[0]["labels"].tolist() == [-100, 2, -100]


def test_targets_as_long_as_their_texts_are_not_packed(table, build):
    data = build(table(text=["a b"], summary=["b a"]), "table", text="text", target="summary")
    with pytest.raises(shardmill.ShardmillError, match="not one for each token"):
        data["train"].packed(8)


def test_a_mixture_gives_no_added_id_two_meanings(table, build, small_bert, tmp_path):
    from transformers import AutoTokenizer

    def with_added(*tokens):
        tokenizer = AutoTokenizer.from_pretrained(small_bert)
        tokenizer.add_tokens(list(tokens))
        tokenizer.save_pretrained(folder := tmp_path / "in" / f".{len(tokens)}{tokens[0]}")
        return build(table(text=["the cat"]), "table", folder, text="text")["train"]

    code = with_added("code")
    assert len(shardmill.mix([code, with_added("code", "prose")])) == 2
    with pytest.raises(shardmill.ShardmillError, match="differ in their added tokens"):
        shardmill.mix([code, with_added("prose")])
