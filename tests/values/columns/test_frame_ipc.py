import polars as pl
import pytest

from monoidal.values.columns.conversion import concat_frames
from monoidal.values.columns.frame_ipc import deserialize_frame, serialize_frame


def test_concatenated_mixed_types_round_trip():
    frames = [pl.DataFrame({"a": [2**53 + 1], "b": [None]}), pl.DataFrame({"a": [0.5], "c": ["x"]})]
    actual = deserialize_frame(serialize_frame(concat_frames(frames)))
    assert actual.rows() == [(2**53 + 1, None, None), (0.5, None, "x")]


def test_serialized_slice_excludes_parent_buffers():
    frame = pl.DataFrame({"text": ["x" * 50 + str(n) for n in range(10_000)]})
    assert len(serialize_frame(frame.slice(5, 2))) < 1000


@pytest.mark.parametrize("name", ["n", "", "*", "^a$"])
@pytest.mark.parametrize("extreme", [None, -128, 2**31, -(2**63)])
def test_narrowed_integers_round_trip(name, extreme):
    frame = pl.DataFrame({"text": ["a"] * 5000, name: [extreme, None, *[1] * 4998]})
    restored = deserialize_frame(serialize_frame(frame, narrows=True))
    assert restored.schema == frame.schema
    assert restored.rows() == frame.rows()


def test_small_integers_take_fewer_bytes():
    assert len(serialize_frame(pl.DataFrame({"n": range(10_000)}), narrows=True)) < 3 * 10_000
