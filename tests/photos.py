"""Image files of many kinds, and encoded datasets made of them."""

import io
from collections import Counter

import numpy as np
from PIL import Image, ImageOps

from shardmill.images.encoded import Encoding, as_columns, encode
from support import write


def picture(height, width, seed=0):
    """Smooth colours with sharp noise on them, so that a shift by one pixel shows."""
    rng = np.random.default_rng([height, width, seed])
    coarse = Image.fromarray(rng.integers(0, 256, (5, 6, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    return Image.fromarray((smooth + rng.normal(0, 14, smooth.shape)).clip(0, 255).astype("u1"))


def saved(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def opened(data):
    """The picture that Pillow alone makes of a file."""
    return ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")


def mixed_files():
    return {
        "4:4:4": saved(picture(150, 210), subsampling=0, optimize=True),
        "4:2:2": saved(picture(131, 97), subsampling=1),
        "4:2:0": saved(picture(300, 277), quality=95),
        "restarts": saved(picture(120, 170), restart_marker_rows=1),
        "restarts within rows": saved(picture(120, 171), restart_marker_blocks=3),
        "grey": saved(picture(90, 141).convert("L")),
        "CMYK": saved(picture(100, 80).convert("CMYK")),
        "progressive": saved(picture(111, 160), progressive=True),
        "upright": saved(picture(81, 130), exif=turned(1)),
        "upside down": saved(picture(82, 130), exif=turned(3)),
        "sideways": saved(picture(83, 130), exif=turned(6)),
        "PNG": saved(picture(70, 101), "PNG"),
        "tiny": saved(picture(3, 5)),
    }


def write_photos(out, files, encoding=None, **storage):
    """A train split of these files, with labels from 0 to 2."""
    encoding = encoding or Encoding()
    rows = [encode(f"file {at}", data, encoding, Counter()) for at, data in enumerate(files)]
    columns = as_columns("image", rows) | {"label": np.arange(len(rows)) % 3}
    return write(out, {"train": columns}, {"image": encoding.traits()}, **storage)
