"""Chats against transformers' own ids, and its masks for templates that have marks."""

import csv
import io
import json
import random
import shutil

import pytest

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
IGNORED = -100
ANSWERS = [
    "Yes.",
    " lead",
    "ends in a space ",
    "\nbreak\n",
    "",
    "中文 😀",
    "12",
    "User: no\nBot: a",
]


def template(header, content, end, gap="", start="", prompt=None):
    """A template with `«` and `»` around what is to be learnt."""
    turn = f"{{{{ {header} }}}}%s{{{{ {content} + {end} }}}}%s{{{{ {gap!r} }}}}"
    return (
        f"{start}{{% for m in messages %}}{{% if m.role == 'assistant' %}}{turn % ('«', '»')}"
        f"{{% else %}}{turn % ('', '')}{{% endif %}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{{{{ {prompt or ''!r} }}}}{{% endif %}}"
    )


CHAT_ML, ASKING = "'<|im_start|>' + m.role + '\\n'", "<|im_start|>assistant\n"
THOUGHT = "('<think></think>\\n' if loop.last and m.role == 'assistant' else '') + m.content"
TEMPLATES = {
    "chatml": template(CHAT_ML, "m.content", "'<|im_end|>'", "\n", prompt=ASKING),
    "trimmed": template(CHAT_ML, "(m.content | trim)", "'<|im_end|>'", start="{{ bos_token }}"),
    "thought in the last turn": template(CHAT_ML, THOUGHT, "'<|im_end|>'", "\n", prompt=ASKING),
    "space before the end": template("'[' + m.role + '] '", "m.content", "' ' + eos_token"),
    "end in plain text": template("m.role + ': '", "m.content", "'<|done|>'", "\n"),
    "no header": template("''", "m.content", "eos_token"),
    "end of text after all": template(CHAT_ML, "m.content", "'<|im_end|>'", "\n")
    + "{% if not add_generation_prompt %}<|endoftext|>{% endif %}",
}


def conversations(count, seed=0):
    draw = random.Random(seed)
    for _ in range(count):
        roles = ["user", "assistant"] * draw.randint(1, 3)
        roles = draw.choice([roles, roles[1:], ["system", *roles], [*roles, "user"]])
        yield [{"role": role, "content": draw.choice(ANSWERS)} for role in roles]


def talk(*contents):
    return [{"role": ["user", "assistant"][n % 2], "content": x} for n, x in enumerate(contents)]


@pytest.fixture(scope="module")
def saved_smol(hub, tmp_path_factory):
    """A saved copy, since each load by name waits for the hub."""
    hub(SMOL).save_pretrained(folder := tmp_path_factory.mktemp("smol"))
    return folder


@pytest.fixture
def smol(saved_smol, tmp_path):
    """This test's own copy, in a hidden folder of the input."""
    return shutil.copytree(saved_smol, tmp_path / "in" / ".smol")


def set_template(folder, text):
    (folder / "chat_template.jinja").write_text(text.replace("«", "").replace("»", ""))


@pytest.fixture
def chat(put, build, smol):
    def chat(rows, tokenizer=smol, build=build, **options):
        folder = put({"rows.jsonl": "\n".join(map(json.dumps, rows))})
        return build(folder, "table", tokenizer, **options)

    return chat


def learnt(data, name="labels"):
    return [data.tokenizer.decode(row[row != IGNORED]) for row in data["train"].column(name)]


@pytest.mark.parametrize("name", TEMPLATES)
def test_labels_are_those_that_marks_would_give(name, chat, rows, smol):
    from transformers import AutoTokenizer

    tokenizer, chats = AutoTokenizer.from_pretrained(smol), list(conversations(150))
    set_template(smol, TEMPLATES[name])
    data = chat([{"messages": each} for each in chats], chat="messages")

    marked = TEMPLATES[name].replace("«", "{% generation %}").replace("»", "{% endgeneration %}")
    tokenizer.backend_tokenizer.post_processor = None
    expected = tokenizer.apply_chat_template(
        chats, chat_template=marked, return_assistant_tokens_mask=True
    )
    assert rows(data["train"]) == expected["input_ids"]
    assert rows(data["train"], "labels") == [
        [token if keep else IGNORED for token, keep in zip(*row, strict=True)]
        for row in zip(expected["input_ids"], expected["assistant_masks"], strict=True)
    ]


