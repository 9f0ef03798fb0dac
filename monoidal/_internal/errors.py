"""The exceptions for invalid input or arguments, and the parts of their one-line messages."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_MAX_LISTED_NAMES = 12


class MonoidalError(ValueError):
    """An error that the user can correct. The message names the cause."""


class UnsuitableValueError(MonoidalError, TypeError):
    """A value of a type that the operation does not support."""


def format_argument(name: str, value: object) -> str:
    """Format a keyword argument for an error message.

    A message names a parameter as `name` in backticks, or with a value through this function. The
    command line shows both as flags. They are part of the text because engines return only the text
    of a worker's exception.

    >>> format_argument("types", {"zip": "text"})
    "`types={'zip': 'text'}`"
    """
    return f"`{name}={value!r}`"


def make_unknown_name_error(
    category: str, name: object, known_names: Iterable[str]
) -> MonoidalError:
    """Return the error for a name that does not exist, with the closest one that does.

    >>> print(make_unknown_name_error("column", "dely", ["carrier", "delay"]))
    no column 'dely'; did you mean 'delay'?
    """
    names = {str(known_name).casefold(): known_name for known_name in known_names}
    message = f"no {category} {name!r}"
    if closest := difflib.get_close_matches(str(name).casefold(), names, n=1):
        message += f"; did you mean {names[closest[0]]!r}?"
    elif names:
        listed_names = list(names.values())[:_MAX_LISTED_NAMES]
        message += f"; available: {', '.join(map(repr, listed_names))}"
        if len(names) > len(listed_names):
            message += ", ..."
    return MonoidalError(message)


@contextmanager
def prefix_errors_with_path(path: str) -> Iterator[None]:
    """Raise a `MonoidalError` or `OSError` of the block as a `MonoidalError` that names `path`."""
    try:
        yield
    except MonoidalError as error:
        raise type(error)(f"{path}: {error}") from None
    except OSError as error:
        cause = error.strerror or " ".join(str(error).split())
        raise MonoidalError(f"{path}: {cause}") from None
