"""Makes a chosen file system operation fail."""

import itertools
import os

from monoidal.storage import directory_swap


class Killed(BaseException):
    """Simulates SIGKILL: no later operation takes effect, not even one in a cleanup handler."""


def inject_failure(operation_index, failure, monkeypatch):
    """Raise `failure` from the directory-changing operation with index `operation_index`.

    Return a list that stays empty until that operation is reached.
    """
    indices, raised_failures = itertools.count(), []

    def wrap_operation(operation):
        def run_operation(*arguments, **options):
            if next(indices) == operation_index or (raised_failures and failure is Killed):
                raised_failures.append(failure)
                raise failure
            return operation(*arguments, **options)

        return run_operation

    for name in "replace", "remove", "unlink", "link", "mkdir", "rmdir":
        monkeypatch.setattr(os, name, wrap_operation(getattr(os, name)))
    monkeypatch.setattr(
        directory_swap, "exchange_paths", wrap_operation(directory_swap.exchange_paths)
    )
    return raised_failures
