"""Hugging Face datasets, LitData and FFCV, writing rows that a program holds, in seconds."""

import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import own_rows
from benchmarks.own_rows import best

CORES = len(os.sched_getaffinity(0))


def _documents(files: list[str]) -> Iterator[dict]:
    """`from_json` refuses the longest documents of the corpus."""
    for file in files:
        with Path(file).open("rb") as lines:
            yield from map(json.loads, lines)


def hugging_face(out: str, corpus: str) -> dict[str, float]:
    """Where a step has written its Arrow cache, that counts as stored."""
    import datasets
    import xxhash
    from PIL import Image

    datasets.disable_progress_bars()
    images, labels = own_rows.fashion()
    folder, files = Path(out), sorted(map(str, Path(corpus).glob("*.jsonl")))
    pixels = datasets.Features(
        image=datasets.Array2D((28, 28), "uint8"), label=datasets.Value("int64")
    )
    tokens = datasets.Features(
        input_ids=datasets.List(datasets.Value("int32")), label=datasets.Value("int64")
    )

    def arrays() -> None:
        datasets.Dataset.from_dict({"image": images, "label": labels}, pixels).save_to_disk(out)

    def pictures() -> None:
        def rows():  # As arrays, which is several times faster than its `Image` feature.
            for image, label in zip(map(Image.fromarray, images), labels.tolist(), strict=True):
                yield {"image": np.asarray(image), "label": label}

        datasets.Dataset.from_generator(rows, pixels, cache_dir=out, fingerprint="unhashed")

    def generated() -> None:
        datasets.Dataset.from_generator(own_rows.token_rows, tokens, cache_dir=out)

    def cleaned(batch: dict) -> dict:
        rows = [row for text in batch["text"] if (row := own_rows.clean({"text": text}))]
        return {name: [row[name] for row in rows] for name in ("text", "lines")}

    def read(processes: int | None):
        return datasets.Dataset.from_generator(
            _documents, cache_dir=out, gen_kwargs={"files": files}, num_proc=processes
        )

    def stepped(processes: int | None) -> None:
        rows = read(processes)
        rows.map(cleaned, batched=True, num_proc=processes, remove_columns=rows.column_names)

    def deduped() -> None:
        seen: set[bytes] = set()

        def new(texts: list[str]) -> list[bool]:
            keys = (xxhash.xxh3_128_digest(text.encode()) for text in texts)
            return [key not in seen and not seen.add(key) for key in keys]

        read(None).filter(new, batched=True, input_columns="text").save_to_disk(folder / "kept")

    return {
        "arrays": best(arrays, folder),
        "pictures": best(pictures, folder, 2),
        "tokens": best(generated, folder, 2),
        "steps": min(best(partial(stepped, n), folder, 2) for n in (None, CORES)),
        "dedupe": best(deduped, folder, 2),
    }


def litdata(out: str) -> float:
    """Its writer in this process, which spares the seconds that `optimize` takes to start."""
    from litdata.streaming.writer import BinaryWriter

    def write() -> None:
        Path(out).mkdir()
        writer = BinaryWriter(out, chunk_bytes="64MB")
        for number, row in enumerate(own_rows.token_rows()):
            writer[number] = row
        writer.done()
        writer.merge()

    return best(write, Path(out), 2)


def ffcv(out: str) -> float:
    from ffcv.fields import IntField, NDArrayField
    from ffcv.writer import DatasetWriter

    rows = list(zip(*own_rows.fashion(), strict=True))
    fields = {"image": NDArrayField(np.dtype("uint8"), (28, 28)), "label": IntField()}

    def write() -> None:
        Path(out).mkdir()
        DatasetWriter(f"{out}/a", fields, num_workers=CORES).from_indexed_dataset(
            rows, chunksize=500
        )

    return best(write, Path(out), 2)
