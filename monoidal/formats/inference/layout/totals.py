"""Finding the rows of a file that total its other rows.

A label such as `Total` only makes a row a candidate, since it is also a company's name. The row is
a totals row if one of its numbers is the sum of the rows that it would total. A last row with empty
cells in place of a label is a candidate too.
"""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched, chain
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from monoidal.formats.inference.layout.dialects import Dialect

#: Unless totals are dropped, a scan stops after this many candidates.
MAX_CANDIDATES = 10_000
# Displayed values are rounded, so they need not add up exactly.
_RELATIVE_TOLERANCE = 1e-3
#: Fewer rows add up by chance: in `0,1,2,3`, the last id is the sum of the others.
_MIN_SIGNIFICANT_ROW_COUNT = 4
_TAILS_PER_BATCH = 256
_WORDS = (
    "(?:sub|grand)?totals?|totale|totales|totaal|totalt|totaux|sum|summe|summa|suma|gesamt|"
    "gesamtsumme|gesamtergebnis|insgesamt|zwischensumme|razem|toplam|итого|всего|"
    "合計|総計|小計|合计|总计|小计|합계"
)
# Each label has one of these, and so few literals are found five times faster than `_WORDS`.
_STEMS = (
    "tota|Tota|TOTA|sum|Sum|SUM|esamt|ESAMT|azem|AZEM|oplam|OPLAM|того|ТОГО|сего|СЕГО|"  # noqa: RUF001
    "計|计|합계|All|verall"
)
_EXACT_LABEL = rf"(?i)^\W*(?:(?:grand|sub|overall)\W?)?(?:{_WORDS})\W*$"
_LABEL = rf"^\W*(?i:{_WORDS})(?:\W.{{0,40}})?$|^.{{0,40}}\W(?i:{_WORDS})\W*$|^(?:All|Overall)$"
_CERTAIN_LABEL = r"(?i)grand|sub|:\s*$"
_NUMBER = r"^\s*(?:[A-Z]{3} |[A-Z]{0,2}\p{Sc} ?)?[-+]?\p{Sc}?[\d.,][\d.,'\s]*[^\d]{0,4}$"

type Cells = tuple[str | None, ...]
type _Matrix = NDArray[np.float64]


class TotalsRow(NamedTuple):
    line: int
    label: str
    cells: Cells


def may_have_labels(texts: Sequence[bytes] | pl.Series, dialect: Dialect) -> list[bool]:
    """Whether each of `texts` has a word of a label; much faster than parsing it."""
    encoded = pl.Series(texts, dtype=pl.Binary)
    try:
        series = encoded.cast(pl.String)  # many times faster than `bytes.decode`
    except pl.exceptions.ComputeError:
        series = pl.Series([text.decode(errors="replace") for text in encoded], dtype=pl.String)
    has_stem = series.str.contains(_STEMS)
    if not has_stem.any():
        return has_stem.to_list()
    boundary = f"[{pl.escape_regex(dialect.delimiter + dialect.quote)}\r\n]"
    at_start = rf"(?:^|{boundary})\W*(?i:{_WORDS})(?:\W|$)"
    at_end = rf"\W(?i:{_WORDS})\W*(?:{boundary}|$)"
    pattern = f"{at_start}|{at_end}|(?:All|Overall){boundary}"
    return (has_stem & series.set(~has_stem, "").str.contains(pattern)).to_list()


def may_end_with_sums(tail: bytes, dialect: Dialect) -> bool:
    """Whether the last row in `tail` has no label, and may total the rows above it."""
    return any(check_tails_for_sums([(tail, False)], dialect))


def check_tails_for_sums(tails: Iterable[tuple[bytes, bool]], dialect: Dialect) -> Iterator[bool]:
    """Yield `may_end_with_sums` for each tail, given whether it has all rows of its file."""
    schema = dict.fromkeys(map(str, range(len(dialect.names))), pl.String)
    # Parsing numbers has a high fixed cost, so small files share a call.
    for batch in batched(tails, _TAILS_PER_BATCH, strict=False):
        row_lists = [_split_unlabelled_tail(*tail, dialect) for tail in batch]
        all_rows = list(chain.from_iterable(row_lists))
        if not all_rows:
            yield from [False] * len(batch)
            continue
        numbers = _parse_numbers(pl.DataFrame(all_rows, schema, orient="row"))
        tail_numbers = np.split(numbers, np.cumsum(list(map(len, row_lists)))[:-1])
        for (_, is_complete), rows in zip(batch, tail_numbers, strict=True):
            yield len(rows) > 0 and _may_be_sums(rows, is_complete)


def _split_unlabelled_tail(tail: bytes, is_complete: bool, dialect: Dialect) -> list[list[str]]:
    """Return the rows of `tail` if the last one has no label, and otherwise none."""
    content = tail.rstrip(f" \r\n{dialect.delimiter}".encode())
    last_rows = _split_rows(content[content.rfind(b"\n") + 1 :], dialect)
    if not last_rows or not _lacks_label(last_rows[-1]):
        return []
    # The first line of an incomplete tail may be truncated.
    return (
        _split_rows(content if is_complete else content.partition(b"\n")[2], dialect) or last_rows
    )


