"""Sums and means of vectors, such as the centroids of embeddings. Each component is exact."""

from typing import Any, ClassVar

import numpy as np
import polars as pl

from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.aggregators.moments import Mean, Sum
from monoidal.monoids.aggregators.vector_accumulator import VectorAccumulator, VectorState
from monoidal.monoids.builtin_aggregator import BuiltinAggregator, bind_accumulator
from monoidal.monoids.inputs.selectors import Field
from monoidal.values.columns.buffers import build_list_column, split_list_column


class _Componentwise(BuiltinAggregator[Any, VectorState, list[Any] | None]):
    #: Finalizes the sum of one component.
    component_aggregator: ClassVar[Aggregator]

    def __init__(self, field: Field = None, *, name: str | None = None) -> None:
        super().__init__(bind_accumulator(VectorAccumulator(), field), arguments=[field], name=name)

    def finalize(self, *states: VectorState) -> list[Any] | None:
        return list(map(self.component_aggregator.finalize, states[0])) or None

    def finalize_groups(self, *states: pl.Series) -> pl.Series | None:
        offsets, sums = split_list_column(states[0])
        components = self.component_aggregator.finalize_groups(sums) if len(sums) else None
        if components is None:
            return None
        has_values = pl.Series(np.diff(offsets) > 0)
        return pl.select(
            pl.when(has_values).then(build_list_column(offsets, components))
        ).to_series()


class VectorSum(_Componentwise):
    """The exact sum of each component of equally long lists or arrays.

    >>> VectorSum()([[1, 0.5], [2, None], None])
    [3, 0.5]

    A null component is skipped. The result is None if there are no values.

    Args:
        field: A field name, expression or function. By default the item itself.
        name: Identifies a function in stored states.

    Raises:
        MonoidalError: If a vector is empty, or the vectors of one key differ in length.
    """

    example = "vector_sum(v)"
    component_aggregator = Sum()


class VectorMean(_Componentwise):
    """The mean of each component of equally long lists or arrays: their centroid.

    It takes the same arguments as `VectorSum`, and shares its state.

    >>> VectorMean()([[1, 0.5], [2, None]])
    [1.5, 0.5]
    """

    example = "vector_mean(v)"
    component_aggregator = Mean()
