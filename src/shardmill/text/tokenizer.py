"""One face for pretrained, word and character tokenizers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.store.columns import Ragged
from shardmill.text.chat_template import ChatTemplate
from shardmill.text.template import Template

TOKENIZER = "tokenizer"
"""The asset from which transformers can load a dataset's tokenizer."""


def no_chat_template() -> NoReturn:
    raise ShardmillError(
        "`chat` needs a fast tokenizer with a chat template. Choose that of an instruction-tuned "
        "model, or set `chat_template` on this one and give the folder that you save it in."
    )


@dataclass(frozen=True, kw_only=True)
class Tokenizer:
    """What the stage needs of a tokenizer. Safe to share among threads."""

    texts: Callable[[pa.Array], Ragged]
    """The ids of each text, with no special tokens added."""
    words: Callable[[pa.Array], Ragged]
    """The same for single words, each encoded as it would be after a space."""
    template: Callable[[int], Template]
    """How to join that many texts."""
    target_template: Callable[[], Template]
    """The special tokens around the text that an encoder-decoder writes."""
    tokens: Callable[[], list[str]]
    """The spelling of each id."""
    size: int
    pad: int
    unknown: int | None
    start: int | None = None
    """The token that opens a row, as `[CLS]`."""
    separator: int | None = None
    bos: int | None = None
    eos: int | None = None
    """The tokens that begin and end a document, if the tokenizer names them."""
    token_types: bool = False
    """Whether the model takes `token_type_ids`."""
    truncate: str = "end"
    limit: int | None = None
    """The most tokens that the model takes."""
    chat: Callable[[], ChatTemplate] = no_chat_template
    own_call: Callable[..., Any] | None = None
    """Calls a transformers tokenizer that has its own code for special tokens and truncation,
    and must therefore be given all of a row's texts at once."""
    reopen: tuple[Any, ...] = field(default=(), repr=False)
    """A function and its arguments, which give this tokenizer in another process."""

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reopen

    @property
    def fingerprint(self) -> object:
        """Equal only for tokenizers that give the same ids, wherever they are saved."""
        return [argument for argument in self.reopen[1] if not isinstance(argument, Path)]

    @property
    def dtype(self) -> np.dtype:
        return np.min_scalar_type(self.size - 1)
