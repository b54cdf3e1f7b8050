"""Generated files in the layouts that publishers use."""

import gzip
import io
import json
import pickle
import struct
import tarfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from scipy.io import savemat


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 256, shape, np.uint8)


def saved(save, *arguments, **options):
    """The bytes that `save(file, …)` writes."""
    save(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


def encoded(picture, format="PNG", **options):
    picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    return saved(picture.save, format, **options)


def tarred(members, compression=""):
    """Members are (name, bytes) or (name, tar type, link)."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as tar:
        for name, content, *link in members:
            member = tarfile.TarInfo(name)
            if link:
                member.type, member.linkname, content = content, link[0], b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def idx(array):
    code = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}
    header = struct.pack(
        f">HBB{array.ndim}I", 0, code[array.dtype.str[1:]], array.ndim, *array.shape
    )
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def mnist():
    files = {}
    for split, rows in {"train": 30, "t10k": 12}.items():
        files[f"{split}-images-idx3-ubyte.gz"] = gzip.compress(idx(noise(rows, 28, 28)))
        files[f"{split}-labels-idx1-ubyte.gz"] = gzip.compress(idx(noise(rows) % 10))
    return files


class _Python2(pickle._Pickler):
    """As the publisher's files were written: text and bytes are one type, and NumPy is 1.x."""

    def save_string(self, value):
        data = value.encode() if isinstance(value, str) else value
        self.write(pickle.BINSTRING + struct.pack("<i", len(data)) + data)
        self.memoize(value)

    dispatch = pickle._Pickler.dispatch | {str: save_string, bytes: save_string}


def pickled(value):
    data = saved(lambda file: _Python2(file, protocol=2).dump(value))
    return data.replace(b"cnumpy._core.", b"cnumpy.core.")


def _cifar_batch(rows, seed, **classes):
    labels = {key: (noise(rows, seed=seed + n) % n).tolist() for key, n in classes.items()}
    names = [f"picture_s_{row:06}.png" for row in range(rows)]
    data = noise(rows, 3072, seed=seed)
    return pickled({"batch_label": "batch", **labels, "data": data, "filenames": names})


CIFAR10_NAMES = "airplane automobile bird cat deer dog frog horse ship truck"


def cifar10():
    names = ["data_batch_4", "test_batch", *(f"data_batch_{n}" for n in (3, 2, 5, 1))]
    files = {name: _cifar_batch(6, seed, labels=10) for seed, name in enumerate(names)}
    files["batches.meta"] = pickled({"label_names": CIFAR10_NAMES.split(), "num_vis": 3072})
    files["readme.html"] = b"<meta>"
    members = [(f"cifar-10-batches-py/{name}", data) for name, data in files.items()]
    return {"cifar-10-python.tar.gz": tarred(members, "gz")}


def cifar100():
    names = {
        "fine_label_names": [f"fine_{99 - n}" for n in range(100)],
        "coarse_label_names": [f"coarse_{n}" for n in range(20)],
    }
    files = {
        "file.txt~": b"",
        "train": _cifar_batch(25, 0, fine_labels=100, coarse_labels=20),
        "test": _cifar_batch(9, 1, fine_labels=100, coarse_labels=20),
        "meta": pickled(names),
    }
    members = [(f"cifar-100-python/{name}", data) for name, data in files.items()]
    return {"cifar-100-python.tar.gz": tarred(members, "gz")}


def svhn():
    def file(rows, kind, compress):
        labels = (np.arange(rows) % 10 + 1).astype(kind)[:, None]
        return saved(savemat, {"X": noise(32, 32, 3, rows), "y": labels}, do_compression=compress)

    return {"train_32x32.mat": file(23, "u1", True), "test_32x32.mat": file(11, "f8", False)}


def pathmnist():
    arrays = {}
    for split, rows in {"train": 20, "val": 5, "test": 7}.items():
        arrays[f"{split}_images"] = noise(rows, 28, 28, 3)
        arrays[f"{split}_labels"] = noise(rows, 1) % 9
    return {"pathmnist.npz": saved(np.savez_compressed, **arrays)}


def parquet(pictures, names=None, **columns):
    """A table as Hugging Face's `datasets` saves it."""
    table = pa.table({"image": [{"bytes": data, "path": None} for data in pictures], **columns})
    if names:
        features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        table = table.replace_schema_metadata(metadata)
    return saved(lambda file: pq.write_table(table, file, row_group_size=3))


def fed_isic2019():
    def file(rows):
        pictures = [encoded(noise(224, 224 + 38 * row, 3), "JPEG") for row in range(rows)]
        labels = list(range(7, 7 - rows, -1))
        names = [str(label) for label in range(8)]
        return parquet(pictures, names, center=[row % 6 for row in range(rows)], label=labels)

    return {"train-00000-of-00001.parquet": file(7), "test-00000-of-00001.parquet": file(2)}


def tff(clients):
    def save(file):
        with h5py.File(file, "w") as root:
            for client, arrays in clients.items():
                for key, array in arrays.items():
                    root[f"examples/{client}/{key}"] = array

    return saved(save)


def femnist():
    def file(sizes):
        return tff(
            {
                writer: {
                    "pixels": noise(rows, 28, 28) / np.float32(255),
                    "label": (noise(rows) % 62).astype(np.int32),
                }
                for writer, rows in zip(["f0000_14", "f0001_41", "f4099_10"], sizes, strict=True)
            }
        )

    members = [("fed_emnist_test.h5", file([2, 1, 3])), ("fed_emnist_train.h5", file([9, 4, 6]))]
    return {"fed_emnist.tar.bz2": tarred(members, "bz2")}