def test_batches_learn_the_end_of_turn_though_it_also_pads(chat, hub):
    chats = [talk("Hi", "Hello there", "And?", "No more"), talk("2+2", "4")]
    data = chat([{"messages": each} for each in chats], chat="messages")
    assert learnt(data) == ["Hello there<|im_end|>No more<|im_end|>", "4<|im_end|>"]
    assert data.attributes["eos_id"] == data.pad_id == hub(SMOL).eos_token_id
    (batch,) = data["train"].loader(2)
    expected = hub(SMOL).apply_chat_template(chats, padding=True)
    assert set(batch) == {"input_ids", "attention_mask", "labels"}
    assert {name: batch[name].tolist() for name in expected} == dict(expected)
    assert (batch["labels"][batch["attention_mask"] == 0] == IGNORED).all()


def test_every_spelling_of_a_chat_gives_the_same_row(chat, rows, put, build):
    messages = talk("[1, 2]", "Three")
    shared = [{"from": "human", "value": "[1, 2]"}, {"from": "GPT", "value": "Three"}]
    parts = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
    spellings = [
        chat([{"a": messages}], chat="a"),
        chat([{"conversations": shared}], chat="conversations"),
        chat([{"a": parts}], chat="a"),
        chat([{"q": "[1, 2]", "a": "Three"}], chat=["q", "a"]),
        chat([{"q": messages[:1], "a": messages[1:]}], chat=["q", "a"]),
    ]
    csv.writer(table := io.StringIO()).writerows([["id", "a"], [1, json.dumps(messages)]])
    spellings.append(build(put({"t.csv": table.getvalue()}) / "t.csv", "table", SMOL, chat="a"))
    assert len({str((rows(x["train"]), rows(x["train"], "labels"))) for x in spellings}) == 1
    assert learnt(spellings[0]) == ["Three<|im_end|>"]


@pytest.mark.parametrize("columns", ["messages", ["prompt", "a"], ["prompt", "a", "b"]], ids=str)
def test_a_prompt_has_one_split_whatever_its_answers(chat, columns):
    rows = [{"n": n % 20, "prompt": f"Q{n % 20}", "a": f"A{n}", "b": f"B{n}"} for n in range(60)]
    rows = [row | {"messages": talk(row["prompt"], row["a"], row["b"], "Yes.")} for row in rows]
    data = chat(rows, chat=columns, keep=["n"], split={"test": 0.5})
    train, test = ({*data[name].column("n")} for name in ("train", "test"))
    assert train and test and not train & test


def test_answers_in_a_prompt_or_with_no_weight_are_not_learnt(chat):
    messages = talk("a", "first", "b", "second")
    assert learnt(chat([{"q": messages[:3], "a": "second"}], chat=["q", "a"])) == [
        "second<|im_end|>"
    ]
    messages[3]["weight"] = 0
    assert learnt(chat([{"a": messages}], chat="a")) == ["first<|im_end|>"]


def test_a_call_of_a_tool_is_learnt_and_its_result_is_not(chat, smol):
    content = "('call ' + m.tool_calls[0].function.name if m.tool_calls else m.content)"
    set_template(smol, template(CHAT_ML, content, "'<|im_end|>'", "\n"))
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "clock"}}]}
    question, answer = talk("Time?", "Noon")
    messages = [question, call, {"role": "tool", "content": "12:00"}, answer]
    assert learnt(chat([{"a": messages}], chat="a")) == ["call clock<|im_end|>Noon<|im_end|>"]


def test_the_date_that_a_template_writes_is_the_same_on_every_day(chat, smol, hub):
    set_template(smol, "{{ strftime_now('%Y-%m-%d') }}" + hub(SMOL).chat_template)
    data = chat([{"a": talk("a", "b")}], chat="a")
    assert hub(SMOL).decode(data["train"][0]["input_ids"]).startswith("2024-07-26<|im_start|>")


def test_a_cut_keeps_the_rest_of_an_answer_and_rows_with_none_are_counted(chat, hub):
    chats = [talk("Hi", "one two three four"), talk("Hi " * 20, "late"), talk("Hi"), []]
    table = [{"a": each, "n": n} for n, each in enumerate(chats)]
    prompt = hub(SMOL).apply_chat_template(chats[0][:1], add_generation_prompt=True)["input_ids"]
    data = chat(table, chat="a", max_length=len(prompt) + 2)
    assert (learnt(data), data["train"].column("n").tolist()) == (["one two"], [0])
    assert data.counts["rows dropped: no token of the assistant's"] == 3
    assert data.counts["rows truncated"] == 1
    data = chat(table, chat="a", max_length=4, truncate="start")
    assert learnt(data) == [" three four<|im_end|>", "late<|im_end|>"]


