"""Recognition of Beam's rows and times, without importing Beam."""

from datetime import UTC, datetime, timedelta
from typing import Any

from monoidal._internal.errors import UnsuitableValueError
from monoidal._internal.type_cache import cache_by_type

_TIME_MODULE = "apache_beam.utils.timestamp"
_UTC_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NANOSECOND_PRECISION = 9


@cache_by_type
def is_beam_row_type(value_type: type) -> bool:
    names = [(base.__module__, base.__name__) for base in value_type.__mro__]
    return ("apache_beam.pvalue", "Row") in names


def is_beam_instant_type(value_type: type) -> bool:
    return (value_type.__module__, value_type.__name__) == (_TIME_MODULE, "Timestamp")


def convert_beam_time(value: Any) -> Any:
    """Convert Beam's `Timestamp`, `DateTime` or `Duration` to a `datetime` or a `timedelta`.

    Return any other value unchanged. A time finer than a microsecond becomes pandas' `Timestamp`.
    """
    if type(value).__module__ != _TIME_MODULE:
        return value
    try:
        if hasattr(value, "epoch_day"):
            return _convert_local_time(value)
        if not is_beam_instant_type(type(value)):
            return timedelta(microseconds=value.micros)
        nanoseconds = value.nanos
        if nanoseconds % 1000:
            import pyarrow as pa

            return pa.scalar(nanoseconds, pa.timestamp("ns", "UTC")).as_py()
        return _UTC_EPOCH + timedelta(0, 0, nanoseconds // 1000)
    except OverflowError, ValueError:
        raise UnsuitableValueError(f"{value!r} lies outside the years 1 to 9999") from None


def _convert_local_time(value: Any) -> Any:
    has_nanoseconds = value.to_precision(_NANOSECOND_PRECISION).time_of_day() % 1000
    if has_nanoseconds:
        return value.to_arrow().as_py()
    return value.to_datetime(allow_lossy_conversion=True)
