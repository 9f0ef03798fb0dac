import tempfile
import time
from functools import partial

import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.patterns import bfs, components
from monoidal.patterns.graphs.store.work_directory import WorkDirectory
from monoidal.runners import pipeline
from tests.support.graphs import Interrupted, create_pipeline, interrupt_after, make_chain


def test_exceeding_max_iterations_raises():
    with pytest.raises(MonoidalError, match=r"no convergence after 2 rounds.*frontier 1"):
        bfs(make_chain(3), 0, max_iterations=2, engine=create_pipeline)


def test_iterations_stops_before_convergence():
    result = bfs(make_chain(3), 0, iterations=2, engine=create_pipeline)
    assert result.to_dict() == {0: 0, 1: 1, 2: 2, 3: None}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "shimmy"}, "schimmy"),
        ({"partition": 2}, "partitions"),
        ({"strategy": "naive", "checkpoints": 2}, "`checkpoints` requires the timr strategy"),
        ({"resume": True}, "requires the `work_dir`"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(MonoidalError, match=message):
        bfs(make_chain(1), 0, engine=create_pipeline, **options)


def test_rounds_pass_runtime_type_checks():
    engine = partial(pipeline, "direct", runtime_type_check=True)
    result = components([(1, 2), (3, 2), (4, 5)], partitions=4, engine=engine)
    assert result.to_dict() == {1: 1, 2: 1, 3: 1, 4: 4, 5: 4}


def test_superseded_rounds_and_temporary_directories_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    directory_counts = []

    def count_round_directories(round):
        directory_counts.append(len(list(tmp_path.glob("monoidal-*/*/round-*"))))

    edges = make_chain(6)
    bfs(edges, 0, strategy="schimmy", on_round=count_round_directories, engine=create_pipeline)
    assert max(directory_counts) == 2
    with pytest.raises(Interrupted):
        bfs(edges, 0, on_round=interrupt_after(2), engine=create_pipeline)
    assert list(tmp_path.iterdir()) == []


def test_cleanup_after_failure_waits_for_other_threads(tmp_path, monkeypatch):
    write_frame = WorkDirectory.write_frame

    def fail_or_delay_write(directory, name, frame):
        if name == "0.marks":
            time.sleep(0.1)
            raise MonoidalError("the disk is full")
        if name == "1.marks":
            time.sleep(0.3)
        return write_frame(directory, name, frame)

    monkeypatch.setattr(WorkDirectory, "write_frame", fail_or_delay_write)
    with pytest.raises(MonoidalError, match="disk is full"):
        bfs(make_chain(9), 0, partitions=2, scratch=tmp_path, engine=create_pipeline)
    time.sleep(0.4)
    assert list(tmp_path.iterdir()) == []
