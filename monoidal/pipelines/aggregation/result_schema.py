"""The schema of the output of `Aggregate`."""

from collections.abc import Callable
from functools import partial

from monoidal.monoids.execution.regrouping import ROLLED_UP
from monoidal.pipelines.aggregation.element_adapters import TableAdapter
from monoidal.pipelines.aggregation.session_adapter import SessionAdapter
from monoidal.pipelines.schemas.field_types import FieldType
from monoidal.pipelines.schemas.result_types import (
    get_result_getters,
    get_selector_type,
    get_session_bound_type,
)
from monoidal.pipelines.schemas.table_schema import TableSchema
from monoidal.values.columns.time_zones import MICROSECONDS_PER_DAY


def derive_result_schema(adapter: TableAdapter, table: TableSchema) -> TableSchema:
    def get_key_type(name: str) -> FieldType:
        if name in adapter.keys:
            return get_selector_type(adapter.keys[name], table)
        if name == ROLLED_UP:
            return int
        assert isinstance(adapter, SessionAdapter)
        parser = adapter.events.time
        return get_session_bound_type(
            get_selector_type(adapter.time, table),
            has_zone=parser.zone is not None or parser.converter.epoch is not None,
            is_daily=not adapter.sessions.gap % MICROSECONDS_PER_DAY,
        )

    keys: dict[str, Callable[[], FieldType]] = {
        name: partial(get_key_type, name) for name in adapter.regrouping.output_keys
    }
    return TableSchema.from_getters(keys | get_result_getters(adapter.aggregator, table))
