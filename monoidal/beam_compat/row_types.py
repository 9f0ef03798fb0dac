"""Beam's representation of schemas and type hints, which it declares internal."""

from collections.abc import Mapping
from typing import Any

from apache_beam.typehints.native_type_compatibility import convert_to_python_type
from apache_beam.typehints.row_type import RowTypeConstraint


def create_row_type(fields: Mapping[str, Any]) -> Any:
    """Return the type hint of rows with these field types. Unlike a class, it can be pickled."""
    return RowTypeConstraint.from_fields(list(fields.items()))


def get_generated_fields(hint: object) -> dict[str, Any] | None:
    """Return the fields of a result of `create_row_type`, or of the inferred type of a `Row`."""
    return dict(hint._fields) if isinstance(hint, RowTypeConstraint) else None


def get_row_class(hint: Any) -> Any:
    """Return the class of the instances of `hint`, which is either a row type or a class."""
    return hint.user_type if isinstance(hint, RowTypeConstraint) else hint


def to_python_hint(hint: Any) -> Any:
    """Convert one of Beam's hints, such as `List[int]`, to the standard one, or else to `Any`."""
    try:
        return convert_to_python_type(hint)
    except ValueError, AttributeError:
        return Any
