import pickle
from typing import Any

import apache_beam as beam
from apache_beam.typehints import schemas, trivial_inference

from monoidal.beam_compat.row_types import (
    create_row_type,
    get_generated_fields,
    get_row_class,
    to_python_hint,
)


def test_row_type_is_a_beam_schema_that_survives_pickling():
    row_type = pickle.loads(pickle.dumps(create_row_type({"k": str, "n": int | None})))
    assert get_generated_fields(row_type) == {"k": str, "n": int | None}
    assert get_row_class(row_type)("a", 1).n == 1
    fields = schemas.schema_from_element_type(row_type).fields
    assert [(field.name, field.type.nullable) for field in fields] == [("k", False), ("n", True)]


def test_inferred_row_type_has_fields_with_standard_hints():
    fields = get_generated_fields(trivial_inference.instance_to_type(beam.Row(tags=["a"])))
    assert to_python_hint(fields["tags"]) == list[str]
    assert to_python_hint(beam.typehints.Any) is Any
    assert get_generated_fields(int) is None
