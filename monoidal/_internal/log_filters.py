"""Suppression of log records that are irrelevant to the user."""

import contextlib
import logging
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def suppress_logs(
    is_suppressed: Callable[[logging.LogRecord], bool], *logger_names: str
) -> Iterator[None]:
    """Drop the records of the named loggers that match `is_suppressed`, inside the block."""

    def is_allowed(record: logging.LogRecord) -> bool:
        return not is_suppressed(record)

    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, logger_names):
            logger.addFilter(is_allowed)
            stack.callback(logger.removeFilter, is_allowed)
        yield


def suppress_beam_import_logs() -> contextlib.AbstractContextManager[None]:
    """Suppress Beam's import-time warning that the BigQuery client is not installed."""
    return suppress_logs(lambda record: "apitools not found" in str(record.msg), "root")
