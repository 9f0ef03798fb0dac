import os
import subprocess
import sys

import apache_beam as beam
import pytest

from monoidal.cli.output.destination import open_destination
from tests.support.pipelines import make_beam_pipeline


def write_rows(rows, output=None, **options):
    with open_destination(output, **options) as write, make_beam_pipeline() as p:
        _ = p | beam.Create([rows]) | beam.FlatMap(list) | write


@pytest.fixture
def render_on_terminal(run_command, capfdbinary, monkeypatch):
    def render(rows=None, width=80, command=None):
        monkeypatch.setenv("COLUMNS", str(width))
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setenv("TTY_COMPATIBLE", "0")  # Any escape code then comes from the data.
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        if command is None:
            write_rows(rows)
            stdout = capfdbinary.readouterr().out.decode()
        else:
            stdout = run_command(*command).assert_success()
        return [line.rstrip() for line in stdout.splitlines()]

    return render


def test_pipe_gets_csv_and_scratch_is_removed(tmp_path, capsys):
    write_rows([{"k": "é", "n": 1}, {"k": "a,b", "n": None}], scratch=str(tmp_path))
    assert capsys.readouterr().out == 'k,n\n"a,b",\né,1\n'
    assert os.listdir(tmp_path) == []


def test_file_output_prints_nothing(tmp_path, capsys):
    write_rows([{"k": 1}], str(tmp_path / "out.tsv"))
    assert (tmp_path / "out.tsv").read_text() == "k\n1\n"
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("name", [None, "out.csv"])
def test_failed_job_leaves_no_file_and_prints_nothing(name, tmp_path, capsys):
    with pytest.raises(Exception, match="no text or bytes form"):
        write_rows([{"k": object()}], name and str(tmp_path / name), scratch=str(tmp_path))
    assert os.listdir(tmp_path) == []
    assert capsys.readouterr().out == ""


def test_terminal_table_right_aligns_numbers(render_on_terminal):
    lines = render_on_terminal([{"key": "007", "total": 5}, {"key": "b", "total": 1234567}])
    assert [lines[0], *lines[2:]] == ["key     total", "007         5", "b     1234567"]


def test_cells_are_never_markup_or_escape_codes(render_on_terminal):
    lines = render_on_terminal([{"[b]\x1b[2J": "[red]x[/red] :smile: \x1b]0;t\x07\x9b\n\u202e"}])
    assert lines[0] == r"[b]\x1b[2J"
    assert lines[2:] == [r"[red]x[/red] :smile: \x1b]0;t\x07\x9b\n\u202e"]


def test_large_result_is_truncated_with_omitted_counts(render_on_terminal):
    lines = render_on_terminal([dict.fromkeys("abc", 10**9 + n) for n in range(1500)], width=34)
    assert lines[2] == "1000000000   1000000000" and lines[101].endswith("099")
    assert "1,400 more rows and 1 more column" in " ".join(lines[102:])


def test_histograms_are_drawn_as_bars(render_on_terminal, tmp_path):
    path, state = tmp_path / "in.csv", str(tmp_path / "in.state")
    path.write_text("k,x\n" + "a,1\n" * 16 + "a,25\n" * 3 + "a,105\nb,-3\nc,\n")
    spec = "bins=histogram(x, width=10) where k <> ''"
    command = ["aggregate", str(path), "--by", "k", "-a", spec, "--save", state]
    lines = render_on_terminal(width=19, command=command)
    assert [line for line in lines[2:] if line] == [
        "a     0 16 ████████",
        "     10  0",
        "     20  3 █▌",
        "    ...  0",
        "    100  1 ▌",
        "b   -10 1 █████████",
        "c",
    ]
    assert render_on_terminal(width=19, command=["merge", state]) == lines


def test_bar_chart_truncates_bins_and_escapes_labels(render_on_terminal, tmp_path):
    path = tmp_path / "in.csv"
    path.write_text("s\n\x1b[2J\n" + "".join(f"w{n:04}\n" for n in range(1500)))
    lines = render_on_terminal(command=["aggregate", str(path), "-a", "h=histogram(s)"])
    assert lines[2:4] == [r"\x1b[2J 1 " + "█" * 30, "  w0000 1 " + "█" * 30]
    assert lines[42:] == ["and 1,461 more"]


def test_closed_pipe_exits_without_error(tmp_path):
    script = """
import logging, sys
logging.disable(logging.WARNING)  # Beam may warn about its optional packages as it loads.
from monoidal.cli.output.destination import open_destination
assert not {"apache_beam", "polars", "numba"} & set(sys.modules)
from monoidal.runners import pipeline
with open_destination(None, scratch=sys.argv[1]) as write, pipeline("direct") as p:
    import apache_beam as beam
    _ = p | beam.Create([{"text": "x" * 2_000_000}]) | write
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as process:
        assert process.stdout.readline() == b"text\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert os.listdir(tmp_path) == []
