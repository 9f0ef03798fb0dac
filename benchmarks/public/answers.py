"""Compare an engine's output with DuckDB's."""

import polars as pl
from polars.testing import assert_series_equal

#: The peers' floating-point sums depend on the order of addition.
RELATIVE_TOLERANCE = 1e-9
ABSOLUTE_TOLERANCE = 1e-12


def read_answer(output_directory):
    return pl.read_parquet(sorted(output_directory.glob("*.parquet")))


def assert_answers_match(actual, expected, *, is_ordered):
    """Raise `AssertionError` unless the rows are equal. Column order and dtypes may differ."""
    assert sorted(actual.columns) == sorted(expected.columns), f"columns are {actual.columns}"
    assert actual.height == expected.height, f"{actual.height} rows; expected {expected.height}"
    if not is_ordered:
        # Floats are the last sort keys, so that their rounding does not reorder the rows.
        sort_keys = sorted(expected.columns, key=lambda name: expected[name].dtype.is_float())
        actual = actual.sort(sort_keys)
        expected = expected.sort(sort_keys)
    for expected_column in expected:
        assert_columns_match(actual[expected_column.name], expected_column)


def assert_columns_match(actual, expected):
    if expected.dtype.is_float() or actual.dtype.is_float():
        # DuckDB's quotient of decimals is a float. Other engines round it to a decimal scale.
        is_rounded = actual.dtype.is_decimal()
        tolerance = 10.0**-actual.dtype.scale if is_rounded else ABSOLUTE_TOLERANCE
        # The correlation of a constant is NaN in some engines and null in others.
        actual = actual.cast(pl.Float64).fill_nan(None)
        expected = expected.cast(pl.Float64).fill_nan(None)
        assert_series_equal(actual, expected, rel_tol=RELATIVE_TOLERANCE, abs_tol=tolerance)
    else:
        mismatch_count = actual.ne_missing(expected).sum()
        assert mismatch_count == 0, f"{mismatch_count} values of {expected.name} differ"
