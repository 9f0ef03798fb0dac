"""MapReduce with a user's own functions."""

from functools import partial

import apache_beam as beam

from monoidal._internal.validation import validate_callables
from monoidal.patterns.map_reduce_tasks import (
    PAIR_ORDER,
    GlobalWindowMapTask,
    MapTask,
    reduce_pairs,
)
from monoidal.patterns.user_functions import Mapper, Partitioner, Reducer
from monoidal.pipelines import Batch
from monoidal.pipelines.shuffle.exchange import validate_partition_count, validate_windowing
from monoidal.pipelines.stages.sorted_shuffle import ReduceInOrder


class MapReduce(beam.PTransform):
    """Map, shuffle and reduce. A partition's keys, and each key's values, arrive in sorted order.

    >>> def emit_letters(word):
    ...     return [(letter, 1) for letter in word]
    >>> def sum_counts(letter, counts):
    ...     yield letter, sum(counts)
    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     count = MapReduce(emit_letters, sum_counts, combiner=sum_counts, partitions=1)
    ...     _ = p | beam.Create(["noon"]) | count | beam.Map(print)
    ('n', 2)
    ('o', 2)

    Args:
        mapper: Takes an element, or each row of a batch, and yields (key, value) pairs.
        reducer: Takes a key and an iterator of its values, and yields the output elements.
        combiner: A reducer for some of a key's values, which yields pairs with the same key. It
            may run any number of times, so its values must have the type of the mapper's.
        partitioner: Takes a key and `partitions`, and returns an index in `range(partitions)`.
        partitions: The number of shuffle partitions.
        max_bytes: The approximate size that a reducer sorts in memory before it spills to disk.

    Raises:
        MonoidalError: If an argument is invalid, or the input has merging windows. The job fails
            if a function returns something other than what is described above.
    """

    def __init__(
        self,
        mapper: Mapper,
        reducer: Reducer,
        combiner: Reducer | None = None,
        partitioner: Partitioner | None = None,
        partitions: int | None = None,
        *,
        max_bytes: int | None = None,
    ) -> None:
        super().__init__()
        validate_callables(mapper=mapper, reducer=reducer)
        validate_callables(combiner=combiner, partitioner=partitioner, optional=True)
        self._map_arguments = mapper, combiner, partitioner, validate_partition_count(partitions)
        reduce_partition = partial(reduce_pairs, reducer)
        self._reduce = ReduceInOrder(PAIR_ORDER, reduce_partition, max_bytes, runs_user_code=True)

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        validate_windowing(elements)
        task_type = GlobalWindowMapTask if elements.windowing.is_default() else MapTask
        map_elements = beam.ParDo(task_type(*self._map_arguments)).with_output_types(Batch)
        return elements | "Map" >> map_elements | self._reduce
