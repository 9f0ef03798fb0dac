import random

import pyarrow as pa
import pytest

from monoidal.values.columns import string_views
from monoidal.values.columns.arrow_conversion import column_from_arrow


@pytest.fixture(autouse=True)
def convert_small_chunks(monkeypatch):
    monkeypatch.setattr(string_views, "_MIN_ROWS_PER_CHUNK", 1)


@pytest.mark.parametrize("string_type", [pa.string(), pa.large_string()], ids=str)
@pytest.mark.parametrize(("start", "length"), [(0, 200), (3, 150), (1, 2), (199, 1)])
def test_views_equal_those_of_pyarrow(string_type, start, length):
    generator = random.Random(0)
    texts = ["".join(generator.choices("abé", k=index % 18)) for index in range(200)]
    array = pa.array([None if text == "a" else text for text in texts[:-1]] + ["z"], string_type)
    array = array.slice(start, length)
    (views,) = string_views.to_string_views([array])
    views.validate(full=True)  # It checks the prefixes and the zero padding.
    assert views == array.cast(pa.string_view())
    assert column_from_arrow(array).to_list() == array.to_pylist()


def test_chunks_keep_one_type():
    chunks = pa.chunked_array([["a", None], ["", ""], []])
    assert column_from_arrow(chunks).to_list() == ["a", None, "", ""]
