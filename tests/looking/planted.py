"""Rows of (split, number, label) as files of three kinds. Equal numbers are equal inputs."""

from collections import defaultdict
from pathlib import Path
from tempfile import mkdtemp

from layouts import encoded, noise
from stored import put
from support import run_entry

KINDS = ["images", "text", "sequences"]


def build(folder, kind, rows, **options):
    """The dataset's folder, and where each row is in the files, in stored order if `rows` are."""
    root, files, places = Path(mkdtemp(dir=folder)), defaultdict(list), []
    for position, (split, number, label) in enumerate(rows):
        if kind == "images":
            name = f"{split}/{position:03}.png"
            put(root / "in" / name, encoded(noise(5, 5, 3, seed=number)))
            files["labels.csv"].append(f"{name},{label}")
            places.append((name, None))
            continue
        lines = files[name := f"{split}.csv"]
        places.append((name, len(lines) + 2))
        if kind == "text":  # Train lacks most of these words, so that their ids are alike.
            lines.append(f"the word{number},{label}")
        else:
            steps = range(number % 3 + 1)
            copy = [row[1] for row in rows[:position]].count(number)
            lines += [f"s{number}.{copy},{number // 3},{step},{label}" for step in steps]
    head = {"images": "file,label", "text": "text,label", "sequences": "id,a,b,label"}[kind]
    for name, lines in files.items():
        put(root / "in" / name, "\n".join([head, *lines, ""]).encode())
    entry = {"input": "in", "label": "label"}
    if kind == "images":
        entry |= {"reader": "image-folder", "table": "labels.csv", "file": "file"}
    elif kind == "sequences":
        entry |= {"reader": "long-table", "id": "id"}
    else:
        text = {"reader": "table", "text": "text", "tokenizer": "words"}
        run_entry("tokenize", root, root / "ids", **entry, **text)
        entry = {"input": "ids", "reader": "tokens"}
    run_entry("materialize", root, root / "out", **entry, **options)
    return root / "out", places


def place(row):
    return row["file"], row.get("line")
