"""Keeps the embedded runner from duplicating a side input that is produced in several bundles.

After each bundle, Beam appends the producer's entire output buffer to the side input, but does not
clear it. A step with timers has several bundles. Importing this module installs the fix.
"""

from typing import Any

from apache_beam.runners.portability.fn_api_runner.execution import FnApiRunnerExecutionContext

_commit_side_inputs = FnApiRunnerExecutionContext.commit_side_inputs_to_state


def _commit_and_clear(context: Any, side_inputs: Any) -> None:
    _commit_side_inputs(context, side_inputs)
    for buffer_id, _ in side_inputs.values():
        # Beam removes the buffer of a main input itself, once it has passed it on.
        if not context.buffer_id_to_consumer_pairs.get(buffer_id):
            context.pcoll_buffers.pop(buffer_id, None)


FnApiRunnerExecutionContext.commit_side_inputs_to_state = _commit_and_clear
