"""Hugging Face tokenizers and models, by name or from a folder."""

from functools import cache, lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers.pre_tokenizers import ByteLevel

from shardmill.base.errors import ShardmillError
from shardmill.store.checksums import describe_file
from shardmill.store.columns import Ragged
from shardmill.text.chat_template import ChatTemplate
from shardmill.text.pieces.encoder import encoder, ragged_ids
from shardmill.text.template import Template
from shardmill.text.tokenizer import Tokenizer, no_chat_template


def load(kind: str, name: str | Path, revision: str | None, **options: Any) -> Any:
    """`transformers.KIND.from_pretrained`, which never runs code that comes with a model."""
    import transformers

    try:
        # With no network, the hub's client tries each file for long before it uses its cache.
        if commit(name, revision) and not hub_answers():
            options["local_files_only"] = True
        return getattr(transformers, kind).from_pretrained(
            str(name), revision=revision, trust_remote_code=False, **options
        )
    except Exception as error:  # The hub, the parsers and each model's class have their own kinds.
        cause = str(error).strip().partition("\n")[0]
        raise ShardmillError(
            f"transformers cannot load {str(name)!r}: {cause}\nGive a name from the Hugging Face "
            "hub (and check the network and `revision`) or a folder that `save_pretrained` "
            "wrote. The built-in tokenizers are `words` and `characters`."
        ) from error


def hub_answers() -> bool:
    """Whether one request reaches the Hugging Face hub."""
    from huggingface_hub import constants, get_session

    try:
        get_session().head(constants.ENDPOINT, timeout=10)
    except Exception:  # The HTTP library, and so its errors, differ between the client's releases.
        return False
    return True


def commit(name: str | Path, revision: str | None) -> str | None:
    """The hub's commit that is in the cache, as after `load`; None for a folder."""
    from huggingface_hub import try_to_load_from_cache

    files = () if isinstance(name, Path) else ("tokenizer_config.json", "config.json")
    for file in files:
        if isinstance(path := try_to_load_from_cache(str(name), file, revision=revision), str):
            return Path(path).parent.name
    return None


def open_pretrained(name: str | Path, revision: str | None, words: bool, copy: Path) -> Tokenizer:
    """Load a tokenizer, for text that is split into `words` or not, and save it as `copy`."""
    loaded = load("AutoTokenizer", name, revision, **({"add_prefix_space": True} if words else {}))
    # Given a folder with no vocabulary, transformers makes a tokenizer that knows no word.
    if len(loaded) <= len(loaded.all_special_ids) + 1:
        raise ShardmillError(f"{name} has no vocabulary. Save the tokenizer there, whole.")
    first = getattr(getattr(loaded, "backend_tokenizer", None), "pre_tokenizer", None)
    if words and isinstance(first, ByteLevel):  # Classes such as ModernBERT's ignore the argument.
        first.add_prefix_space = True
    for key in ("is_local", "local_files_only"):  # These differ from one run to the next.
        loaded.init_kwargs.pop(key, None)
    if loaded.padding_side == "left":  # A class's own choice is not saved, and loaders need it.
        loaded.init_kwargs["padding_side"] = "left"
    loaded.save_pretrained(copy)
    version = tuple(describe_file(file) for file in sorted(copy.iterdir()) if file.is_file())
    return _wrap(loaded, (reopen_pretrained, (copy, version)))


@lru_cache(maxsize=2)
def reopen_pretrained(folder: Path, version: object) -> Tokenizer:
    """A saved tokenizer, loaded once in each process for each `version` of the folder."""
    return _wrap(load("AutoTokenizer", folder, None), (reopen_pretrained, (folder, version)))


def _wrap(loaded: Any, reopen: tuple[Any, ...]) -> Tokenizer:
    # A call leaves the backend without the padding and truncation that its file may ask for.
    spaced, bare = loaded([" a", "a"], add_special_tokens=False)["input_ids"]
    plain, lock = _is_plain(loaded), Lock()

    def call(*texts: list[str], side: str = "end", **options: Any) -> Any:
        with lock:  # A call keeps its options in the tokenizer.
            loaded.truncation_side = "right" if side == "end" else "left"
            return loaded(*texts, verbose=False, **options)

    @cache
    def tokens() -> list[str]:
        spellings = {number: token for token, number in sorted(loaded.get_vocab().items())}
        return [spellings.get(number, "") for number in range(size)]

    def by_own_code(texts: pa.Array) -> Ragged:
        strings = texts.fill_null("").to_pylist()
        rows = call(strings, add_special_tokens=False)["input_ids"] if strings else []
        return ragged_ids(rows, dtype)

    def after_spaces(words: pa.Array) -> Ragged:
        return texts(pc.utf8_replace_slice(words, 0, 0, " "))

    def as_target(text: str, **options: Any) -> Any:
        return loaded(text_target=text, **options)

    chats = plain and loaded.chat_template
    size = max(len(loaded), max(loaded.get_vocab().values()) + 1)
    dtype = np.min_scalar_type(size - 1)
    texts = encoder(loaded.backend_tokenizer, dtype) if plain else by_own_code
    return Tokenizer(
        texts=texts,
        words=texts if spaced == bare or not plain else after_spaces,
        template=cache(partial(Template.learn, loaded)),
        target_template=partial(Template.learn, as_target, 1),
        tokens=tokens,
        size=size,
        pad=_first(loaded.pad_token_id, loaded.eos_token_id) or 0,
        unknown=loaded.unk_token_id,
        start=_first(loaded.cls_token_id, loaded.bos_token_id),
        separator=_first(loaded.sep_token_id, loaded.eos_token_id),
        bos=loaded.bos_token_id,
        eos=loaded.eos_token_id,
        token_types="token_type_ids" in loaded.model_input_names,
        truncate="end" if loaded.truncation_side == "right" else "start",
        limit=loaded.model_max_length if loaded.model_max_length < 2**31 else None,
        chat=cache(partial(ChatTemplate, loaded)) if chats else no_chat_template,
        own_call=None if plain else call,
        reopen=reopen,
    )


def _is_plain(loaded: Any) -> bool:
    """Whether calling the tokenizer does no more than call its `tokenizers` backend."""
    from transformers import TokenizersBackend

    return isinstance(loaded, TokenizersBackend) and all(
        getattr(type(loaded), method) is getattr(TokenizersBackend, method)
        for method in ("__call__", "_encode_plus")
    )


def _first(*ids: int | None) -> int | None:
    return next((number for number in ids if number is not None), None)
