"""Inferences of a text reader that depend on its input, and can differ for a larger input.

Saved states and mappers report them, so that states are merged only if the inferences agree.
"""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from monoidal._internal.errors import MonoidalError, format_argument

#: The marker that is also a code: Namibia, North America.
CODE_MARKER = "NA"

# The interpretations of a marker. State files store these strings.
NULL = "a missing value"
CODE = "a code"
# More input can turn these two into `NULL`, even if it has no marker in the same column.
TEXT = "text"
ONLY_VALUE = "the column's only text"
# And more input can turn this one into `NULL` by adding numbers to another column.
UNDECIDED = "text, and all that another column holds,"


class ColumnInference(TypedDict, total=False):
    #: How each marker, such as `NA`, was read in a text column.
    markers: dict[str, str]
    #: For a text column, if it was measured: the number of codes minus that of other values.
    code_margin: int
    #: For a key column of fractions: the minimum scale, and the longest zero-padded value.
    min_scale: int
    padded: str


type Inferences = Mapping[str, ColumnInference]


def validate_inferences(inputs: Sequence[tuple[str, Inferences]]) -> None:
    """Raise an error if the named `inputs` could be parsed differently when concatenated.

    >>> validate_inferences([("a", {"k": {"markers": {"NA": CODE}}}), ("b", {})])
    """
    for column in sorted({column for _, inferences in inputs for column in inferences}):
        column_inputs = [(origin, inferences.get(column, {})) for origin, inferences in inputs]
        _validate_markers(column, column_inputs)
        _validate_codes(column, column_inputs)
        _validate_scales(column, column_inputs)


def _validate_markers(column: str, inputs: Sequence[tuple[str, ColumnInference]]) -> None:
    markers_by_origin = [(origin, inference.get("markers", {})) for origin, inference in inputs]
    for marker in sorted({marker for _, markers in markers_by_origin for marker in markers}):
        origins = {markers.get(marker): origin for origin, markers in markers_by_origin}
        is_unanimous = len(origins) == 1 and (len(inputs) == 1 or UNDECIDED not in origins)
        if is_unanimous or origins.keys() in ({NULL, None}, {CODE, None}):
            continue
        conflict = " and ".join(
            f"{meaning or 'absent'} in {origins[meaning]}" for meaning in sorted(origins, key=str)
        )
        raise _make_marker_error(column, marker, conflict)


def _validate_codes(column: str, inputs: Sequence[tuple[str, ColumnInference]]) -> None:
    """An input without `CODE_MARKER` can change whether the column is mostly codes."""
    margins = [inference["code_margin"] for _, inference in inputs if "code_margin" in inference]
    if not margins:
        return
    has_codes = sum(margins) >= 0
    for origin, inference in inputs:
        meaning = inference.get("markers", {}).get(CODE_MARKER)
        if meaning == (NULL if has_codes else CODE):
            majority = "are" if has_codes else "are not"
            conflict = f"{meaning} in {origin}, but most values of all inputs {majority} codes"
            raise _make_marker_error(column, CODE_MARKER, conflict)


def _make_marker_error(column: str, marker: str, conflict: str) -> MonoidalError:
    return MonoidalError(
        f"column {column!r} is ambiguous: {marker!r} is {conflict}; read the "
        f"rows again with {format_argument('null', marker)} or "
        f"{format_argument('types', {column: 'text'})}"
    )


def _validate_scales(column: str, inputs: Sequence[tuple[str, ColumnInference]]) -> None:
    scales = [
        (inference["min_scale"], origin) for origin, inference in inputs if "min_scale" in inference
    ]
    min_scale, shortest_origin = min(scales, default=(0, ""))
    for origin, inference in inputs:
        padded = inference.get("padded", "")
        if len(padded.partition(".")[2]) > min_scale:
            raise MonoidalError(
                f"column {column!r} is ambiguous: {padded!r} in {origin} could be a version, since "
                f"{shortest_origin} has shorter fractions; read the rows again with "
                f"{format_argument('types', {column: 'text'})} or "
                f"{format_argument('types', {column: 'float'})}"
            )
