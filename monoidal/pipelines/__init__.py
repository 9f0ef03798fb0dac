"""Beam transforms whose element is a batch of rows."""

from monoidal._internal.log_filters import suppress_beam_import_logs

with suppress_beam_import_logs():
    import apache_beam  # noqa: F401

from monoidal.beam_compat import (  # noqa: F401 (they patch Beam on import)
    data_channel,
    inspection_cache,
    side_input_buffers,
    side_input_weights,
    stage_fusion,
)
from monoidal.pipelines.aggregation.aggregate import Aggregate, AggregateByKey
from monoidal.pipelines.aggregation.combine import combine_fn
from monoidal.pipelines.aggregation.rollup import Rollup
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.io.read import Read
from monoidal.pipelines.io.read_states import ReadStates
from monoidal.pipelines.io.write import Write
from monoidal.pipelines.io.write_states import WriteStates
from monoidal.pipelines.joins.join import Join
from monoidal.pipelines.relational.cogroup import CoGroup
from monoidal.pipelines.relational.project import Project
from monoidal.pipelines.relational.select import Select
from monoidal.pipelines.relational.set_operators import Difference, Distinct, Intersect, Union
from monoidal.pipelines.rows import ToBatches, ToRows
from monoidal.pipelines.temporal.rolling import Rolling

__all__ = [
    "Aggregate",
    "AggregateByKey",
    "Batch",
    "CoGroup",
    "Difference",
    "Distinct",
    "Intersect",
    "Join",
    "Project",
    "Read",
    "ReadStates",
    "Rolling",
    "Rollup",
    "Select",
    "ToBatches",
    "ToRows",
    "Union",
    "Write",
    "WriteStates",
    "combine_fn",
]
