"""Matching requested column names with a file's, ignoring case and surrounding spaces."""

from collections.abc import Callable, Iterable, Sequence

from monoidal._internal.errors import MonoidalError, make_unknown_name_error


def normalize_name(name: str) -> str:
    return name.strip().casefold()


def make_column_test(header: Iterable[str]) -> Callable[[str], bool]:
    """Return a function that tests whether a name matches one of `header`."""
    names = set(map(normalize_name, header))
    return lambda name: normalize_name(name) in names


def locate_columns(names: Iterable[str], header: Sequence[str], path: str) -> dict[str, int]:
    """Return the index in `header` of each of `names`. An exact match takes precedence.

    >>> locate_columns(["delay", "a"], ["A", " Delay ", "a"], "flights.csv")
    {'delay': 1, 'a': 2}
    """
    indices_by_name: dict[str, list[int]] = {}
    for index, name in enumerate(header):
        indices_by_name.setdefault(normalize_name(name), []).append(index)
    column_indices = {}
    for name in names:
        candidates = indices_by_name.get(normalize_name(name), [])
        matches = [index for index in candidates if header[index] == name] or candidates
        if not matches:
            raise MonoidalError(f"{path}: {make_unknown_name_error('column', name, header)}")
        if len(matches) > 1:
            raise MonoidalError(
                f"{path}: columns {matches[0] + 1} and {matches[1] + 1} are both named {name!r}; "
                "rename one, or give `header=False` to number the columns"
            )
        column_indices[name] = matches[0]
    return column_indices


def validate_no_new_columns(first_header: Sequence[str], header: Sequence[str], path: str) -> None:
    """Raise an error if `header` has a column that reading all of `first_header` would omit."""
    known_names = set(map(normalize_name, first_header))
    for name in header:
        if normalize_name(name) not in known_names:
            raise MonoidalError(
                f"{path} has a column {name!r} that the first file lacks; name the columns to read"
            )
