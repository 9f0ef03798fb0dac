"""Plain Beam transforms that both interpreters import: keep this file valid on Python 3.11."""

import sys
from operator import itemgetter

import apache_beam as beam
import pyarrow as pa
from apache_beam import combiners

_outputs = []


def append_output(element):
    # The runner calls an unpickled copy of this function, so look up the list in the module.
    sys.modules[__name__]._outputs.append(element)


def collect_output(pipeline, build_pipeline):
    """Run `build_pipeline(pipeline)` on a runner in this process, and return its elements."""
    _outputs.clear()
    with pipeline:
        _ = build_pipeline(pipeline) | beam.Map(append_output)
    return list(_outputs)


def aggregate_many_keys(rows):
    """Aggregate dict `rows` to (uid, (count, mean, max)) with Beam's combiners."""
    combine_fn = combiners.TupleCombineFn(
        combiners.CountCombineFn(), combiners.MeanCombineFn(), max
    )
    pairs = rows | beam.Map(lambda row: (row["uid"], (1, row["v"], row["v"])))
    return pairs | beam.CombinePerKey(combine_fn)


def write_results(pairs, output_directory, key_field, *extra_columns):
    """Write (key, (count, mean, max, *extra_columns)) as Parquet."""
    float_fields = [(name, pa.float64()) for name in ("mean", "max", *extra_columns)]
    schema = pa.schema([key_field, ("n", pa.int64()), *float_fields])
    column_names = schema.names
    rows = pairs | beam.MapTuple(
        lambda key, results: dict(zip(column_names, (key, *results), strict=True))
    )
    return rows | beam.io.WriteToParquet(f"{output_directory}/part", schema)


def extract_pairs(key_columns, value_columns):
    """Return a transform from dict rows to (key, value) pairs that drops null values."""
    get_key = itemgetter(*key_columns)
    get_value = itemgetter(*value_columns)

    def extract_scalar_pair(row):
        value = get_value(row)
        return () if value is None else [(get_key(row), value)]

    def extract_tuple_pair(row):
        values = get_value(row)
        return () if None in values else [(get_key(row), values)]

    return beam.FlatMap(extract_scalar_pair if len(value_columns) == 1 else extract_tuple_pair)


def combine_per_key(combine_fn, finalize=lambda result: result):
    """Return a factory of transforms that apply `combine_fn`, then `finalize`, per key."""

    def build_transform():
        finalize_values = beam.Map(lambda pair: (pair[0], finalize(pair[1])))
        return beam.CombinePerKey(combine_fn) | finalize_values

    return build_transform


def apply_per_group(function):
    """Return a factory of transforms that call `function` on the list of each key's values."""
    return lambda: beam.GroupByKey() | beam.Map(lambda pair: (pair[0], function(list(pair[1]))))
