"""The pixels of one image file: upright, opaque and 8 bits deep."""

import io
import struct
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import simplejpeg
from PIL import Image, ImageOps, UnidentifiedImageError

from shardmill.base.errors import ShardmillError

# Pillow knows more formats, but hands some of them to other programs.
FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "WEBP": (".webp",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "TIFF": (".tif", ".tiff"),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "AVIF": (".avif",),
}
LONGEST_SIDE = 65_535

ORIENTATION = 0x0112
SIDEWAYS = (5, 6, 7, 8)

_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_MODES = {b"\x08\x00\x00\x00\x00": "L", b"\x08\x02\x00\x00\x00": "RGB"}
_HARMLESS_CHUNKS = {b"IHDR", b"IDAT", b"IEND", b"pHYs", b"sRGB", b"gAMA", b"cHRM", b"tIME"}

_JPEG = b"\xff\xd8"
_METADATA = {marker.to_bytes(2) for marker in (*range(0xFFE0, 0xFFF0), 0xFFFE)}

Size = tuple[int, int]
"""Width and height."""


@contextmanager
def named(name: str, remedy: str = "Replace or remove it.") -> Iterator[None]:
    """Give the picture's name in any error from decoding it."""
    try:
        yield
    except Exception as error:  # Pillow's parsers raise almost any type on damaged files.
        fault = str(error)[:200].rstrip(".") or type(error).__name__
        if isinstance(error, UnidentifiedImageError):
            fault = f"it is damaged, or none of {', '.join(FORMATS)}"
        raise ShardmillError(f"Cannot decode the image {name}: {fault}. {remedy}") from None


def opened(data: bytes) -> Image.Image:
    """A file in one of `FORMATS`, not yet decoded."""
    return Image.open(io.BytesIO(data), formats=tuple(FORMATS))


def read_pixels(
    data: bytes, grey: bool, background: int, least: Size | None, counts: Counter[str]
) -> np.ndarray:
    """`[height, width, channel]`. A JPEG may come scaled down, but not below `least`.

    Colour keeps the decoders' unused fourth byte, which spares a conversion.
    """
    mode, layout = ("L", "L") if grey else ("RGB", "RGBX")
    with suppress(ValueError):  # It refuses small flaws that Pillow reads past.
        if data.startswith(_JPEG) and _is_plain_jpeg(data, grey, least):
            pixels = simplejpeg.decode_jpeg(data, "GRAY" if grey else layout)
            pixels.flags.writeable = False
            return pixels
    picture = _plain_png(_png_chunks(data)) if data.startswith(_PNG) else None
    if picture is None:
        picture = opened(data)
        if max(picture.size) > LONGEST_SIDE:
            raise ValueError(f"a side has over {LONGEST_SIDE:,} pixels")
        if picture.format in ("JPEG", "MPO"):
            sideways = picture.getexif().get(ORIENTATION) in SIDEWAYS
            picture.draft(None, least[::-1] if least and sideways else least)
        elif getattr(picture, "is_animated", False):
            counts["images cut to their first frame"] += 1
        ImageOps.exif_transpose(picture, in_place=True)
        picture = _flattened(picture, background, counts)
    picture = picture if picture.mode == mode else picture.convert(mode)
    shape = (picture.height, picture.width, len(layout))
    return np.ndarray(shape, np.uint8, picture.tobytes("raw", layout))


def read_ids(data: bytes) -> np.ndarray:
    """A mask's `[height, width]` values as they are in the file, with no palette applied."""
    return np.asarray(Image.open(io.BytesIO(data), formats=["PNG"]))


def narrowed_ids(name: str, ids: np.ndarray) -> np.ndarray:
    """A mask as uint8 if its ids fit, and otherwise as uint16."""
    narrow = ids.astype(np.uint8 if ids.max() < 256 else np.uint16)
    if (narrow != ids).any():
        raise ShardmillError(
            f"{name} has ids that are no whole numbers from 0 to 65,535. Number them anew; 255 is "
            "the usual id to ignore."
        )
    return narrow


def as_picture(pixels: np.ndarray) -> Image.Image:
    """From `[channel, height, width]`, with one channel or three."""
    planes = [Image.fromarray(plane) for plane in pixels]
    return planes[0] if len(planes) == 1 else Image.merge("RGB", planes)


def upright_size(data: bytes) -> tuple[int, int]:
    """The height and width that `read_pixels` gives when it does not scale."""
    return upright_layout(data)[0]


