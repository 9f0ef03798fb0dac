import csv
import gzip
import io
import random
from unittest import mock

import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.formats.readers.delimited.delimited_syntax import DelimitedSyntax
from monoidal.formats.readers.text import blocks, text_file, text_reader


def make_random_rows(rng):
    fragments = ["x", "x", "é", ",", '"', '""', "\n", "\r\n", "a,b\n", ',"']
    return [
        ["x" + str(index), *("".join(rng.choices(fragments, k=rng.randint(1, 3))) for _ in "bc")]
        for index in range(rng.randint(1, 8))
    ]


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("split_range", [(3, 9), (10, 40), (1000, 1000)])
def test_records_do_not_depend_on_split_boundaries(read_frame, monkeypatch, split_range, seed):
    rng = random.Random(seed)
    rows = make_random_rows(rng)
    text = io.StringIO()
    csv.writer(text, lineterminator=rng.choice(["\n", "\r\n"])).writerows([list("abc"), *rows])
    # With so short a look-behind, many estimates of a split's first record are wrong.
    monkeypatch.setattr(blocks, "_LOOK_BEHIND_BYTES", 2)
    options = {"split_bytes": rng.randint(*split_range), "types": dict.fromkeys("bc", "text")}
    assert read_frame(text.getvalue(), **options).rows() == list(map(tuple, rows))


@pytest.mark.parametrize("seed", range(25))
def test_bad_rows_do_not_depend_on_split_boundaries(read_with_bad_rows, monkeypatch, seed):
    rng = random.Random(seed)
    text = '"a","b"\nx,y\n' + "".join(
        rng.choices(["x", "y,", ",", '"', '"', "\n", "\n", "x,y\n"], k=40)
    )
    options = {"delimiter": ",", "types": dict.fromkeys("ab", "text")}
    options |= {"empty_rows": "drop", "header": True, "skip_lines": 0}
    monkeypatch.setattr(blocks, "_LOOK_BEHIND_BYTES", 2)
    rows, bad_rows = read_with_bad_rows(text, **options)
    options |= {"split_bytes": rng.randint(4, 20), "single_worker": seed % 2}
    split_rows, split_bad_rows = read_with_bad_rows(text, **options)
    assert split_rows == rows
    assert [row[1:] for row in split_bad_rows] == [row[1:] for row in bad_rows]
    records = [row for row in csv.reader(io.StringIO(text)) if any(row)][1:]
    expected_rows = iter(tuple(cell or None for cell in row) for row in records)
    assert all(row in expected_rows for row in rows)
    assert len(rows) + len(bad_rows) >= len(records)


def test_compressed_file_is_read_in_bounded_blocks(read_results, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 50_000)
    monkeypatch.setattr("monoidal.formats.readers.text.records.BLOCK_BYTES", 50_000)
    text = "n,note\n" + "".join(f'{n},"two\nlines"\n' for n in range(30_000)) + "0.5,x\ny\n"
    results = read_results(gzip.compress(text.encode()), collects_bad_rows=True)
    assert len(results) > 5
    assert [n for result in results for n in result.frame["n"]] == [*range(30_000), 0.5]
    assert [row.line for result in results for row in result.bad_rows] == [60_003]


@pytest.mark.parametrize("single_worker", [False, True])
def test_unaligned_split_with_many_errors_is_rescanned(
    read_with_bad_rows, monkeypatch, single_worker
):
    monkeypatch.setattr(text_reader, "_MAX_UNALIGNED_ERRORS", 2)
    text = "a,b\n" + "1,2\n" * 5 + "x\n1,2\n" * 20
    rows, bad_rows = read_with_bad_rows(text, split_bytes=30, single_worker=single_worker)
    assert (rows, [row.line for row in bad_rows]) == ([(1, 2)] * 25, list(range(7, 47, 2)))


def test_line_and_quoted_field_limits_are_enforced(read_frame, monkeypatch):
    monkeypatch.setattr(text_file, "_MAX_LINE_BYTES", 1 << 20)
    monkeypatch.setattr(text_file, "_MAX_QUOTED_FIELD_BYTES", 1 << 20)
    with pytest.raises(MonoidalError, match="line over the limit of 1 MiB"):
        read_frame("a\n" + "x" * (3 << 20))
    with pytest.raises(MonoidalError, match="not closed within the limit of 1 MiB"):
        read_frame('a,b\n1,2\n1,"' + ("x" * 99 + "\n") * 30_000)


def test_file_column_holds_path_of_each_row(read_frame):
    frame = read_frame("a\n1\n\n2\n", "a\n", "a\n3\n", file_column="file")
    assert [(a, path[-7:]) for a, path in frame.rows()] == [
        (1, "000.csv"),
        (2, "000.csv"),
        (3, "002.csv"),
    ]


@pytest.mark.parametrize(
    ("cache_bytes", "expected_parse_counts"), [(1 << 20, [10]), (4000, range(11, 20)), (0, [20])]
)
def test_single_worker_reparses_only_uncached_splits(
    read_frame, monkeypatch, cache_bytes, expected_parse_counts
):
    parse_spy = mock.create_autospec(DelimitedSyntax.parse, side_effect=DelimitedSyntax.parse)
    monkeypatch.setattr(DelimitedSyntax, "parse", parse_spy)
    monkeypatch.setattr(text_reader, "_MAX_CACHED_BYTES", cache_bytes)
    text = "n\n" + "".join(f"{n}\n" for n in range(1000, 1499)) + "2.5\n"
    frame = read_frame(text, single_worker=True, split_bytes=251)
    assert frame["n"].to_list() == [*range(1000, 1499), 2.5]
    assert parse_spy.call_count in expected_parse_counts
