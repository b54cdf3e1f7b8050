"""Whatever is done to an input, a build gives rows that can be served, or a `ShardmillError`.

`SHARDMILL_FUZZ_SECONDS=600` gives each reader ten minutes. Cap the memory with `ulimit -d`.
"""

import random
import re
import shutil

import pytest

from readers.samples import SAMPLES
from readers.test_conformance import build
from shardmill import ShardmillError
from stored import fuzzing_seeds, mutants

ODD = [
    *"\n\r\t ,;:|\"'()[]{}@#?*\\\0\ufeff\u2028é٣",
    *("-1", "0", "1.5", "1e999", "nan", "inf", "99999999999", str(2**64), "null", "true", "0x1"),
    *("", "\r\n", "\n\n", "[" * 2000, "(0 " * 2000, "9" * 5000, "\\ud800"),
]


def edited(text, draw):
    """Words, signs and lines are replaced or repeated, so that most of a file still parses."""
    parts = re.findall(r"\w+|\W", text) if draw.random() < 0.8 else text.splitlines(True)
    for _ in range(draw.randint(1, 3)):
        at = draw.randrange(len(parts))
        new = draw.choice([draw.choice(ODD), draw.choice(ODD), draw.choice(parts), parts[at] * 2])
        parts[at : at + draw.randint(0, 1)] = [new]
    return "".join(parts)


def mutated(name, seed):
    draw = random.Random(seed)
    files = SAMPLES[name].files(draw.random() < 0.8)
    content = files[file := draw.choice(sorted(files))]
    if isinstance(content, str) and draw.random() < 0.85:
        return files | {file: edited(content, draw)}
    (damaged,) = mutants(content.encode() if isinstance(content, str) else content, draw, 1)
    return files | {file: damaged}


def attempt(root, name, seed):
    shutil.rmtree(root, ignore_errors=True)
    try:
        data = build(root, name, mutated(name, seed))
    except ShardmillError as error:
        assert str(error) and not (root / "out").exists()
        return
    for split in data.values():
        assert sum(len(batch[0]) for batch in split.loader(4, as_tuple=True)) == len(split)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_input_is_served_whole_or_refused(tmp_path, name):
    for seed in fuzzing_seeds(5):
        attempt(tmp_path / "root", name, seed)