def upright_layout(data: bytes) -> tuple[tuple[int, int], int]:
    """`upright_size`, and the EXIF orientation by which the file's pixels are turned."""
    if layout := jpeg_layout(data, False):
        return layout
    picture = opened(data)
    if picture.format == "PNG" and _HARMLESS_CHUNKS.issuperset(dict(_png_chunks(data))):
        return picture.size[::-1], 1  # To look for EXIF, Pillow would decode it.
    orientation = picture.getexif().get(ORIENTATION, 1)
    if picture.format not in ("JPEG", "MPO"):  # Some formats turn a picture as they load it.
        return ImageOps.exif_transpose(picture).size[::-1], orientation
    return picture.size if orientation in SIDEWAYS else picture.size[::-1], orientation


def jpeg_layout(data: bytes, grey: bool) -> tuple[tuple[int, int], int] | None:
    """The upright height and width, and the EXIF orientation, of a JPEG in the usual colours."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):  # The second is for a rare kind of subsampling.
        return None
    if not (colours == "Gray" or (colours == "YCbCr" and not grey)):
        return None
    header = data[: data.find(b"\xff\xda", len(data) - len(jpeg_content(data) or b""))]
    if b"Exif\0" in header or b"tiff:Orientation" in header or not _is_modest((width, height)):
        # Pillow also refuses a size that would exhaust the memory.
        orientation = Image.open(io.BytesIO(data), formats=["JPEG"]).getexif().get(ORIENTATION, 1)
        if orientation in range(2, 9):
            return (width, height) if orientation in SIDEWAYS else (height, width), int(orientation)
    return (height, width), 1


def jpeg_content(data: bytes) -> memoryview | None:
    """A JPEG without the metadata at its start, or None for another format."""
    start = len(_JPEG)
    while data[start : start + 2] in _METADATA:
        start += 2 + int.from_bytes(data[start + 2 : start + 4])
    return memoryview(data)[start:] if data.startswith(_JPEG) else None


def _flattened(picture: Image.Image, background: int, counts: Counter[str]) -> Image.Image:
    if picture.mode.startswith("I;16") or (picture.mode, picture.format) == ("I", "PPM"):
        counts["images cut from 16 bits to 8"] += 1
        return Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.mode in ("I", "F"):
        raise ValueError("its 32-bit values have no set range; the `npz` reader takes such arrays")
    if picture.has_transparency_data:
        behind = Image.new("RGBA", picture.size, (background,) * 3)
        return Image.alpha_composite(behind, picture.convert("RGBA"))
    return picture


def _png_chunks(data: bytes) -> list[tuple[bytes, bytes]]:
    """Pillow skips the checksums of the pixels, so a flipped bit could pass for a picture."""
    chunks, start, kind = [], len(_PNG), b""
    while kind != b"IEND":
        kind = data[start + 4 : start + 8]
        end = start + 8 + int.from_bytes(data[start : start + 4])
        content = data[start + 8 : end]
        if zlib.crc32(content, zlib.crc32(kind)).to_bytes(4) != data[end : end + 4]:
            raise ValueError("it is damaged or cut off")
        chunks.append((kind, content))
        start = end + 4
    return chunks


# For a small file, `Image.open` takes longer than decoding, and it holds the GIL. So a file with
# nothing but pixels in it goes straight to a decoder, which gives the same values.


def _plain_png(chunks: list[tuple[bytes, bytes]]) -> Image.Image | None:
    kind, header = chunks[0]
    mode = _PNG_MODES.get(header[8:]) if kind == b"IHDR" else None
    if not mode or not _HARMLESS_CHUNKS.issuperset([kind for kind, _ in chunks]):
        return None
    size = struct.unpack_from(">II", header)
    pixels = b"".join([content for kind, content in chunks if kind == b"IDAT"])
    return Image.frombytes(mode, size, pixels, "zip", mode) if _is_modest(size) else None


def _is_plain_jpeg(data: bytes, grey: bool, least: Size | None) -> bool:
    """Whether a JPEG needs no turning, no scaling and no change of colours."""
    (height, width), orientation = jpeg_layout(data, grey) or ((0, 0), None)
    return orientation == 1 and not (least and width >= 2 * least[0] and height >= 2 * least[1])


def _is_modest(size: Size) -> bool:
    return 0 < min(size) <= max(size) <= 4096
