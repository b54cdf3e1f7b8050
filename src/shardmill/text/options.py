"""The options of tokenizing."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from shardmill.base.errors import ShardmillError
from shardmill.readers.text_files import UTF8, Encoding

WORDS, CHARACTERS = "words", "characters"

Count = Annotated[int, Field(gt=0, lt=2**31)]


@dataclass(frozen=True, kw_only=True)
class Embed:
    """Store a transformers encoder's output for each token, as the column `embedding`."""

    model: str | None = None
    """A model's name on the hub, or its folder. By default, that of the tokenizer."""
    revision: str | None = None
    """The model's branch, tag or commit on the hub."""
    layer: int = -1
    """Which hidden state to keep: 0 is the input embedding, -1 the last layer."""
    dtype: Literal["float32", "float16"] = "float32"
    """The type to store."""
    device: str = "cpu"
    """Where the model runs, such as `cuda`."""


@dataclass(frozen=True, kw_only=True)
class Tokenizing:
    """How text becomes ids."""

    tokenizer: Annotated[str, Field(min_length=1)]
    """`words`, `characters`, or a Hugging Face tokenizer's name or folder."""
    max_length: Count | None = None
    """The most tokens in a row, special ones included. By default nothing is cut."""
    max_target_length: Count | None = None
    """The same for the `labels` that `target` gives."""
    truncate: Literal["end", "start"] | None = None
    """Which side a long text loses; `start` keeps the newest context. By default the tokenizer's
    own side, which is `end` for most."""
    separate: bool = False
    """Encode each text column by itself, as `COLUMN_ids`, instead of joining the columns."""
    streams: list[Literal["word_ids", "full_ids", "chars"]] = field(default_factory=list)
    """More views of each token: its id among the train tokens that have a vector, its id among
    all train tokens, and its characters."""
    token_chars: Annotated[int, Field(gt=0, le=256)] = 16
    """The characters kept of each token in the `chars` stream."""
    vectors: str | None = None
    """A GloVe, fastText or word2vec text file, to save as an embedding matrix."""
    vectors_encoding: Encoding = UTF8
    """The encoding of `vectors`, which seldom comes from where the input does."""
    resources: list[str] = field(default_factory=list)
    """Text or JSON files with a value for each row, to serve with the rows."""
    checksums: dict[str, str] = field(default_factory=dict)
    """By path, the `sha256:…` of each side file or folder that lies outside `input`."""
    keep_text: bool = False
    """Store the text beside its ids."""
    window: Count | None = None
    """Store each text whole and serve windows of this many tokens, for next-token prediction."""
    stride: Count = 1
    """The tokens from the start of one window to the start of the next."""
    targets: Literal["next", "shifted"] = "next"
    """A window's label: the one token after it, or the token after each of its tokens."""
    join: str | None = None
    """A column, such as a role's name. Rows in a run with one value become one text, with a line
    end between them."""
    max_spans: Annotated[int, Field(gt=0, le=64)] = 3
    """With `reader: rewrite`, the most spans kept for a word."""
    long_utterances: Literal["refuse", "drop"] = "refuse"
    """With `reader: rewrite`, what to do with a row whose utterance alone is over `max_length`."""


@dataclass(frozen=True, kw_only=True)
class Pretrained:
    """With a Hugging Face tokenizer."""

    revision: str | None = None
    """The branch, tag or commit on the hub. The commit that was used is recorded."""
    embed: Embed | bool | str = False
    """Cache an encoder's output: `true`, a model's name or folder, or a mapping of options."""


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """With `tokenizer: words` or `characters`, whose vocabulary comes from the train split."""

    lowercase: bool = False
    """Lower-case the text first."""
    min_count: Count = 1
    """A token that is rarer than this in train becomes `<unk>`."""
    max_size: Annotated[int, Field(gt=2, lt=2**31)] | None = None
    """The most ids, `<pad>` and `<unk>` included. The most frequent tokens are kept."""
    punctuation: Literal["split", "keep"] = "split"
    """`keep` ends words at white space alone, for text that is tokenized already."""
    alphabet: Annotated[str, Field(min_length=1)] | None = None
    """With `characters`, the characters in order of id, instead of those of the train split."""

    def __post_init__(self) -> None:
        if self.alphabet and len(set(self.alphabet)) < len(self.alphabet):
            raise ShardmillError("`alphabet` has a character twice. Give each once.")
        if self.alphabet and (self.max_size or self.min_count > 1):
            raise ShardmillError("`alphabet` is the vocabulary. Drop `min_count` and `max_size`.")
