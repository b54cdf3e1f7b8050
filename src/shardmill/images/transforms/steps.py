"""What a transform is translated into: kernels with their settings, and gates around them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardmill.images.transforms.draws import GATE

Pointer = Any
"""A C pointer inside a kernel. It is indexed like an array, with no bounds and no wrap-around."""

LARGEST = 1 << 31
"""A kernel may rely on its settings being smaller than this, so that no product overflows."""


class Form(NamedTuple):
    """An image between two steps."""

    channels: int
    height: int
    width: int
    uint8: bool
    """Whether pixels are uint8. If not, they are float32."""

    @property
    def pixel_bytes(self) -> int:
        return 1 if self.uint8 else 4

    @property
    def bytes(self) -> int:
        return self.channels * self.height * self.width * self.pixel_bytes

    def sized(self, height: int, width: int) -> "Form":
        if height < 1 or width < 1:
            raise Unworkable(f"it would leave an image of {height}×{width} pixels")
        return Form(self.channels, int(height), int(width), self.uint8)


class Operation(NamedTuple):
    """One pass over one image.

    The kernel is called as `kernel(source, target, settings, values, key, scratch)`, with pointers
    for all but the key. It reads nothing outside the source image. It may write up to
    `machine.STRIP` pixels past the end of the target. The scratch memory is the step's own and
    lasts from row to row; its first 64 bytes start as zeros.
    """

    kernel: Callable[..., None]
    settings: Any
    """A named tuple whose fields are annotated as `int` or `float`."""
    before: Form
    after: Form
    values: Sequence[float] = ()
    """Further numbers, such as one for each channel, which the kernel gets as float32."""
    scratch: int = 0
    """The bytes of working memory that the kernel needs."""
    mask_fill: float = 0
    """What a mask gets where the image gets its fill."""


class Gate(NamedTuple):
    """Skips the next `span` entries of a program unless `low <= draw < high`."""

    low: float
    high: float
    span: int = 1
    draw: int = GATE
    """Which of the step's draws decides."""


PASS = Gate(0, 1, 0)
"""An entry that does nothing."""


class Sieve(NamedTuple):
    """Drops the boxes that are too small for an image of this size. It changes no pixel."""

    least_side: float
    least_area: float
    height: int
    width: int


Entry = Operation | Gate | Sieve
Entries = list[Entry]


def one_of(choices: Sequence[Entries], draw: int = GATE) -> Entries:
    """Entries that give a row one of the choices, each as likely as the others."""
    entries: Entries = []
    for at, choice in enumerate(choices):
        entries += [Gate(at / len(choices), (at + 1) / len(choices), len(choice), draw), *choice]
    return entries


class Unsupported(Exception):
    """The transform has an option that only torchvision itself can follow."""


class Unworkable(Exception):
    """The transform cannot work on this image. The text says why."""


def check_numbers(numbers: Iterable[Any]) -> None:
    if not all(abs(number) < LARGEST for number in numbers):
        raise Unworkable("one of its parameters is not a finite number, or is far too large")


def per_channel(numbers: Any, name: str, image: Form) -> list[float]:
    """One number, or one for each channel, as one for each channel."""
    numbers = np.array(numbers.tolist() if hasattr(numbers, "tolist") else numbers, float, ndmin=1)
    if numbers.ndim > 1:
        raise Unsupported
    if len(numbers) not in (1, image.channels):
        raise Unworkable(f"its {name} has {len(numbers)} values. Give one, or one for each channel")
    return [float(number) for number in numbers] * (image.channels // len(numbers))


def mask_fill(numbers: Any) -> float:
    """As in torchvision, a single number fills masks too. A colour does not."""
    numbers = _fill_for(numbers, "Mask")
    return float(np.ravel(numbers)[0]) if numbers is not None and np.size(numbers) == 1 else 0


def _fill_for(numbers: Any, *kinds: str) -> Any:
    """v2 takes a dict with a fill for each class of input."""
    if not isinstance(numbers, dict):
        return numbers
    named = {getattr(kind, "__name__", kind): value for kind, value in numbers.items()}
    return next((named[kind] for kind in (*kinds, "others") if kind in named), None)


def fill(numbers: Any, image: Form) -> list[float]:
    """The value for each channel of pixels that come from no pixel of the image."""
    numbers = _fill_for(numbers, "Tensor", "Image")
    values = per_channel(0 if numbers is None else numbers, "fill", image)
    if image.uint8 and not all(value.is_integer() and 0 <= value <= 255 for value in values):
        raise Unsupported  # torchvision rounds, cuts or wraps them, depending on the transform.
    return values
