import apache_beam as beam
import polars as pl
import pytest
from apache_beam.transforms.window import SlidingWindows, TimestampedValue

from monoidal import pipelines as mp
from monoidal.beam_compat.output_windows import keep_windows
from monoidal.pipelines.rows import MAX_BUFFERED_OBJECTS
from tests.support.pipelines import collect_outputs

ROW_COUNT = MAX_BUFFERED_OBJECTS + 1
#: Only Polars evaluates it, so that rows are buffered.
CONDITION = pl.col("t").cast(pl.String).str.reverse() != "x"


def repeat_element(_, element=beam.DoFn.WindowedValueParam):
    return [element.with_value("row")]


def keep_element(_, element=beam.DoFn.WindowedValueParam):
    return keep_windows([element.with_value("row")], element)


def count_rows(element, _window=beam.DoFn.WindowParam):
    return len(element) if isinstance(element, mp.Batch) else 1


@pytest.fixture(scope="module")
def row_counts():
    """The total over all windows. Each input row is in two."""

    def build(p):
        numbers = p | beam.Create([0]) | beam.FlatMap(lambda _: range(ROW_COUNT))
        timed = numbers | beam.Map(lambda t: TimestampedValue(beam.Row(t=t), 1))
        rows = timed | beam.WindowInto(SlidingWindows(10, 5))
        # Beam repeats a list of windows in place, which other consumers would see.
        own_rows = timed | "Own windows" >> beam.WindowInto(SlidingWindows(10, 5))
        frames = rows | beam.Map(lambda row: pl.DataFrame({"t": [row.t]}))
        tables = {
            "repeated": own_rows | beam.FlatMap(repeat_element),
            "kept": rows | beam.FlatMap(keep_element),
            "rows to batches": rows | "Rows" >> mp.ToBatches(100),
            "frames to batches": frames | "Frames" >> mp.ToBatches(),
            "select": rows | mp.Select(CONDITION),
        }
        return {name: table | name >> beam.Map(count_rows) for name, table in tables.items()}

    return {name: sum(output.elements) for name, output in collect_outputs(build).items()}


def test_beam_repeats_the_windows_of_an_output(row_counts):
    assert row_counts["repeated"] == 4 * ROW_COUNT


@pytest.mark.parametrize("name", ["kept", "rows to batches", "frames to batches", "select"])
def test_row_is_output_once_in_each_of_its_windows(row_counts, name):
    assert row_counts[name] == 2 * ROW_COUNT
