"""gigatoken from JSON Lines, and tokie from a file of the bare texts: the fastest way for each.

Each function gives the seconds for a corpus, and how many documents of its first file get other ids
than those in the file `expected`. It gives None if the library refuses the tokenizer.
"""

import json
import time
from pathlib import Path

import numpy as np


def with_gigatoken(tokenizer: str, folder: str, expected: str) -> tuple[float, int] | None:
    import gigatoken

    try:
        encoder = gigatoken.Tokenizer(tokenizer)
    except (ValueError, RuntimeError):
        return None
    files = sorted(map(str, Path(folder).glob("*.jsonl")))
    start = time.perf_counter()
    rows = encoder.encode_files(gigatoken.JsonlFileSource(files, field="text"))
    return time.perf_counter() - start, different(map(np.asarray, rows), expected)


def with_tokie(tokenizer: str, folder: str, expected: str) -> tuple[float, int] | None:
    import tokie

    try:
        encoder = tokie.Tokenizer.from_json(tokenizer)
    except tokie.TokieError:
        return None
    files, plain = sorted(Path(folder).glob("*.jsonl")), Path(expected).with_name("texts.txt")
    lines = (line for file in files for line in file.read_bytes().splitlines())
    plain.write_bytes(b"\0".join(json.loads(line)["text"].encode() for line in lines))
    start = time.perf_counter()
    ids, offsets = encoder.encode_files([str(plain)], separator=b"\0")
    return time.perf_counter() - start, different(np.split(ids, offsets[1:-1].tolist()), expected)


def different(rows, expected: str) -> int:
    with np.load(expected) as saved:
        wanted = np.split(saved["ids"], saved["ends"][:-1])
    return sum(not np.array_equal(a, b) for a, b in zip(wanted, rows, strict=False))
