"""Validating that all mappers inferred the same type for each column."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from monoidal._internal.errors import MonoidalError, format_argument
from monoidal.formats.inference.types.type_candidates import NULL_TYPE, TEXT

#: How one mapper parsed each column: the name of a value parser, `DECLARED` or `ABSENT`.
type SplitTypes = Mapping[str, str]
DECLARED = "declared"
ABSENT = "absent"
#: If `columns` has no mark of strict quoting, this key has what the split shows about its file.
QUOTING_KEY = ""
STRICT_HEADER, NO_HEADER = "strict header", "no header"


def get_inferred_columns(types: SplitTypes) -> list[str]:
    """Return the columns whose type other rows could change. Text without `NA` stays text."""
    names = types.keys() - {QUOTING_KEY}
    return sorted(name for name in names if types[name] not in (TEXT, NULL_TYPE, DECLARED, ABSENT))


def make_undeclared_types_error(column_names: Sequence[str]) -> MonoidalError:
    declarations = format_argument("types", dict.fromkeys(column_names, "TYPE"))
    return MonoidalError(
        "with several reducers, none can verify that all mappers inferred the same types;"
        f" set {declarations}"
    )


def make_unmarked_columns_error() -> MonoidalError:
    return MonoidalError(
        "the header marks its file as having strict quoting, which other splits cannot see;"
        " give `columns` with the quotes that the header has, or around a single name"
    )


def validate_type_agreement(split_types: Iterable[SplitTypes]) -> None:
    """If all splits infer one type for a column, it is also the type of the entire input."""
    types_by_column: dict[str, set[str]] = defaultdict(set)
    for types in split_types:
        for name, column_type in types.items():
            types_by_column[name].add(column_type)
    if types_by_column.pop(QUOTING_KEY, set()) == {STRICT_HEADER, NO_HEADER}:
        raise make_unmarked_columns_error()
    for name, column_types in sorted(types_by_column.items()):
        if column_types == {ABSENT}:
            raise MonoidalError(f"no record has the key {name!r}")
        distinct_types = sorted(column_types - {NULL_TYPE, ABSENT})
        if len(distinct_types) > 1:
            raise MonoidalError(
                f"column {name!r} was read as {distinct_types[0]} by one mapper and as"
                f" {distinct_types[1]} by another;"
                f" declare it with {format_argument('types', {name: 'TYPE'})}"
            )
