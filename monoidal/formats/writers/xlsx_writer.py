"""A table as one worksheet. A value that a spreadsheet would alter is written as its text."""

import datetime as dt
import errno
import importlib.util
import io
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from itertools import repeat
from typing import IO, Any, NamedTuple

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.formats.value_formatting import format_text_column
from monoidal.formats.writers.output_schema import OutputSchema
from monoidal.storage.scratch import temporary_directory
from monoidal.values.columns.conversion import to_values

#: Excluding the header.
MAX_ROWS = 1_048_575
MAX_COLUMNS = 16_384
_MAX_TEXT_LENGTH = 32_767  # in UTF-16 code units
_MAX_DIGITS = 15
_MIN_WIDTH = 10
_MAX_WIDTH = 60
_ROWS_PER_CONVERSION = 4096

# Spreadsheets disagree about earlier days, because Excel treats 1900 as a leap year.
_FIRST_DAY = dt.datetime(1900, 3, 1)
_EPOCH = dt.datetime(1899, 12, 30)
_DAY = dt.timedelta(days=1)
# A cell has no time zone, and nothing finer than a millisecond.
_TIME = re.compile(r"\d\d:\d\d:\d\d(\.\d{3})?")
_DATE = re.compile(rf"\d{{4}}-\d\d-\d\d(T{_TIME.pattern})?")
# The format reads `_x0041_` as an escape. XlsxWriter protects such text, except where its last
# underscore begins another escape. Such text is split into several runs of rich text.
_ESCAPED_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]")
_ESCAPE_START = "x[0-9A-Fa-f]{4}"
_AMBIGUOUS_ESCAPE = re.compile(f"_{_ESCAPE_START}(_{_ESCAPE_START}_|{_ESCAPED_CHARACTER.pattern})")
_INSIDE_ESCAPE = re.compile(f"(?<=_)(?={_ESCAPE_START})")


class _Number(NamedTuple):
    value: float
    number_format: str = "General"


type _Cell = _Number | bool | str | None


