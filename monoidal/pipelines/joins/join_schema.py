"""The schema of the output of `Join`."""

from functools import partial

from monoidal.pipelines.joins.join_plan import RIGHT, JoinSpec, find_natural_keys
from monoidal.pipelines.schemas.field_types import FieldType, unify_types
from monoidal.pipelines.schemas.table_schema import TableSchema


def derive_join_schema(spec: JoinSpec, left: TableSchema, right: TableSchema) -> TableSchema:
    if spec.is_filter:
        return TableSchema.from_getters(left.getters, is_complete=left.is_complete)
    if not (left.names and right.names):
        return TableSchema()

    def get_shared_key_type(name: str) -> FieldType:
        return unify_types([left.get_type(name), right.get_type(name)])

    keys = spec.keys or find_natural_keys(left.names, right.names)
    getters = left.getters
    if spec.keeps_unmatched(RIGHT):
        for left_key, right_key in zip(*keys, strict=True):
            if left_key == right_key and left_key in getters:
                getters[left_key] = partial(get_shared_key_type, left_key)
    right_getters = right.getters
    for name, output_name in spec.rename_right_columns(left.names, right.names, keys).items():
        getters[output_name] = right_getters[name]
    return TableSchema.from_getters(getters, is_complete=left.is_complete and right.is_complete)
