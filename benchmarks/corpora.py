"""Real documents with line breaks, markup and code, as JSON Lines with the one column `text`.

They come from Debian's packages, which `apt-get download` fetches, and from the installed torch.
A corpus is made once, and kept under the system's temporary folder.
"""

import gzip
import json
import random
import subprocess
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from shardmill.base.locks import locked

FOLDER = Path(tempfile.gettempdir()) / "shardmill-corpora"
FILES = 8


def corpus(name: str = "documents") -> Path:
    """The folder of a corpus in `CORPORA`."""
    FOLDER.mkdir(exist_ok=True)
    with locked(FOLDER / f"{name}.lock"):
        if not (FOLDER / name).exists():
            with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
                documents = [text for text in CORPORA[name](Path(scratch)) if text.strip()]
                random.Random(0).shuffle(documents)
                (made := Path(scratch) / "made").mkdir()
                for part in range(FILES):
                    rows = ({"text": text} for text in documents[part::FILES])
                    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
                    (made / f"part-{part}.jsonl").write_text("".join(lines), "utf-8")
                made.rename(FOLDER / name)
    return FOLDER / name


def texts(folder: Path) -> list[str]:
    """The documents of a corpus, in the order of its files."""
    files = sorted(Path(folder).glob("*.jsonl"))
    return [json.loads(line)["text"] for file in files for line in file.read_bytes().splitlines()]


def _documents(scratch: Path) -> Iterator[str]:
    """A dictionary in pages of 60 lines, the Linux kernel's manual, and torch's Python sources."""
    (dictionary,) = _files(_package("dict-gcide", scratch), "gcide.dict.dz")
    lines = dictionary.splitlines(keepends=True)
    yield from ("".join(lines[start : start + 60]) for start in range(0, len(lines), 60))
    manual = _package("linux-doc-6.1", scratch)
    yield from _files(manual, "Documentation/**/*.gz")
    yield from _files(manual, "*.rst.txt")
    yield from _files(_torch(), "*.py")


def _web(scratch: Path) -> Iterator[str]:
    """The Debian Administrator's Handbook as HTML in all its languages, and torch's C++ headers."""
    yield from _files(_package("debian-handbook", scratch), "*.html")
    yield from _files(_torch() / "include", "*.h")


CORPORA = {"documents": _documents, "web": _web}


def _torch() -> Path:
    return Path(find_spec("torch").origin).parent


def _package(name: str, scratch: Path) -> Path:
    subprocess.run(["apt-get", "download", "-qq", name], cwd=scratch, check=True)
    subprocess.run(["dpkg", "-x", *scratch.glob(f"{name}_*.deb"), scratch / name], check=True)
    return scratch / name


def _files(folder: Path, pattern: str) -> Iterator[str]:
    for file in sorted(folder.rglob(pattern)):
        if file.is_file() and not file.is_symlink():
            content = file.read_bytes()
            content = gzip.decompress(content) if file.suffix in (".gz", ".dz") else content
            if b"\0" not in content:
                yield content.decode(errors="replace")
