"""The arguments of `Split.loader`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import wraps
from inspect import signature
from itertools import compress
from operator import is_not
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

import torch

from shardmill.base.checks import one_of, whole
from shardmill.base.errors import ShardmillError, suggest
from shardmill.loading.normalizing import Normalizer

Pipeline = Callable[..., Any]
Options = ParamSpec("Options")
Owner = TypeVar("Owner")
Result = TypeVar("Result")


@dataclass
class Settings:
    batch_size: int | None = None
    """Rows in a batch, on each rank. By default 1, or as many as fit in `max_tokens`."""
    shuffle: bool = False
    """Give each epoch a new random order. By default rows come in stored order."""
    _: KW_ONLY
    seed: int | None = None
    """Decides the order and the draws of `transform` and `map`. By default, drawn by torch."""
    epoch: int = 0
    """The epoch of the first pass."""
    drop_last: bool = False
    """Leave out a last step that is not full on all ranks. Batches by length may still be short."""
    weights: Any = None
    """A weight for each row, or `"balanced"` for equal classes. Rows are drawn with replacement."""

    device: str | torch.device | None = None
    """Where the batches should be. Without a GPU, `"cuda"` warns and means the CPU."""
    pin_memory: bool = False
    """Give CPU batches in pinned memory, for a trainer that moves them itself."""
    transform: Pipeline | Sequence[Pipeline] | Mapping[str, Pipeline] | None = None
    """A pipeline for the images. A list or a dict of pipelines gives a view for each."""
    num_workers: int = 0
    """How many processes run the slow steps of `transform`. Other steps need none."""
    columns: Sequence[str] | None = None
    """What a batch holds; `"index"` gives row numbers. By default, the inputs and labels."""
    rename: Mapping[str, str] | None = None
    """New names for a batch's keys, such as `{"label": "labels"}`."""
    map: Callable[[dict[str, Any]], Any] | None = None
    """A function from each finished batch to what the loop should get."""
    as_tuple: bool = False
    """Give a batch's values as a tuple, in the order of `columns`."""

    distributed: bool = False
    """Share the rows among the ranks of `torch.distributed`, if there are several."""
    rank: int | None = None
    """This process's number, from 0."""
    world_size: int | None = None
    """How many processes share the rows."""
    uneven: bool = False
    """Let some ranks take one step fewer than others. For evaluation only."""

    batching: Literal["buckets", "exact"] | None = None
    """Batch rows of similar lengths, or of one length."""
    max_tokens: int | None = None
    """Batch rows of similar lengths, with at most this many steps in a batch, padding included."""
    min_length: int = 0
    """Pad to at least this length."""
    pad_multiple: int = 1
    """Pad to a multiple of this length."""
    lengths: bool | Sequence[str] = False
    """Add `NAME_lengths` for every ragged column, or for those named."""
    align: Literal["equal", "start", "end"] | None = None
    """Where a row's shorter stream lies along its longer one. By default, as it was built."""
    one_hot: bool | str | Sequence[str] = False
    """Give classes and `categorical` as float one-hot vectors, or only the columns named."""
    channels_first: bool = False
    """Give sequences as `[batch, channel, time]`."""
    time_major: bool = False
    """Give sequences and their masks with time as the first axis."""
    cu_seq_lens: bool = False
    """Add FlashAttention's cumulative and longest lengths to batches of packed rows."""
    normalize: str | Normalizer | Mapping[str, str | Normalizer] | None = None
    """`"standard"` or `"minmax"` for the features, or a mapping from columns to either."""

    stream_above: int = 4 << 30
    """A split of more bytes than this is read in whole blocks and shuffled within a window."""
    window: int = 192 << 20
    """The bytes of that window, on each rank."""

    def __post_init__(self) -> None:
        given = vars(self)
        for name in compress(given, map(is_not, given.values(), _DEFAULTS)):
            value = given[name]
            if name in _LEAST:
                setattr(self, name, whole(name, value, _LEAST[name]))
            elif name in _CHOICES:
                one_of(name, value, _CHOICES[name])
            elif name in _KINDS and not (value is None or isinstance(value, _KINDS[name][0])):
                raise ShardmillError(f"{name} must be {_KINDS[name][1]}, and is {value!r}.")
        if self.batch_size is None and self.max_tokens is None:
            self.batch_size = 1
        if (self.rank or 0) >= (self.world_size or 1):
            raise ShardmillError("rank counts from 0 and needs a larger world_size beside it.")
        if self.rank is None and (self.world_size or 1) > 1:
            raise ShardmillError("world_size needs rank beside it. Or pass distributed=True alone.")
        for one, other in _EXCLUSIVE:
            if getattr(self, one) and getattr(self, other):
                raise ShardmillError(f"{one} and {other} contradict each other. Pass one of them.")

    @property
    def shuffled(self) -> bool:
        return bool(self.shuffle) or self.weights is not None

    @property
    def sizes_vary(self) -> bool:
        """Whether the rows' lengths decide how many of them a batch holds."""
        return self.batching == "exact" or self.max_tokens is not None

    @property
    def by_length(self) -> bool:
        return self.batching is not None or self.max_tokens is not None


def takes(
    make: Callable[Options, Settings],
) -> Callable[[Callable[[Owner, Settings], Result]], Callable[Concatenate[Owner, Options], Result]]:
    """Let a method that takes `Settings` be called with their fields, as editors and mypy see."""

    def decorate(method: Any) -> Any:
        @wraps(method)
        def with_options(self: Any, *args: Any, **options: Any) -> Any:
            if wrong := [name for name in options if name not in fields]:
                hint = _ELSEWHERE.get(wrong[0]) or suggest(wrong[0], fields)
                raise ShardmillError(f"A loader has no option {wrong[0]!r}. {hint}")
            return method(self, make(*args, **options))

        own, fields = signature(method), signature(make).parameters
        shown = own.replace(parameters=[own.parameters["self"], *fields.values()])
        with_options.__signature__ = shown  # type: ignore[attr-defined]
        return with_options

    return decorate


_DEFAULTS = [option.default for option in signature(Settings).parameters.values()]
_LEAST = {
    **dict.fromkeys(["batch_size", "world_size", "max_tokens", "pad_multiple", "window"], 1),
    **dict.fromkeys(["epoch", "rank", "min_length", "num_workers", "stream_above"], 0),
    "seed": None,
}
_CHOICES = {"batching": ("buckets", "exact"), "align": ("equal", "start", "end")}
_KINDS: dict[str, tuple[Any, str]] = {
    "columns": (Iterable, "a list of names"),
    "lengths": (Iterable | bool, "True or a list of names"),
    "rename": (Mapping, "a mapping from old names to new"),
    "transform": ((Callable, list, tuple, Mapping), "a function, a v2.Compose, or a list of them"),
    "map": (Callable, "a function"),
}
_EXCLUSIVE = (
    ("distributed", "world_size"),
    ("drop_last", "uneven"),
    ("channels_first", "time_major"),
)
_ELSEWHERE = {
    **dict.fromkeys(
        ["persistent_workers", "prefetch_factor"],
        "Leave it out: batches are made by threads, and `num_workers` needs no other setting.",
    ),
    "collate_fn": "Rows are padded and stacked for you; change a batch with `map`.",
    "sampler": "Use `shuffle`, `weights` or `distributed`, or load a `subset`.",
    "generator": "Pass `seed`.",
}