def _may_be_sums(numbers: _Matrix, is_complete: bool) -> bool:
    """Whether the last row of `numbers` may pass `TotalsFinder.find_unlabelled_total`."""
    last_row = numbers[-1]
    may_be_sum = (numbers < 0).any(axis=0) | _reaches_sums(last_row, numbers[:-1].sum(axis=0))
    if not is_complete:
        return bool(may_be_sum.any())
    # Each column was parsed with both decimal marks.
    number_count = (last_row != 0).reshape(2, -1).any(axis=0).sum()
    return bool(2 * may_be_sum.reshape(2, -1).any(axis=0).sum() >= number_count > 0)


def _split_rows(data: bytes, dialect: Dialect) -> list[list[str]]:
    """Split each line on its own, into exactly as many cells as the header has."""
    width = len(dialect.names)
    lines = (line[: csv.field_size_limit()].decode(errors="replace") for line in data.splitlines())
    options = {"delimiter": dialect.delimiter, "quotechar": dialect.quote or None}
    rows = (next(csv.reader([line], **options)) for line in lines)  # type: ignore[arg-type]
    return [(row + [""] * width)[:width] for row in rows]


def _lacks_label(cells: Sequence[str | None]) -> bool:
    """Whether some cells are empty, and all others have digits."""
    values = [cell for cell in cells if cell and not cell.isspace()]
    return 0 < len(values) < len(cells) and all(re.search(r"\d", value) for value in values)


def _reaches_sums(numbers: _Matrix, sums: _Matrix) -> NDArray[np.bool_]:
    is_reached: NDArray[np.bool_] = abs(numbers) >= abs(sums) * (1 - _RELATIVE_TOLERANCE)
    is_reached &= numbers != 0
    return is_reached


def may_include_total(extreme: float, column_sum: float) -> bool:
    """Whether `extreme`, a value of a column, is the sum of its other values."""
    is_close = math.isclose(extreme, column_sum - extreme, rel_tol=2 * _RELATIVE_TOLERANCE)
    return is_close and extreme != 0


def get_labels(frame: pl.DataFrame) -> pl.Series:
    """Return the first label in each row of `frame`, or null."""
    return frame.select(
        pl.coalesce(pl.when(pl.all().str.contains(_LABEL)).then(pl.all()))
    ).to_series()


