"""The options that every scheme takes."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from shardmill.base.checks import Checked, Within
from shardmill.base.errors import ShardmillError

Count = Annotated[int, Within(1)]
ClientCount = Annotated[int, Within(1, 10_000_000)]
RowCounts = Annotated[list[int], Within(1, 2**40)]
Fraction = Annotated[float, Within(0, 1)]
Positive = Annotated[float, Within(1e-12)]
Positives = Annotated[float | list[float], Within(1e-12)]
Order = Literal["random", "sorted"]


@dataclass(frozen=True, kw_only=True)
class Common(Checked):
    """Options of every partition scheme."""

    seed: Annotated[int, Within(0, 2**64)] = 0
    """Decides every draw."""
    label: str | None = None
    """The column whose values count as classes. By default the dataset's class labels."""
    min_size: Count = 1
    """The least number of train rows on a client."""
    test: Literal["matching", "even", "none"] = "matching"
    """How the dataset's other splits are dealt: like each client's train rows, evenly, or not."""
    validation: Annotated[float, Within(0, 0.99)] = 0.0
    """The fraction of each client's train rows that is held out as its `validation` split."""
    overlap: Fraction = 0.0
    """The fraction of each client's train rows that the next client has too."""
    stable: bool = False
    """Keep rows with their clients as the data grows. For `iid`, `dirichlet` and `natural`."""
    key: str | None = None
    """With `stable`, the column that identifies a row. By default, the model's input does."""
    noise: float = 0.0
    """The deviation of Gaussian noise on the last client's images or features. The first client
    has none, and it grows evenly between them. Integer images count as scaled to 0..1."""
    rotation: Annotated[float | list[float], Within(-360, 360)] = 0.0
    """Degrees anticlockwise. Client `i`'s images turn `i` times this far; a list gives the
    angles themselves, and repeats."""
    label_noise: Annotated[float | list[float], Within(0, 1)] = 0.0
    """The share of each client's train rows that get a wrong label. A list gives each client's
    own, and repeats."""
    label_noise_max: Fraction | None = None
    """Draw each client's share of wrong labels uniformly between `label_noise` and this."""
    label_flip: Literal["symmetric", "pairwise"] = "symmetric"
    """Whether a wrong label is any other class, or always the next one."""
    imbalance: Annotated[float, Within(1)] = 1.0
    """Drop train rows first, so that the classes' sizes fall off exponentially and the largest is
    this many times the smallest."""

    def __post_init__(self) -> None:
        super().__post_init__()
        least = max(self.label_noise) if isinstance(self.label_noise, list) else self.label_noise
        if self.label_noise_max is not None and self.label_noise_max < least:
            raise ShardmillError("`label_noise_max` is below `label_noise`. Raise it.")
        if self.label_flip != "symmetric" and not (least or self.label_noise_max):
            raise ShardmillError("`label_flip` needs a share of wrong labels. Add `label_noise`.")


@dataclass(frozen=True, kw_only=True)
class Clients(Checked):
    """The number of clients."""

    clients: ClientCount
    """The number of clients."""


def require_each(name: str, values: list[Any], count: int, per: str = "client") -> None:
    """Raise unless a list option has a value for each of `count` things."""
    if len(values) != count:
        raise ShardmillError(
            f"`{name}` has {len(values):,} values and needs {count:,}, one for each {per}."
        )


def client_count(options: Any, *lists: str) -> int:
    """The number of clients, which one of these list options may give in place of `clients`."""
    for name in lists:
        if values := getattr(options, name):
            require_each(name, values, options.clients or len(values))
            if name == "shares" and not any(values):
                raise ShardmillError("`shares` has only zeros. Give at least one client a share.")
            return len(values)
    if options.clients is None:
        raise ShardmillError("Add the option `clients`.")
    return int(options.clients)
