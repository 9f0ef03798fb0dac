"""Rows that look like padding, totals or a header, through `Write` and `Read`."""

import apache_beam as beam
import polars as pl
import pytest

from monoidal import pipelines as mp
from tests.support.pipelines import collect_elements, collect_rows
from tests.support.tables import to_multiset


def write_and_read(frame, path, format):
    write = mp.Write(path, format=format)
    collect_elements(lambda pipeline: pipeline | beam.Create([mp.Batch(frame)]) | write)
    return to_multiset(collect_rows(lambda pipeline: pipeline | mp.Read(path)))


@pytest.mark.parametrize("format", ["csv", "tsv"])
@pytest.mark.parametrize(
    "columns",
    [
        {"n": [1, None, 2], "s": ["a", None, "b"]},
        {"n": [1, None, None], "s": ["", "", None]},
        {"n": [None], "s": [None]},
        {"n": [None, None], "s": [None, None]},
        {"n": [None, 1, None, None], "s": [None, "a", None, None]},
        {"s": ["a", None, " ", None, None]},
        {"s": ["a", "", None, "", 'b"c', "d\n\ne"]},
        {"s": ["", None]},
        {"s": [""]},
        {"s": [""] * 70_000 + ["a", None]},
        {"s": ["a,b", "a\tb", "", None]},
        {"s": ["1.50", "", None]},
        {"s": ["1e5", None]},
        {"a": ["1", "2"], "b": ["TRUE", None]},
        {"unit price": ["1.50", None], "sold on": ["2024-01-31", None]},
        {"n": [1, 2], "s": ["1", "NA"], "t": ["NA", "some text"]},
        {"k": [1, None], 'f("a",\tb)': [2, None]},
    ],
    ids=lambda columns: str(columns)[:60],
)
def test_file_keeps_rows(tmp_path, columns, format):
    frame = pl.DataFrame(columns)
    assert write_and_read(frame, f"{tmp_path}/t.{format}", format) == to_multiset(frame.to_dicts())


@pytest.mark.parametrize(
    "columns",
    [
        {"k": ["a", "b", "Total", None, None], "7": [1, 2, 3, None, None]},
        {"tags": ["a;b", "c;1", "tags", "d;2"]},
    ],
    ids=str,
)
def test_shards_are_never_ambiguous(tmp_path, columns):
    frame = pl.DataFrame(columns)
    assert write_and_read(frame, f"{tmp_path}/shards/", "csv") == to_multiset(frame.to_dicts())
