"""The results that a command prints beside the states that it saves or inspects."""

import sys
from typing import TYPE_CHECKING

from monoidal import runners

if TYPE_CHECKING:
    import apache_beam as beam


def select_presentable_states(states: beam.PCollection) -> beam.PCollection:
    """A change log may be saved with keys that have no result until it is merged."""
    from monoidal.pipelines.aggregation.change_logs import OmitKeysBelowZero
    from monoidal.pipelines.aggregation.rollup import get_manifests

    is_change_log = all(manifest.is_change_log for manifest in get_manifests(states))
    return states | OmitKeysBelowZero() if is_change_log else states


def print_omitted_key_count(pipeline: beam.Pipeline) -> None:
    counters_by_step = runners.counters(pipeline.result)
    count = sum(counters.get("keys_below_zero", 0) for counters in counters_by_step.values())
    if count:
        print(
            f"monoidal: the output omits {count:,} keys of the state, which are below zero"
            " until it is merged with the rows that it deletes",
            file=sys.stderr,
        )
