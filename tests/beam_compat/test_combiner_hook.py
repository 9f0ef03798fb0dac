"""Beam converts every callable combiner through the factories that the hook wraps."""

import pytest

from tests.support.commands import run_python

# A mean of partial means would be 5.5.
PROGRAM = """
{imports}
mean = beam.CombineFn.maybe_from_callable(monoidal.Mean())
states = [mean.add_inputs(mean.create_accumulator(), part) for part in ([1, 1, 1], [10])]
assert mean.extract_output(mean.merge_accumulators(states)) == 3.25
assert beam.CombineFn.from_callable(sum).apply([1, 2]) == 3
"""


@pytest.mark.parametrize(
    "imports",
    ["import monoidal, apache_beam as beam", "import apache_beam as beam, monoidal"],
    ids=["monoidal first", "beam first"],
)
def test_aggregator_is_converted_in_either_import_order(imports):
    run_python("-c", PROGRAM.format(imports=imports), timeout=120).assert_success()


def test_installing_the_hook_does_not_import_beam():
    program = "import sys, monoidal; monoidal.Mean(); assert 'apache_beam' not in sys.modules"
    run_python("-c", program, timeout=120).assert_success()
