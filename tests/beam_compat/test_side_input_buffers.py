import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner.execution import FnApiRunnerExecutionContext

from monoidal import pipelines as mp
from monoidal.beam_compat import side_input_buffers
from tests.support.pipelines import make_beam_pipeline

EXPECTED_LINES = ["k,n", "1,1", "1,2", "2,1"]


def write_after_timers(path):
    with make_beam_pipeline() as p:
        groups = p | beam.Create([(key, key) for key in (1, 1, 1, 2)]) | beam.GroupIntoBatches(2)
        _ = groups | beam.MapTuple(lambda key, rows: {"k": key, "n": len(rows)}) | mp.Write(path)
    return path.read_text().split()


def test_rows_of_several_bundles_are_written_once(tmp_path):
    assert write_after_timers(tmp_path / "out.csv") == EXPECTED_LINES


def test_beam_alone_duplicates_the_first_bundle(tmp_path, monkeypatch):
    original = side_input_buffers._commit_side_inputs
    monkeypatch.setattr(FnApiRunnerExecutionContext, "commit_side_inputs_to_state", original)
    assert len(write_after_timers(tmp_path / "out.csv")) > len(EXPECTED_LINES)