@pytest.mark.parametrize("form", ["whole", "after a prompt", "with the prompt twice"])
def test_preference_pairs(form, chat, rows, hub):
    good, bad = talk("Why?", "Because of this"), talk("Why?", "No")
    row = {"prompt": "Why?", "chosen": good, "rejected": bad}
    if form == "after a prompt":
        row |= {"chosen": good[1]["content"], "rejected": bad[1:]}
    data = chat([row], chat=list(row)[form == "whole" :])
    for name, messages in (("chosen", good), ("rejected", bad)):
        expected = hub(SMOL).apply_chat_template(messages)["input_ids"]
        assert rows(data["train"], f"{name}_ids") == [expected]
        assert learnt(data, f"{name}_labels") == [messages[1]["content"] + "<|im_end|>"]
    keys = {f"{x}_{y}" for x in ("chosen", "rejected") for y in ("ids", "mask", "labels")}
    assert set(next(iter(data["train"].loader(1)))) == keys


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        ("Hello", {}, "rows.jsonl, line 2 has no messages in 'a'"),
        ([{"role": "narrator", "content": "x"}], {}, "line 2 has a message with the role 'narr"),
        ([{"role": "user"}], {}, "line 2 has a message with no text"),
        (talk("a", "b"), {"tokenizer": "words"}, "needs a fast tokenizer with a chat template"),
        (talk("a", "b"), {"window": 8}, "`chat` takes no `window`"),
    ],
)
def test_refusals(second, options, message, chat, refusal):
    assert message in chat(
        [{"a": talk("a", "b")}, {"a": second}], build=refusal, chat="a", **options
    )


def test_plain_texts_of_a_pair_are_not_taken_for_a_prompt_and_its_completion(chat, refusal):
    row = {"chosen": "Yes", "rejected": "No"}
    assert "[PROMPT, chosen, rejected]" in chat([row], build=refusal, chat=list(row))


@pytest.fixture
def calling(smol):
    """The folder of a tokenizer whose template writes the arguments of tool calls."""
    content = "(m.tool_calls[0].function.arguments | tojson if m.tool_calls else m.content)"
    set_template(smol, template(CHAT_ML, content, "'<|im_end|>'"))
    return smol


def call(**arguments):
    calls = [{"function": {"name": "f", "arguments": arguments}}]
    return [*talk("Go"), {"role": "assistant", "content": "", "tool_calls": calls}]


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.json"])
def test_arguments_are_written_as_the_file_has_them(name, calling, put, build):
    arguments = [{"a": 1, "b": 2}, {"b": 2.5, "a": 3}, {"é": "中"}]
    table = [{"a": call(**each)} for each in arguments]
    text = json.dumps(table) if name == "rows.json" else "\n".join(map(json.dumps, table))
    data = build(put({name: text}), "table", calling, chat="a")
    assert learnt(data) == [json.dumps(x, ensure_ascii=False) + "<|im_end|>" for x in arguments]


@pytest.mark.parametrize(
    ("late", "expected"),
    [
        (call(n=1), '{"n": 1}<|im_end|>'),
        ([m | {"weight": n // 2} for n, m in enumerate(talk(*"abcd"))], "d<|im_end|>"),
    ],
)
def test_keep_loses_no_key_that_the_first_chats_lack(late, expected, chat, calling):
    table = [{"a": talk("a", "b")}] * 60 + [{"a": late}]
    assert learnt(chat(table, calling, chat="a", keep=[]))[-1] == expected


@pytest.mark.parametrize(
    "answers", [[4, 4.5], ['[{"from": "Paris", "to": "Rome"}]', '[{"role": "user", "id": 7}]']]
)
def test_a_completion_of_numbers_or_json_is_learnt_as_written(answers, chat):
    data = chat([{"q": "Well?", "a": answer} for answer in answers], chat=["q", "a"])
    assert learnt(data) == [f"{answer}<|im_end|>" for answer in answers]


def test_answers_in_a_prompt_are_not_learnt_where_the_completion_repeats_them(chat):
    messages = talk("a", "first", "b", "second")
    data = chat([{"q": messages[:3], "a": messages}], chat=["q", "a"])
    assert learnt(data) == ["second<|im_end|>"]


def test_messages_named_as_text_are_pointed_to_chat(chat, refusal):
    assert "as `chat`" in chat([{"a": talk("a", "b")}], build=refusal, text="a")
