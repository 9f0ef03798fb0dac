import gzip

import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.cli.options.input_options import create_read
from tests.support.commands import run_python

COMMAND = """
import sys
import typer
from monoidal.cli.options import input_options

assert not {"apache_beam", "polars", "numba"} & set(sys.modules)

def print_rows(
    files: input_options.Files,
    delimiter: input_options.Delimiter = None,
    null: input_options.Nulls = None,
    types: input_options.Types = None,
    header: input_options.Header = None,
):
    import apache_beam as beam

    read = input_options.create_read(
        files, delimiter=delimiter, null=null, types=types, header=header
    )
    with beam.Pipeline(runner="FnApiRunner") as p:
        p | read | beam.Map(lambda batch: print(batch.frame.rows()))

typer.run(print_rows)
"""


def test_compressed_standard_input_is_read_and_its_copy_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    arguments = ["-", "--delimiter", "tab", "--null", "x", "--type", "column_1=text", "--no-header"]
    result = run_python("-c", COMMAND, *arguments, stdin=gzip.compress(b"1\t2\n3\tx\n"))
    assert result.stdout.strip() == "[('1', 2), ('3', None)]", result.stderr
    assert not list(tmp_path.glob("monoidal-*"))


def test_create_read_rejects_invalid_arguments():
    with pytest.raises(MonoidalError, match="COL=TYPE"):
        create_read(["a.csv"], types=["zip"])
    with pytest.raises(MonoidalError, match="only once"):
        create_read(["-", "-"])


def test_messages_name_standard_input_instead_of_its_copy(tmp_path, run_command):
    bad_rows_path = tmp_path / "bad.csv"
    command = "select - -o", tmp_path / "out.csv"
    rows = b"a,b\n1,2\n3\n4,5\n"
    message = run_command(*command, stdin=rows).assert_error()
    assert message.startswith("monoidal: standard input, line 3, column 'b'")
    run_command(*command, "--bad-rows", bad_rows_path, stdin=rows).assert_success()
    assert bad_rows_path.read_text().splitlines()[1].startswith("standard input,3,b,")


@pytest.mark.parametrize("command", [["sort", "--by", "delay"], ["select", "--where", "delay > 0"]])
def test_json_keys_match_in_any_case_and_may_be_empty(tmp_path, command, run_command):
    source = tmp_path / "in.jsonl"
    source.write_text('{" Delay":1,"":2}\n{"DELAY":3,"":4}\n')
    output_path = tmp_path / "out.jsonl"
    run_command(*command, source, "-o", output_path)
    assert output_path.read_text() == '{"delay":1,"":2}\n{"delay":3,"":4}\n'
