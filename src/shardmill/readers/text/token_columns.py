"""Columns with a value for each token, as tokenizing and the `nli-hdf5` reader both make them."""

from shardmill.store.columns import Traits

EMBEDDING = "embedding"

TOKENS = "tokens"
"""The group of the columns that have a value for each of `input_ids`."""


def ids(pad: int = 0, group: str = TOKENS, mask: str | None = None) -> Traits:
    return Traits(role="ids", served=True, pad=pad, group=group, mask=mask)


def encoder_output(separate: bool) -> Traits:
    """Beside `input_ids` the column shares their mask."""
    return Traits(served=True, group=TOKENS, mask="embedding_mask" if separate else None)