class _ExactFloat(float):
    """XlsxWriter formats 16 digits, and some floats need 17."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self).removesuffix(".0")


def require_xlsxwriter() -> None:
    if importlib.util.find_spec("xlsxwriter") is None:
        raise MonoidalError("writing .xlsx needs XlsxWriter; run: pip install 'monoidal[xlsx]'")


def validate_sheet_size(row_count: int, column_count: int) -> None:
    """Raise an `OSError`, as a file system does for a file that is too large."""
    if row_count > MAX_ROWS:
        raise _make_limit_error(f"a sheet holds at most {MAX_ROWS:,} rows below its header")
    if column_count > MAX_COLUMNS:
        raise _make_limit_error(f"a sheet holds at most {MAX_COLUMNS:,} columns")


def _make_limit_error(cause: str) -> OSError:
    return OSError(errno.EFBIG, f"{cause}; write CSV or Parquet instead")


def write_xlsx(file: IO[bytes], frames: Iterable[pl.DataFrame], schema: OutputSchema) -> None:
    require_xlsxwriter()
    import xlsxwriter  # type: ignore[import-untyped]

    names = schema.names
    # Cells are slow to write, so the size is checked first.
    buffered_frames = []
    row_count = 0
    validate_sheet_size(row_count, len(names))
    for frame in frames:
        row_count += frame.height
        validate_sheet_size(row_count, len(names))
        buffered_frames.append(frame)

    with temporary_directory("xlsx") as directory:
        options = {"constant_memory": True, "tmpdir": directory, "use_zip64": True}
        # After a failed write, the unclosed archive would print a traceback when it is collected.
        archive = io.BytesIO()
        workbook = xlsxwriter.Workbook(archive, options)
        workbook.set_properties({"created": dt.datetime(1980, 1, 1)})  # for reproducible bytes
        sheet = _SheetWriter(workbook, names)
        sheet.write_row(names)
        for frame in buffered_frames:
            for rows in frame.iter_slices(_ROWS_PER_CONVERSION):
                sheet.write_frame(rows)
        sheet.set_widths()
        try:
            workbook.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None
    file.write(archive.getvalue())


class _SheetWriter:
    """Calls the typed methods of XlsxWriter, whose `write` would detect formulas and URLs."""

    def __init__(self, workbook: Any, names: list[str]) -> None:
        self._workbook = workbook
        self._names = names
        self._sheet = workbook.add_worksheet()
        self._sheet.freeze_panes(1, 0)
        self._formats: dict[str, Any] = {}
        self._widths = list(map(len, names))
        self._row_index = 0

    def write_frame(self, frame: pl.DataFrame) -> None:
        columns = []
        for index, values in enumerate(frame.iter_columns()):
            texts = format_text_column(values.alias(""))
            width: Any = texts.str.len_chars().max() or 0
            self._widths[index] = max(self._widths[index], width)
            columns.append(_iter_cells(values, texts))
        for cells in zip(*columns, strict=True):
            self.write_row(cells)

    def write_row(self, cells: Iterable[_Cell]) -> None:
        sheet = self._sheet
        row = self._row_index
        for column, cell in enumerate(cells):
            if isinstance(cell, str):
                self._write_text(column, cell)
            elif isinstance(cell, _Number):
                cell_format = self._get_format(cell.number_format)
                sheet.write_number(row, column, _ExactFloat(cell.value), cell_format)
            elif cell is not None:
                sheet.write_boolean(row, column, cell)
            elif column == 0:  # A row of nulls would not be stored at all.
                sheet.write_blank(row, column, None, self._get_format("General"))
        self._row_index += 1

    def set_widths(self) -> None:
        for index, width in enumerate(self._widths):
            self._sheet.set_column(index, index, min(max(width + 2, _MIN_WIDTH), _MAX_WIDTH))

    def _write_text(self, column: int, text: str) -> None:
        if len(text.encode("utf-16-le")) > 2 * _MAX_TEXT_LENGTH:
            cause = f"is longer than the {_MAX_TEXT_LENGTH:,} characters that a cell holds"
            raise self._make_cell_error(column, cause)
        # With the text format, a cell also stays text when somebody edits it.
        text_format = self._get_format("@")
        if "_x" not in text or not _AMBIGUOUS_ESCAPE.search(text):
            self._sheet.write_string(self._row_index, column, text, text_format)
            return
        if _ESCAPED_CHARACTER.search(text):  # XlsxWriter escapes them twice in runs.
            raise self._make_cell_error(column, "has both control characters and text like _x0041")
        *runs, last_run = _INSIDE_ESCAPE.split(text)
        runs += [last_run[0], last_run[1:]]  # XlsxWriter requires at least three runs.
        self._sheet.write_rich_string(self._row_index, column, *runs, text_format)

    def _make_cell_error(self, column: int, cause: str) -> OSError:
        name = self._names[column][:60]
        return _make_limit_error(f"row {self._row_index + 1}, column {name!r} {cause}")

    def _get_format(self, number_format: str) -> Any:
        if number_format not in self._formats:
            self._formats[number_format] = self._workbook.add_format({"num_format": number_format})
        return self._formats[number_format]


def _iter_cells(values: pl.Series, texts: pl.Series) -> Iterator[_Cell]:
    """Convert from `texts`, because a value's text does not depend on its column's dtype."""
    converters: Iterable[Callable[[str], _Cell]]
    if values.dtype == pl.Object:
        converters = (_get_converter(type(value)) for value in to_values(values))
    else:
        converters = repeat(_get_converter(values.dtype.to_python()))
    for text, convert in zip(texts.to_list(), converters, strict=False):
        yield None if text is None else convert(text)


def _get_converter(value_type: type) -> Callable[[str], _Cell]:
    converters = (convert for base, convert in _CONVERTERS.items() if issubclass(value_type, base))
    return next(converters, str)


def _convert_exact_number(text: str) -> _Cell:
    digits = text.lstrip("-").replace(".", "").lstrip("0")
    if not digits.isdigit() or len(digits) > _MAX_DIGITS:
        return _Number(0.0) if text == "0" else text
    if "." in text:
        return _convert_float(text)
    return _Number(float(text), "0")  # General shows 12 digits or more with an exponent.


def _convert_float(text: str) -> _Cell:
    value = float(text)
    # A cell holds no NaN, infinity or subnormal number.
    is_normal = math.isfinite(value) and abs(value) >= sys.float_info.min
    return _Number(value) if is_normal or not Decimal(text) else text


def _convert_date(text: str) -> _Cell:
    if not _DATE.fullmatch(text) or text < _FIRST_DAY.date().isoformat():
        return text
    _, _, time = text.partition("T")
    days = (dt.datetime.fromisoformat(text) - _EPOCH) / _DAY
    return _Number(days, f"yyyy-mm-dd {_get_time_format(time)}" if time else "yyyy-mm-dd")


def _convert_time(text: str) -> _Cell:
    if not _TIME.fullmatch(text):
        return text
    since_midnight = dt.datetime.combine(_EPOCH, dt.time.fromisoformat(text)) - _EPOCH
    return _Number(since_midnight / _DAY, _get_time_format(text))


def _get_time_format(text: str) -> str:
    return "hh:mm:ss.000" if "." in text else "hh:mm:ss"


#: The first type that a value is an instance of applies.
_CONVERTERS: dict[type, Callable[[str], _Cell]] = {
    bool: lambda text: text == "true",
    int: _convert_exact_number,
    Decimal: _convert_exact_number,
    float: _convert_float,
    dt.date: _convert_date,
    dt.time: _convert_time,
}
