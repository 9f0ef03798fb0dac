"""Aggregators on PySpark's RDDs and DataFrames.

Spark shuffles serialized blocks of partial states by bucket id. It never sees a key, so its own
equality and hashing do not affect the result.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any

import polars as pl
import pyarrow as pa
from polars.datatypes import DataTypeClass
from pyspark import RDD, StorageLevel, cloudpickle
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal._internal.object_size import slice_frame
from monoidal._internal.validation import validate_integer
from monoidal.formats.writers.output_schema import OutputSchema, convert_column
from monoidal.monoids.aggregator import Aggregator, get_plan
from monoidal.monoids.execution.in_mapper import DEFAULT_MAX_BYTES, chunk_pairs
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.inputs.items import VALUES_PER_CHUNK, Items
from monoidal.runners.iterator_aggregation import (
    MIN_BUCKET_COUNT,
    BucketFrame,
    KeyedBatch,
    build_identity_frame,
    build_result_frame,
    combine_batches,
    get_output_names,
    merge_buckets,
)
from monoidal.values.columns.arrow_conversion import frame_from_arrow
from monoidal.values.columns.conversion import to_column, to_values
from monoidal.values.columns.frame_ipc import deserialize_frame, serialize_frame
from monoidal.values.equality import normalize_value
from monoidal.values.fields import FieldValidator, get_field_values

_MAX_BLOCK_BYTES = 4 << 20
_MIN_TABLE_BYTES = 8 << 20
_ARROW_BATCH_LIMITS = {
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),
    "spark.sql.execution.arrow.maxRecordsPerBatch": "50000",
}
_MAX_BUFFERED_ROWS = 256
#: The bucket that collects the field names that each mapper has observed.
_FIELD_NAMES_BUCKET = -1

#: A bucket id and a serialized frame.
type _Block = tuple[int, bytes]


def aggregate_by_key(
    rdd: RDD,
    aggregator: Aggregator[Any, Any, Any],
    *,
    partitions: int | None = None,
    max_bytes: int = DEFAULT_MAX_BYTES,
) -> RDD:
    """Aggregate an RDD by key. It is lazy, like any Spark transformation.

    Args:
        rdd: `(key, item)` pairs.
        aggregator: A commutative aggregator of the items.
        partitions: The number of partitions of the result. The default is that of `rdd`.
        max_bytes: The approximate size of the states that a mapper buffers before it flushes.

    Returns:
        An RDD of `(key, result)` pairs.

    Raises:
        MonoidalError: `aggregator` is not commutative, or an option is invalid.
    """
    _validate_arguments(aggregator, partitions, max_bytes)
    table = StateTable(aggregator.plan, 1)
    field_names = aggregator.plan.columns or ()
    reducer_count = partitions or max(1, rdd.getNumPartitions())
    bucket_count = math.ceil(MIN_BUCKET_COUNT / reducer_count) * reducer_count

    def map_partition(pairs: Iterable[tuple[object, object]]) -> Iterator[_Block]:
        validator = FieldValidator(field_names)
        if field_names:
            batches = _extract_fields(iter(pairs), field_names, validator)
        else:
            batches = (([to_column(keys)], Items(items)) for keys, items in chunk_pairs(pairs))
        yield from _serialize_blocks(combine_batches(table, batches, bucket_count, max_bytes))
        if validator.names:
            observed_names = pl.DataFrame({"name": list(map(str, validator.names))})
            yield _FIELD_NAMES_BUCKET, serialize_frame(observed_names)

    def reduce_partition(blocks: Iterable[_Block]) -> Iterator[tuple[object, object]]:
        frames = _validate_field_names(_deserialize_blocks(blocks), FieldValidator(field_names))
        for states in merge_buckets(table, frames):
            keys = map(normalize_value, to_values(table.get_keys(states)[0]))
            results = to_values(aggregator.compute_results(table.get_states(states)))
            yield from zip(keys, results, strict=True)

    blocks = rdd.mapPartitions(map_partition)
    shuffled_blocks = blocks.repartitionAndSortWithinPartitions(reducer_count, int)
    return shuffled_blocks.mapPartitions(reduce_partition)


def aggregate(
    dataframe: DataFrame,
    aggregator: Aggregator[Any, Any, Any],
    by: str | Iterable[str] = (),
    *,
    partitions: int | None = None,
    max_bytes: int = DEFAULT_MAX_BYTES,
) -> DataFrame:
    """Aggregate a DataFrame by key.

    It runs eagerly, because the result types are inferred from the values: a sum of integers may
    overflow `bigint`. The results stay in Spark's cache while the returned DataFrame is in use.

    Args:
        dataframe: The input rows.
        aggregator: A commutative aggregator of the rows.
        by: The key column or columns. With none, the result has exactly one row.
        partitions: The number of shuffle buckets, which limits the number of busy reducers.
        max_bytes: The approximate size of the states that a mapper buffers before it flushes.

    Returns:
        One row per key: the columns `by`, then one column per name of a `Record`, or one column
        `value` for any other aggregator.

    Raises:
        MonoidalError: `aggregator` is not commutative, a column is unknown or ambiguous, or an
            option is invalid.
    """
    _validate_arguments(aggregator, partitions, max_bytes)
    key_names = [by] if isinstance(by, str) else list(dict.fromkeys(by or ()))
    output_names = get_output_names(aggregator, key_names)
    input_names = _get_input_names(dataframe.columns, aggregator, key_names)
    table = StateTable(aggregator.plan, len(key_names))
    session = dataframe.sparkSession
    bucket_count = partitions or max(MIN_BUCKET_COUNT, 4 * session.sparkContext.defaultParallelism)

    def map_partition(record_batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        arrow_tables = _coalesce_batches(record_batches)
        frames = (frame_from_arrow(rows.rename_columns(input_names)) for rows in arrow_tables)
        batches = (([*map(frame.get_column, key_names)], Items(frame)) for frame in frames)
        partial_states = combine_batches(table, batches, bucket_count, max_bytes)
        for bucket, block in _serialize_blocks(partial_states):
            yield pa.record_batch({"bucket": [bucket], "block": [block]})

    def reduce_partition(blocks: Iterable[_Block]) -> Iterator[tuple[OutputSchema, bytes]]:
        for states in merge_buckets(table, _deserialize_blocks(blocks)):
            yield _serialize_results(aggregator, table, states)

    # Select by index: Spark misparses names with dots, and confuses names that differ in case.
    indexed_input = dataframe.toDF(*map(str, range(len(dataframe.columns))))
    inputs = indexed_input.select(*(str(dataframe.columns.index(name)) for name in input_names))
    blocks = inputs.mapInArrow(map_partition, "bucket long, block binary")
    shuffled_blocks = blocks.repartition("bucket").sortWithinPartitions("bucket")
    with _disable_batch_size_checks(session):
        results = shuffled_blocks.rdd.mapPartitions(reduce_partition)
        results = results.persist(StorageLevel.MEMORY_AND_DISK)
        schemas = results.keys().collect()
    if not schemas:
        schema, block = _serialize_results(aggregator, table, build_identity_frame(table))
        schemas = [schema]
        results = results.context.parallelize([] if key_names else [(schema, block)], 1)

    output = _build_dataframe(results.values(), OutputSchema.merge(schemas), session)
    columns = [output[name] for name in output.columns]
    for index, name in enumerate(key_names):
        columns[index] = columns[index].cast(dataframe.schema[name].dataType)
    return output.select(*columns).toDF(*output_names)


def _validate_arguments(
    aggregator: Aggregator[Any, Any, Any], partitions: int | None, max_bytes: int
) -> None:
    get_plan(aggregator)  # Rejects an object that is not an aggregator.
    aggregator.validate_commutative()
    for name, value in {"partitions": partitions, "max_bytes": max_bytes}.items():
        if value is not None:
            validate_integer(name, value)


def _get_input_names(
    column_names: list[str], aggregator: Aggregator[Any, Any, Any], key_names: list[str]
) -> list[str]:
    """Return the columns to read. There is at least one, which carries the row count."""
    field_names = aggregator.plan.columns
    value_names = column_names if field_names is None else sorted(field_names)
    input_names = list(dict.fromkeys([*key_names, *value_names]))
    for name in input_names:
        if name not in column_names:
            raise make_unknown_name_error("column", name, column_names)
        if column_names.count(name) > 1:
            raise MonoidalError(f"two columns are named {name!r}; rename one")
    return input_names or column_names[:1]


@contextmanager
def _disable_batch_size_checks(session: SparkSession) -> Iterator[None]:
    """With a smaller byte limit, Spark spends 40% of its time measuring the batch per row."""
    with ExitStack() as stack:
        if all(session.conf.get(name, None) is None for name in _ARROW_BATCH_LIMITS):
            # The tasks of a job that an RDD starts get these properties, not `session.conf`.
            set_property = session.sparkContext.setLocalProperty
            for name, limit in _ARROW_BATCH_LIMITS.items():
                session.conf.set(name, limit)
                set_property(name, limit)
                stack.callback(session.conf.unset, name)
                stack.callback(set_property, name, None)
        yield


def _extract_fields(
    pairs: Iterator[tuple[object, object]], field_names: Collection[str], validator: FieldValidator
) -> Iterator[KeyedBatch]:
    """Convert rows to columns in small chunks: buffering a full batch doubles the time, in `gc`."""
    while True:
        keys: list[object] = []
        columns: dict[str, list[object]] = {name: [] for name in field_names}
        while len(keys) < VALUES_PER_CHUNK:
            chunk = next(chunk_pairs(islice(pairs, _MAX_BUFFERED_ROWS)), None)
            if chunk is None:
                break
            chunk_keys, rows = chunk
            keys += chunk_keys
            validator.observe_rows(rows)
            for name, values in columns.items():
                values += get_field_values(rows, name)
        if not keys:
            return
        frame = pl.DataFrame([to_column(values, name) for name, values in columns.items()])
        yield [to_column(keys)], Items(frame)


def _coalesce_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Spark's batches are too small to amortize the Python calls per batch."""
    buffered_batches: list[pa.RecordBatch] = []
    buffered_bytes = 0
    for batch in batches:
        buffered_batches.append(batch)
        buffered_bytes += batch.get_total_buffer_size() + batch.num_rows
        if buffered_bytes >= _MIN_TABLE_BYTES:
            yield pa.Table.from_batches(buffered_batches)
            buffered_batches = []
            buffered_bytes = 0
    if buffered_batches:
        yield pa.Table.from_batches(buffered_batches)


