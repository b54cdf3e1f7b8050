"""The page shows rows as they are, needs no other file, and keeps users' text as text."""

import io
import json
import re
from base64 import b64decode
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

import shardmill
from shardmill.store.columns import Ragged
from stored import put
from support import run_entry, write

NASTY = '"><script>alert(1)</script><img src=x onerror=y>{{7*7}}'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append((self.lasttag, data))

    def all(self, wanted):
        return [attributes for tag, attributes in self.tags if tag == wanted]

    @property
    def text(self):
        return "".join(text for _, text in self.texts)


@pytest.fixture
def inspect(command, tmp_path):
    def page(path):
        command("inspect", path, "--out", "pages/a.html")
        return Page((tmp_path / "pages/a.html").read_text(encoding="utf-8"))

    return page


def test_text_stays_text_and_nothing_is_loaded(inspect, tmp_path):
    row = {"text": NASTY, "label": NASTY, "who": NASTY}
    for split in ("train", "test"):
        rows = [row, row | {"label": "b"}, row | {"label": "b", "text": "é", "who": "c"}]
        put(tmp_path / f"in/{split}/<i>.jsonl", "\n".join(map(json.dumps, rows)).encode())
    entry = {"reader": "table", "text": "text", "label": "label", "keep": ["who"]}
    run_entry("materialize", tmp_path, tmp_path / "<u>", input="in", **entry)
    data = shardmill.open_dataset(tmp_path / "<u>")
    clients = data.partition("natural", column="who")
    pages = [inspect("<u>"), Page(data._repr_html_()), Page(clients._repr_html_())]
    for page in pages:
        assert NASTY in page.text
        assert not {"script", "img", "link", "i", "u"} & {tag for tag, _ in page.tags}
        assert not any("onerror" in attributes for _, attributes in page.tags)
    assert all(link["href"].startswith("#") for link in pages[0].all("a"))
    assert "test: test/<i>.jsonl, line 2" in pages[0].text


@pytest.mark.parametrize("store", ["pixels", "original"])
def test_an_image_has_its_mask_and_boxes(command, inspect, tmp_path, store):
    mask = np.zeros((20, 40), np.uint8)
    mask[5:10, 20:] = 1
    image = Image.new("RGB", (40, 20), (9, 99, 199))
    row = {"image": image, "mask": mask, "boxes": [[20.0, 5, 40, 10]], "box_labels": [3]}
    shardmill.write_dataset(tmp_path / "set", {"train": [row]}, store=store)
    page = inspect("set")
    (address,) = [each["src"] for each in page.all("img")]
    pixels = np.asarray(Image.open(io.BytesIO(b64decode(address.partition(",")[2]))))
    assert ((pixels != (9, 99, 199)).any(2) == mask).all()
    (box,) = [each["style"] for each in page.all("div") if each.get("class") == "box"]
    assert re.findall(r"([\d.]+)%", box) == ["50.0", "25.0", "50.0", "25.0"]
    assert ("span", "3") in page.texts
    assert command("inspect", "set", "--json")["class_counts"] == {"train": {"3": 1}}


def test_the_learnt_tokens_of_a_chat_are_marked(inspect, tmp_path):
    words = ["?", "user", "assistant", "end", "why", "because"]
    tokenizer = Tokenizer(models.WordLevel(dict(zip(words, range(6), strict=True)), "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    put(tmp_path / "in/model/tokenizer.json", tokenizer.to_str().encode())
    template = (
        "{% for m in messages %}{{ m.role }} {{ m.content }} end {% endfor %}"
        "{% if add_generation_prompt %}assistant {% endif %}"
    )
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "end"}
    put(tmp_path / "in/model/tokenizer_config.json", json.dumps(settings).encode())
    put(tmp_path / "in/model/chat_template.jinja", template.encode())
    chat = [{"role": "user", "content": "why"}, {"role": "assistant", "content": "because"}]
    put(tmp_path / "in/talks.jsonl", json.dumps({"messages": chat}).encode())
    entry = {"reader": "table", "chat": "messages", "tokenizer": "in/model"}
    run_entry("tokenize", tmp_path, tmp_path / "ids", input="in", files="*.jsonl", **entry)
    run_entry("materialize", tmp_path, tmp_path / "set", input="ids", reader="tokens")
    page = inspect("set")
    assert "user why end assistant because end" in page.text
    assert ("mark", " because end") in page.texts


def test_a_curve_keeps_its_peaks_and_breaks_at_gaps(inspect, tmp_path):
    series = np.zeros((3000, 1), np.float32)
    series[7], series[1000:2000] = 5, np.nan
    write(tmp_path / "set", {"train": {"features": Ragged.from_rows([series])}})
    page = inspect("set")
    (path,) = [each["d"] for each in page.all("path")]
    assert path.startswith("M0.0 5.0V95.0L") and path.count("M") == 2
    assert "0 to 5" in page.text and "1,000" in page.text


def test_a_sequence_shows_its_period_and_not_every_time(inspect, tmp_path):
    rows = (f"a,2024-01-{day:02},{1000 + day}\n" for day in range(1, 31))
    put(tmp_path / "in.csv", "".join(["id,day,sold\n", *rows]).encode())
    entry = {"reader": "long-table", "id": "id", "time": "day"}
    run_entry("materialize", tmp_path, tmp_path / "set", input="in.csv", **entry)
    text = inspect("set").text
    assert "2024-01-01 to 2024-01-30" in text and "sold: 1001 to 1030" in text
    assert "e+0" not in text
