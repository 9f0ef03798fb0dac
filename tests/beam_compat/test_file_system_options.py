from apache_beam.io.filesystems import FileSystems

from monoidal.beam_compat.file_system_options import get_file_system_options
from tests.support.pipelines import make_beam_pipeline


def test_options_are_those_of_the_latest_pipeline():
    pipeline = make_beam_pipeline()
    assert get_file_system_options() is pipeline.options


def test_options_without_a_pipeline_ignore_the_command_line(monkeypatch):
    monkeypatch.setattr("sys.argv", ["program", "--job_name=unrelated"])
    FileSystems.set_options(None)
    assert get_file_system_options().get_all_options(drop_default=True) == {}