def _serialize_blocks(frames: Iterable[BucketFrame]) -> Iterator[_Block]:
    for bucket, frame in frames:
        for frame_slice in slice_frame(frame, _MAX_BLOCK_BYTES):
            yield bucket, serialize_frame(frame_slice, cloudpickle.dump, narrows=True)


def _deserialize_blocks(blocks: Iterable[_Block]) -> Iterator[BucketFrame]:
    return ((bucket, deserialize_frame(block)) for bucket, block in blocks)


def _validate_field_names(
    frames: Iterable[BucketFrame], validator: FieldValidator
) -> Iterator[BucketFrame]:
    """Yield the frames of states, then reject any field that no mapper has observed."""
    for bucket, frame in frames:
        if bucket == _FIELD_NAMES_BUCKET:
            validator.observe_rows([dict.fromkeys(frame.to_series())])
        else:
            yield bucket, frame
    validator.validate()


def _serialize_results(
    aggregator: Aggregator[Any, Any, Any], table: StateTable, states: pl.DataFrame
) -> tuple[OutputSchema, bytes]:
    """Return the observed schema of the results of `states`, and the serialized results."""
    frame = build_result_frame(aggregator, table, states)
    schema = OutputSchema.from_names(frame.columns)
    for column in frame.iter_columns():
        schema.add_column(column, source_types={})
    return schema, serialize_frame(frame)


