import datetime as dt
import errno
import io
import math
import sys
import time
import zipfile
from decimal import Decimal
from xml.etree import ElementTree

import openpyxl
import polars as pl
import pytest
from openpyxl.utils.escape import unescape

from monoidal._internal.errors import MonoidalError
from monoidal.formats.writers.output_schema import OutputSchema
from monoidal.formats.writers.table_writer import validate_format, write_table
from monoidal.values.columns.conversion import to_column, to_object_column
from tests.support.written_tables import write_frames


def write_values(values, name="v"):
    return write_frames([pl.DataFrame({name: to_column(values)})], "xlsx")


def read_cells(data):
    return [cell for row in openpyxl.load_workbook(io.BytesIO(data)).active for cell in row]


@pytest.mark.parametrize(
    "text",
    [
        *("=1+1", "+1", "-1", "@SUM(A1)", "{=1+1}", "\t=1", "https://example.com", "mailto:a@b.c"),
        *("007", "1e5", "TRUE", "2020-01-01", "#N/A", " padded ", "a\nb", "<r>&</r>", "é😀"),
        pytest.param("x" * 32_767, id="longest"),
    ],
)
def test_text_is_a_text_cell_in_header_and_body(text):
    cells = read_cells(write_values([text], name=text))
    assert [(cell.data_type, cell.value, cell.hyperlink) for cell in cells] == [
        ("s", text, None)
    ] * 2


@pytest.mark.parametrize(
    "text", ["", "a\0b\x1b", "a\r\nb", "\uffff", "_x0041_", "_x0041_x0042_", "_x000D_\r"]
)
def test_control_characters_are_escaped(text):
    """openpyxl leaves the escapes of inline strings, so the XML is read."""
    xml = zipfile.ZipFile(io.BytesIO(write_values([text]))).read("xl/worksheets/sheet1.xml")
    runs = ElementTree.fromstring(xml).findall(".//{*}c[@r='A2']//{*}t")
    assert runs
    assert "".join(unescape(run.text or "") for run in runs) == text


UNCHANGED = [
    *(0, -5, 10**15 - 1, 0.1 + 0.2, 1e22, -1.2345678901234567e-300, sys.float_info.max, True),
    *(dt.datetime(1900, 3, 1), dt.datetime(9999, 12, 31, 23, 59, 59, 999000)),
    *(dt.time(0), dt.time(23, 59, 59, 1000)),
]
CONVERTED = [
    (Decimal("19.990"), 19.99),
    (dt.date(2020, 2, 29), dt.datetime(2020, 2, 29)),
    (10**15, "1000000000000000"),
    (-(2**200), str(-(2**200))),
    (Decimal("12345678901234567.89"), "12345678901234567.89"),
    (math.nan, "NaN"),
    (-math.inf, "-inf"),
    (5e-324, "5e-324"),
    (dt.date(1899, 12, 31), "1899-12-31"),
    (dt.datetime(1900, 2, 28, 1), "1900-02-28T01:00:00"),
    (dt.datetime(2020, 1, 1, 0, 0, 0, 1), "2020-01-01T00:00:00.000001"),
    (dt.datetime(2020, 1, 1, tzinfo=dt.UTC), "2020-01-01T00:00:00Z"),
    (dt.time(0, 0, 0, 1), "00:00:00.000001"),
    (dt.timedelta(days=1), "P1D"),
    (b"hi", "aGk="),
    ({"a": [1]}, '{"a":[1]}'),
    (None, None),
]
CELLS = [*((value, value) for value in UNCHANGED), *CONVERTED]


@pytest.mark.parametrize(("value", "expected"), CELLS, ids=repr)
def test_no_value_is_altered(value, expected):
    _, cell = read_cells(write_values([value]))
    assert cell.value == expected
    assert isinstance(cell.value, bool) == isinstance(expected, bool)


def test_cells_of_mixed_column_equal_those_of_typed_columns():
    values, expected = zip(*CELLS, strict=True)
    cells = read_cells(write_frames([to_object_column(values, "v").to_frame()], "xlsx"))
    assert [cell.value for cell in cells] == ["v", *expected]


def test_bytes_depend_on_neither_batches_nor_clock():
    frame = pl.DataFrame(
        {"0": ["=a", None, "long text " * 3], "1": [dt.date(2020, 1, 1), None, None]}
    )
    outputs = io.BytesIO(), io.BytesIO()
    schema = OutputSchema.from_names(["a", "b"])
    write_table(outputs[0], [frame], schema, "xlsx")
    time.sleep(2.1)  # A ZIP file stores times to two seconds.
    write_table(outputs[1], frame.iter_slices(1), schema, "xlsx")
    assert outputs[0].getvalue() == outputs[1].getvalue()


def test_table_without_rows_has_its_header():
    assert [cell.value for cell in read_cells(write_values([]))] == ["v"]


def test_too_many_rows_are_rejected_before_the_rest_is_read():
    def iter_frames():
        yield pl.int_range(1_048_576, eager=True).to_frame()
        pytest.fail("a frame past the limit was requested")

    with pytest.raises(OSError, match="at most 1,048,575 rows"):
        write_table(io.BytesIO(), iter_frames(), OutputSchema.from_names(["v"]), "xlsx")


def test_too_many_columns_are_rejected():
    schema = OutputSchema.from_names(map(str, range(16_385)))
    with pytest.raises(OSError, match="at most 16,384 columns"):
        write_table(io.BytesIO(), [], schema, "xlsx")


@pytest.mark.parametrize("text", ["x" * 32_768, "😀" * 16_384], ids=["ascii", "astral"])
def test_text_longer_than_a_cell_is_rejected(text):
    with pytest.raises(OSError, match="row 3, column 'v' is longer than the 32,767 characters"):
        write_values(["short", text])


def test_text_that_cannot_be_escaped_is_rejected():
    with pytest.raises(OSError, match="row 2, column 'v' has both control characters"):
        write_values(["_x0041\x01"])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_full_disk_raises_its_own_error():
    class FullFile(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space left"):
        write_table(FullFile(), [], OutputSchema.from_names(["v"]), "xlsx")


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "xlsxwriter", None)
    with pytest.raises(MonoidalError, match=r"monoidal\[xlsx\]"):
        validate_format("xlsx")
