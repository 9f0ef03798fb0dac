"""Reporting the errors of a binary format's libraries in one line that names the file."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from monoidal._internal.errors import MonoidalError
from monoidal.formats.parquet_schema.stored_columns import POLARS_ERRORS
from monoidal.storage.errors import get_first_line


@contextmanager
def wrap_format_errors(format_name: str, path: str) -> Iterator[None]:
    try:
        yield
    except MonoidalError as error:
        raise MonoidalError(f"{path}: {error}") from None
    except (pa.ArrowException, ValueError, ArithmeticError, *POLARS_ERRORS) as error:
        if isinstance(error, OSError) and error.errno:
            raise MonoidalError(f"{path}: {error.strerror}") from None
        cause = get_first_line(error)
        raise MonoidalError(f"{path} cannot be read as {format_name}: {cause}") from None
