"""Pictures as stored rows: pixels of one shape, or encoded files of any size."""

import io
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from math import prod
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import numpy as np
import xxhash
from PIL import Image
from pydantic import Field

from shardmill.base.errors import ShardmillError
from shardmill.images.pictures import Size, jpeg_content, named, read_pixels, upright_size
from shardmill.ingest.executor import thread_map
from shardmill.ingest.source import IMAGE, INPUT_KEY, Source
from shardmill.ingest.units import Batches, Facts, FileUnit
from shardmill.readers.images.placement import Fit, Placement
from shardmill.readers.images.targets import (
    BOX_TRAITS,
    BOXES,
    MASK,
    Targets,
    box_columns,
    placed,
    turned,
)
from shardmill.store.columns import Traits, size_column, tiles_column

if TYPE_CHECKING:  # It imports numba, which is slow to load and often not needed.
    from shardmill.images.encoded import Encoding, Stored

_SAMPLE = 32
"""How many pictures are compared before the build. Other sizes further on cost a second pass."""
_JOBS = 32
_MIXED = "mixed sizes"

Side = Annotated[int, Field(gt=0, le=8192)]


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """How pictures are stored."""

    store: Literal["pixels", "original", "jpeg"] | None = None
    """`pixels` of one size, each file's `original` bytes, or a new `jpeg`. By default `pixels`,
    unless there is no `size` and the images differ in theirs: then `original`."""
    size: Side | tuple[Side, Side] | None = None
    """For `pixels`: the side of a square, or `[height, width]`."""
    fit: Fit = "crop"
    """For an image of other proportions: keep its middle, add borders, or distort it."""
    max_side: Side | None = None
    """For `jpeg`: larger images are scaled down to this longer side, in proportion."""
    quality: Annotated[int, Field(ge=1, le=100)] | None = None
    """For `jpeg`; 90 by default."""
    mode: Literal["rgb", "grey"] = "rgb"
    """Three channels or one, whatever the files have."""
    background: Annotated[int, Field(ge=0, le=255)] = 255
    """The grey that shows through transparent pixels and fills borders: 0 is black, 255 white."""

    def __post_init__(self) -> None:
        if self.size and self.store in ("original", "jpeg"):
            raise ShardmillError(
                f"`store: {self.store}` keeps each image's proportions. Drop `size`, and resize in "
                "the loader or with `store: jpeg` and `max_side`."
            )
        if (self.max_side or self.quality) and self.store != "jpeg":
            raise ShardmillError("`max_side` and `quality` are for `store: jpeg`. Add that.")


def own_columns(*targets: str) -> set[str]:
    """The names that no other column can have, however the pictures are stored."""
    names = ["image", *targets, *(BOX_TRAITS if BOXES in targets else ())]
    return {*names, *map(size_column, names), *map(tiles_column, names)}


class Picture(NamedTuple):
    name: str
    """For messages."""
    data: bytes
    targets: Callable[[], Targets] | None = None
    """Makes its mask and boxes, on the thread that needs them."""


class _MixedSizesError(ShardmillError):
    """An image has not the size of the first."""