@dataclass
class TotalsFinder:
    """Consumes the rows of one file in order, and retains only the candidates and running sums."""

    candidates: list[TotalsRow] = field(default_factory=list)
    #: For each candidate: its index among all rows, its numbers, and the sums above it.
    _row_indices: list[int] = field(default_factory=list)
    _numbers: list[_Matrix] = field(default_factory=list)
    _prefix_sums: list[_Matrix] = field(default_factory=list)
    _row_count: int = 0
    #: For each column, over the other rows.
    _sums: _Matrix | float = 0.0
    _has_nulls: NDArray[np.bool_] | bool = False
    _has_words: NDArray[np.bool_] | bool = False
    _last_row: TotalsRow | None = None

    def add(self, frame: pl.DataFrame, lines: NDArray[np.intp]) -> None:
        """Add rows of text with every column of the file. `lines` holds their line numbers."""
        labels = get_labels(frame)
        is_candidate = labels.is_not_null().to_numpy()
        rows = np.flatnonzero(is_candidate)
        numbers = _parse_numbers(frame)
        summands = np.where(is_candidate[:, None], 0, numbers)
        self.candidates += map(
            TotalsRow, lines[rows].tolist(), labels[rows], frame[rows].rows(), strict=True
        )
        self._row_indices += (self._row_count + rows).tolist()
        self._numbers.append(numbers[rows])
        self._prefix_sums.append(self._sums + np.cumsum(summands, axis=0)[rows])
        self._sums += summands.sum(axis=0)
        self._row_count += frame.height
        if frame.height:
            self._last_row = TotalsRow(int(lines[-1]), "", frame.row(-1))
        others = frame.filter(~is_candidate)
        self._has_nulls |= np.array([column.has_nulls() for column in others])
        self._has_words |= np.array([column.str.contains(r"^\D").any() for column in others])

    def find_totals(self, is_complete: bool) -> list[TotalsRow]:
        """Return the totals rows. `is_complete` is whether every row of the file was added."""
        if not self.candidates:
            return []
        is_total = self._match_subtotals()
        if is_complete:
            is_total |= self._match_grand_totals()
            is_total[-1] |= self._is_last_row_distinct()
        # A subtotal that does not add up is still one, if most rows with its label do.
        labels = [row.label for row in self.candidates]
        counts = Counter(labels)
        total_counts = Counter(np.array(labels)[is_total].tolist())
        return [
            row
            for row, is_match in zip(self.candidates, is_total, strict=True)
            if is_match or 2 * total_counts[row.label] > counts[row.label]
        ]

    def get_labelled_last_row(self) -> list[TotalsRow]:
        """Return the last row if its label is a bare `Total` or the like, whatever its numbers."""
        if not self.candidates or self._row_indices[-1] != self._row_count - 1:
            return []
        last = self.candidates[-1]
        return [last] if pl.Series([last.label]).str.contains(_EXACT_LABEL).item() else []

    def find_unlabelled_total(self, is_fragment: bool = False) -> list[TotalsRow]:
        """Return the last row if it has no label, and half of its numbers are column sums.

        With `is_fragment` some rows above are unknown, so the numbers may exceed the sums.
        """
        row = self._last_row
        other_count = self._row_count - 1
        if row is None or other_count < 2 or not _lacks_label(row.cells):
            return []
        cells = {str(index): [cell] for index, cell in enumerate(row.cells)}
        [numbers] = _parse_numbers(pl.DataFrame(cells, dict.fromkeys(cells, pl.String)))
        sums = self._sums - numbers
        all_sums = sums + np.concatenate(self._numbers).sum(axis=0)
        is_sum = np.isclose(numbers, [sums, all_sums], rtol=_RELATIVE_TOLERANCE, atol=0).any(axis=0)
        is_significant = other_count >= _MIN_SIGNIFICANT_ROW_COUNT
        if is_fragment and is_significant:
            is_sum |= _reaches_sums(numbers, sums)
        # Each column was parsed with both decimal marks.
        is_number = (numbers != 0).reshape(2, -1).any(axis=0)
        is_sum = (is_sum & (numbers != 0)).reshape(2, -1).any(axis=0)
        if not is_significant:
            is_sum &= np.cumsum([not cell for cell in row.cells]) > 0  # right of an empty cell
        return [row] if 2 * is_sum.sum() >= is_number.sum() > 0 else []

    def _match_subtotals(self) -> NDArray[np.bool_]:
        """Compare each candidate with the group above it, or below it if groups start with one."""
        numbers, prefix_sums = np.concatenate(self._numbers), np.concatenate(self._prefix_sums)
        prefix_counts = np.array(self._row_indices) - np.arange(len(numbers))
        if self._row_indices[0] == 0:
            sums = np.diff(prefix_sums, axis=0, append=np.atleast_2d(self._sums))
            counts = np.diff(prefix_counts, append=self._row_count - len(numbers))
        else:
            sums = np.diff(prefix_sums, axis=0, prepend=0)
            counts = np.diff(prefix_counts, prepend=0)
        is_match = _match_sums(numbers, sums, counts)
        is_match |= _match_sums(numbers, prefix_sums, prefix_counts)
        # Among many candidates, or over single rows, some match by chance.
        is_pattern = 2 * is_match.sum() > len(is_match) and (counts[is_match] > 1).any()
        return is_match if is_pattern else np.zeros_like(is_match)

    def _match_grand_totals(self) -> NDArray[np.bool_]:
        """Compare each candidate with all other rows, both without and with other candidates."""
        numbers = np.concatenate(self._numbers)
        other_count = self._row_count - len(numbers)
        is_match = _match_sums(numbers, np.asarray(self._sums), np.asarray(other_count))
        all_sums = self._sums + numbers.sum(axis=0) - numbers
        return is_match | _match_sums(numbers, all_sums, np.asarray(self._row_count - 1))

    def _is_last_row_distinct(self) -> bool:
        """Whether a last row labelled `Total` is unlike the data, so that no sum need match."""
        last_rows = self.get_labelled_last_row()
        if not last_rows or self._row_count - len(self.candidates) < 2:
            return False
        _, label, cells = last_rows[0]
        if sum(row.label == label for row in self.candidates) > 1:
            return False
        if pl.Series([label]).str.contains(_CERTAIN_LABEL).item():
            return True
        is_null = np.array([cell is None for cell in cells])
        is_label_among_digits = not np.asarray(self._has_words)[cells.index(label)]
        return is_label_among_digits or bool((is_null & ~np.asarray(self._has_nulls)).any())


def _match_sums(numbers: _Matrix, sums: _Matrix, counts: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Whether some number of each row equals its sum; all must if only one row was summed."""
    is_nonzero = numbers != 0
    is_equal = is_nonzero & np.isclose(numbers, sums, rtol=_RELATIVE_TOLERANCE, atol=0)
    are_all_equal = (is_equal == is_nonzero).all(axis=1)
    is_match: NDArray[np.bool_] = is_equal.any(axis=1) & ((counts > 1) | are_all_equal)
    return is_match


def _parse_numbers(frame: pl.DataFrame) -> _Matrix:
    """Parse each column with a decimal point and with a decimal comma; other text gives 0."""
    text = pl.when(pl.all().str.contains(_NUMBER)).then(pl.all())
    with_points = text.str.replace_all(r"[^\d.-]", "")
    with_commas = text.str.replace_all(r"[^\d,-]", "").str.replace(",", ".", literal=True)
    columns = frame.select(with_points, with_commas.name.suffix(",")).cast(pl.Float64, strict=False)
    numbers: _Matrix = np.nan_to_num(columns.to_numpy(), posinf=0, neginf=0)
    return numbers