def _build_dataframe(blocks: RDD, schema: OutputSchema, session: SparkSession) -> DataFrame:
    dtypes = schema.dtypes
    signed_dtypes = [pl.String if dtype is None else _to_signed_dtype(dtype) for dtype in dtypes]
    empty_frame = pl.DataFrame(schema=list(zip(schema.names, signed_dtypes, strict=True)))
    spark_schema = from_arrow_schema(empty_frame.to_arrow().schema)
    arrow_schema = to_arrow_schema(spark_schema, timezone="UTC")

    def convert_blocks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for block in batch.column(0).to_pylist():
                columns = deserialize_frame(block).iter_columns()
                frame = pl.DataFrame(list(map(convert_column, columns, dtypes, strict=True)))
                yield from frame.to_arrow().cast(arrow_schema).to_batches()

    rows = session.createDataFrame(blocks.map(lambda block: (block,)), "block binary")
    return rows.mapInArrow(convert_blocks, spark_schema)


def _to_signed_dtype(dtype: pl.DataType | DataTypeClass) -> pl.DataType | DataTypeClass:
    """Spark has no unsigned integers."""
    if isinstance(dtype, pl.List):
        return pl.List(_to_signed_dtype(dtype.inner))
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _to_signed_dtype(field.dtype) for field in dtype.fields})
    if dtype == pl.UInt64:
        return pl.Decimal(38, 0)
    return pl.Int64() if dtype.is_unsigned_integer() else dtype
