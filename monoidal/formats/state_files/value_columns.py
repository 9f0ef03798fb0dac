"""The columns of a state file that hold data values: keys, minima and maxima."""

from collections.abc import Collection

import polars as pl
from polars.datatypes import DataTypeClass

from monoidal._internal.errors import MonoidalError, UnsuitableValueError
from monoidal.values.columns.conversion import normalize_column, to_column, to_values
from monoidal.values.encoding import decode, encode

type PolarsType = pl.DataType | DataTypeClass

# The representations of a column, as the file's header names them: in its own dtype, as a decimal
# for 128-bit integers, or as one encoded byte string per value.
_NATIVE = "plain"
_WIDE_INTEGER = "wide"
_ENCODED = "encoded"
_WIDE_INTEGER_DTYPE = pl.Decimal(38, 0)


def get_effective_dtype(values: pl.Series) -> PolarsType:
    """Return the dtype of `values`, but Null if all are null and Object if Parquet has none."""
    if values.null_count() == len(values):
        return pl.Null()
    if values.dtype == pl.Int128:
        decimals = values.cast(_WIDE_INTEGER_DTYPE, strict=False)
        return values.dtype if decimals.null_count() == values.null_count() else pl.Object()
    return pl.Object() if values.dtype == pl.UInt128 else values.dtype


def choose_representation(dtypes: Collection[PolarsType]) -> tuple[str, PolarsType]:
    """Return the representation and the stored dtype of a column whose batches have `dtypes`.

    >>> choose_representation([pl.Null(), pl.Date()])
    ('plain', Date)
    >>> choose_representation([pl.Int64(), pl.Float64()])
    ('encoded', Binary)
    """
    dtypes = set(dtypes) - {pl.Null()}
    if pl.Int128() in dtypes and dtypes <= {pl.Int64(), pl.Int128()}:
        return _WIDE_INTEGER, _WIDE_INTEGER_DTYPE
    if len(dtypes) > 1 or pl.Object() in dtypes:
        return _ENCODED, pl.Binary()
    return _NATIVE, dtypes.pop() if dtypes else pl.String()


def encode_column(values: pl.Series, representation: str, dtype: PolarsType) -> pl.Series:
    if values.null_count() == len(values):
        return pl.Series(values.name, dtype=dtype).clear(len(values))
    if representation != _ENCODED:
        return values.cast(dtype)
    try:
        encoded_values = [None if value is None else encode(value) for value in to_values(values)]
    except UnsuitableValueError as error:
        raise UnsuitableValueError(f"{values.name!r} cannot be stored: {error}") from None
    return pl.Series(values.name, encoded_values, dtype=dtype)


def decode_column(values: pl.Series, representation: str) -> pl.Series:
    expected_dtypes = {
        _NATIVE: values.dtype,
        _WIDE_INTEGER: _WIDE_INTEGER_DTYPE,
        _ENCODED: pl.Binary,
    }
    if values.dtype.is_nested() or values.dtype != expected_dtypes[representation]:
        raise MonoidalError(f"it is damaged: its column {values.name!r} has the wrong type")
    if representation == _ENCODED:
        decoded_values = [None if data is None else decode(data) for data in values.to_list()]
        return normalize_column(to_column(decoded_values, values.name))
    return normalize_column(values.to_physical()) if representation == _WIDE_INTEGER else values