@dataclass(frozen=True)
class Decoder:
    """Makes the image columns of a unit."""

    options: Decoding
    size: tuple[int, int] | None
    """The height and width of the stored pixels. None if the rows stay encoded."""
    keyed: bool = False
    """Whether to hash each picture as well, in a way that no option changes."""
    targets: tuple[str, ...] = ()
    """Which of `mask` and `boxes` the pictures come with."""
    first: str = field(default="", compare=False)
    """The image that decided the size, where no option did."""

    @classmethod
    def like(cls, given: Decoding, pictures: Iterable[Picture], *targets: str) -> "Decoder":
        """The decoder for a set that starts with `pictures`."""
        options = Decoding(**{name: getattr(given, name) for name in vars(Decoding())})
        if options.size or options.store in ("original", "jpeg"):
            side = options.size
            return cls(options, (side, side) if isinstance(side, int) else side, targets=targets)
        firsts: dict[tuple[int, int], str] = {}
        for name, data, _ in islice(pictures, 1 if options.store else _SAMPLE):
            with named(name):
                firsts.setdefault(upright_size(data), name)
            if len(firsts) > 1:
                return cls(options, None, targets=targets)
        size, first = next(iter(firsts.items()), ((1, 1), ""))
        return cls(options, size, targets=targets, first=first)

    @property
    def fingerprint(self) -> object:
        return self.options, self.size, self.keyed, self.targets

    @property
    def traits(self) -> dict[str, Traits]:
        image, mask = IMAGE, Traits(role="mask", served=True)
        if not self.size:
            from shardmill.images import encoded

            image, mask = self._encoding().traits(), encoded.MASK
        masks = {MASK: mask} if MASK in self.targets else {}
        return {"image": image} | masks | (BOX_TRAITS if BOXES in self.targets else {})

    @property
    def row_bytes(self) -> int:
        """What a row takes as pixels; 0 if it stays encoded."""
        return prod(self._shape) if self.size else 0

    @property
    def _shape(self) -> tuple[int, ...]:
        return (3 if self.options.mode == "rgb" else 1, *(self.size or ()))

    def load_kernels(self) -> None:
        """Store a blank picture, so that forked workers inherit the machine code that it takes."""
        if self.options.size or not self.size:
            Image.new("RGB", (17, 16)).save(file := io.BytesIO(), "JPEG")
            self.columns([Picture("", file.getvalue())], Counter())

    def columns(self, pictures: Sequence[Picture], counts: Counter[str]) -> dict[str, Any]:
        """The columns for one picture or more, made on the cores that no other unit is using."""
        images = np.empty((len(pictures), *self._shape), np.uint8)
        step, made = -(-len(pictures) // _JOBS), _Part()
        starts = range(0, len(pictures), step)
        jobs = ((pictures[at : at + step], images[at : at + step]) for at in starts)
        for part in thread_map(self._job, jobs):
            made.extend(part)
        counts.update(made.counts)
        if self.size:
            columns: dict[str, Any] = {"image": images}
            columns |= {MASK: np.stack(made.masks)} if made.masks else {}
        else:
            from shardmill.images.encoded import as_columns

            columns = as_columns("image", made.stored)
            columns |= as_columns(MASK, made.masks) if made.masks else {}
        columns |= box_columns(made.boxes) if made.boxes else {}
        return columns | ({INPUT_KEY: np.array(made.keys, np.uint64)} if self.keyed else {})

    def _job(self, job: tuple[Sequence[Picture], np.ndarray]) -> "_Part":
        part = _Part()
        for picture, out in zip(*job, strict=True):
            pixels = None
            if self.size:
                pixels = self._decode(picture, out, part)
            else:
                self._encode(picture, part)
            if self.keyed:
                part.keys.append(self._key(picture, pixels))
            if picture.targets:
                self._follow(turned(picture.targets(), *picture[:2], part.counts), part)
        return part

    def _follow(self, targets: Targets, part: "_Part") -> None:
        """Bring upright targets to the size of the image that was just stored."""
        size, fit = (
            (self.size, self.options.fit) if self.size else (part.stored[-1].size, "stretch")
        )
        targets = placed(targets, Placement.of(targets.size or size, size, fit), part.counts)
        if targets.boxes is not None:
            part.boxes.append(targets.boxes)
        if targets.mask is not None and self.size:
            part.masks.append(targets.mask)
        elif targets.mask is not None:
            from shardmill.images.encoded import encode_mask

            part.masks.append(encode_mask(targets.mask))

    def _decode(self, picture: Picture, out: np.ndarray, part: "_Part") -> np.ndarray:
        _, height, width = out.shape
        least = (width, height) if self.options.size else None
        pixels = _pixels(picture, self.options, least, part.counts)
        if pixels.shape[:2] == self.size:
            out[:] = pixels.transpose(2, 0, 1)[: len(out)]
        elif least:
            placement = Placement.of(pixels.shape[:2], (height, width), self.options.fit)
            placement.put_image(pixels, out, self.options.background)
        else:
            raise _MixedSizesError(
                f"The image {picture.name} is {pixels.shape[0]} pixels high and {pixels.shape[1]} "
                f"wide; the image {self.first} is {height} by {width}. Set `size`, such as "
                "`size: 224`, to resize all images, or `store: original` to keep them as they are."
            )
        return pixels

    def _encode(self, picture: Picture, part: "_Part") -> None:
        from shardmill.images.encoded import encode

        part.stored.append(encode(picture.name, picture.data, self._encoding(), part.counts))

    def _encoding(self) -> "Encoding":
        from shardmill.images.encoded import Encoding

        options = self.options
        return Encoding(
            store="jpeg" if options.store == "jpeg" else "original",
            grey=options.mode == "grey",
            background=options.background,
            max_side=options.max_side,
            quality=options.quality or Encoding.quality,
        )

    def _key(self, picture: Picture, pixels: np.ndarray | None) -> int:
        """A hash of the pixels in colour on white. A JPEG's coded ones spare a second decoding."""
        if coded := jpeg_content(picture.data):
            return xxhash.xxh3_64_intdigest(coded)
        ours, plain = self.options, Decoding()
        if pixels is None or (ours.mode, ours.background) != (plain.mode, plain.background):
            pixels = _pixels(picture, plain, None, Counter())
        colours = pixels.view("<u4") << 8  # Without the unused fourth byte.
        return xxhash.xxh3_64_intdigest(colours.data, len(pixels))


@dataclass
class _Part:
    """What one thread makes of some pictures, besides their pixels."""

    stored: "list[Stored]" = field(default_factory=list)
    keys: list[int] = field(default_factory=list)
    masks: list[Any] = field(default_factory=list)
    boxes: list[np.ndarray] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def extend(self, later: "_Part") -> None:
        self.stored += later.stored
        self.keys += later.keys
        self.masks += later.masks
        self.boxes += later.boxes
        self.counts.update(later.counts)


def _pixels(
    picture: Picture, options: Decoding, least: Size | None, counts: Counter[str]
) -> np.ndarray:
    with named(picture.name):
        return read_pixels(picture.data, options.mode == "grey", options.background, least, counts)


@dataclass(frozen=True)
class ImageReader:
    """The reader of a unit of pictures."""

    read: Callable[[FileUnit, Decoder, Facts], Batches]
    decoder: Decoder

    def __call__(self, unit: FileUnit, facts: Facts) -> Batches:
        try:
            yield from self.read(unit, self.decoder, facts)
        except _MixedSizesError:
            if self.decoder.options.store:
                raise
            facts.notes[_MIXED] = True

    def plan(self, source: Source, units: Callable[["ImageReader", int], list[FileUnit]]) -> Source:
        """Give `source` its units. They are read again, encoded, if sizes turn out to differ."""

        def reader(size: tuple[int, int] | None) -> ImageReader:
            decoder = replace(self.decoder, size=size, keyed=source.wants_input_key)
            source.traits |= decoder.traits
            return replace(self, decoder=decoder)

        def settle(planned: list[FileUnit], facts: list[Facts]) -> list[FileUnit]:
            if not any(_MIXED in found.notes for found in facts):
                return planned
            encoding = reader(None)
            return [replace(unit, reader=encoding) for unit in planned]

        self.decoder.load_kernels()
        source.units = lambda unit_size: units(reader(self.decoder.size), unit_size)
        source.settle = settle
        return source
