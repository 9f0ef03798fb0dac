"""Small tables that resemble titles, totals, headers and other types are read back unchanged."""

import json
import random
from datetime import date

import polars as pl
import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.values.column_uses import ColumnUses, Use
from monoidal.values.columns.conversion import to_object_column
from tests.support.written_tables import write_frames

WORDS = ["id", "name", "x y", "trail ", "a;b", "a|b", "# c", "Total", "sep=;"]
LITERALS = ["1", "2023", "2024", "2024-01-31", "true", "NA"]
NAMES_WITH_QUOTES = ["a,b\tc", 'q"', "l\nm", " lead", "\ufeffb"]
VALUE_SETS = [
    ["tea", "Total", "All", "a;b", "x\ty\nz", "", " ", "NA", "id", "name", "#x", "kg", "a,b"],
    [0, 1, 2, 3, 6],
    [1.5, 3.0],
    ["Total", "a"],
    ["id", "name"],
    ["3.10", "3.9"],
    ["1/2/03", "4/5/06"],
    ["1,234", "5,678"],
    ["1.50", "NA"],
    ["2024-01-31", "2024-02-01"],
    ["2024-01-31", "2024-01-31 10:30"],
    ["a;b", "c;d"],
    ["1", "2", "x"],
    ["NA"],
    [""],
]


def make_table(generator, names):
    row_count = generator.choice([1, 2, 3, 5])
    null_fraction = generator.choice([0, 0, 0.3])
    columns = {}
    for name in names:
        choices = pl.Series(generator.choice(VALUE_SETS))
        indices = [
            None if generator.random() < null_fraction else generator.randrange(len(choices))
            for _ in range(row_count)
        ]
        columns[name] = choices.gather(pl.Series(indices, dtype=pl.UInt32))
    return pl.DataFrame(columns)


def write_and_read(read_frame, table, format, use):
    data = write_frames([table], format)
    assert write_frames(table.iter_slices(2), format) == data
    return read_frame(data, suffix=f".{format}", uses=ColumnUses(common=use))


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("format", ["csv", "tsv", "jsonl"])
def test_table_is_read_back(read_frame, format, seed):
    """The header has a word and another name that need no quotes, so its mark is certain."""
    generator = random.Random(f"{format} {seed}")
    names = [generator.choice(WORDS), generator.choice(["k", *LITERALS])]
    names += generator.sample(NAMES_WITH_QUOTES, generator.randrange(2))
    table = make_table(generator, generator.sample(names, len(names)))
    actual = write_and_read(read_frame, table, format, generator.choice([Use.COPIED, Use.KEY]))
    assert (actual.columns, actual.rows()) == (table.columns, table.rows())


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("format", ["csv", "tsv"])
def test_table_with_any_header_is_read_back_or_rejected(read_frame, format, seed):
    """Under some headers, other writers produce the same bytes for another table."""
    generator = random.Random(f"{format} {seed}")
    names = generator.sample(WORDS + LITERALS + 2 * NAMES_WITH_QUOTES, generator.randint(1, 2))
    table = make_table(generator, names)
    try:
        actual = write_and_read(read_frame, table, format, Use.KEY).rows()
    except MonoidalError as error:
        actual = str(error)
    assert actual == table.rows() or "; give `" in actual


@pytest.mark.parametrize(
    "columns",
    [
        {"id": [1, 2], "a,b": ["1.50", "TRUE"]},
        {"a,b": ["3.10", "3.9"], "c,d": ["2024-01-31", "NA"]},
        {"a,b": ["1", "", None]},
        {"k": ["a", "b", "Total"], "a,b": [1, 2, 3]},
        {"tags": ["a;b", "c;d"]},
        {"k": ["a", "k"], "v": ["b", "v"]},
        {"0": [0, 3], "1": [1, 4]},
        {"k": [None, "a", "b", "c"], "weight": ["kg", "1", "2", "3"]},
    ],
    ids=str,
)
def test_ambiguous_layout_is_read_back(read_frame, columns):
    table = pl.DataFrame(columns)
    assert write_and_read(read_frame, table, "csv", Use.KEY).to_dict(as_series=False) == columns


@pytest.mark.parametrize("use", [Use.COPIED, Use.KEY, Use.ORDERED, Use.UNKNOWN])
@pytest.mark.parametrize("to_column", [pl.Series, to_object_column])
def test_json_distinguishes_dates_from_their_text(read_frame, to_column, use):
    row = {"day": date(2024, 1, 31), "text": "2024-01-31"}
    table = pl.DataFrame({name: to_column([value]) for name, value in row.items()})
    assert json.loads(write_frames([table], "jsonl")) == dict.fromkeys(row, "2024-01-31")
    assert write_and_read(read_frame, table, "jsonl", use).to_dicts() == [row]
