"""Arrow arrays as NumPy, against Arrow's own conversions."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from shardmill.ingest.arrow import coded, first_rows, from_arrow, joined

TEXTS = st.lists(st.none() | st.text("abé", max_size=2), max_size=8) | st.lists(
    st.sampled_from("ab")
)


@given(TEXTS, st.integers(0, 2))
def test_codes_are_in_order_of_appearance(texts, start):
    values, codes = coded(pa.array(texts, pa.string())[start:])
    texts, values = texts[start:], values.to_pylist()
    assert values == list(dict.fromkeys(texts))
    assert [values[code] for code in codes] == texts
    assert first_rows(codes).tolist() == list(map(texts.index, values))


@given(st.lists(TEXTS, min_size=1, max_size=3))
def test_chunks_of_text_join(chunks):
    column = pa.chunked_array([pa.array(["x", *texts], pa.string())[1:] for texts in chunks])
    assert joined(column).strings() == [text or "" for texts in chunks for text in texts]


@given(
    st.lists(st.none() | st.integers(0, 1)), st.sampled_from(["int8", "uint64", "float32", "bool"])
)
def test_numbers_with_gaps(values, kind):
    array = pa.array([1, *values]).cast(kind)[1:]
    found, expected = from_arrow(array), array.to_numpy(zero_copy_only=False)
    np.testing.assert_array_equal(found, expected, strict=True)
