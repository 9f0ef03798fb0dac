import io
import json
import sys
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

TABLE = pa.table({"zip": ["007", "12"], "price": [Decimal("1.15"), Decimal("2.25")]})


@pytest.fixture(autouse=True)
def write_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(TABLE, "in.parquet")


@pytest.mark.parametrize(
    ("format", "parse"),
    [
        ("arrow", lambda data: pa.ipc.open_stream(data).read_all().to_pylist()),
        ("parquet", lambda data: pq.read_table(io.BytesIO(data)).to_pylist()),
        ("jsonl", lambda data: [json.loads(line, parse_float=Decimal) for line in data.split()]),
    ],
)
def test_result_is_printed_in_the_format(run_command, format, parse):
    output = run_command(f"select in.parquet --output-format {format}", text=False)
    assert parse(output.assert_success()) == TABLE.to_pylist()


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("aggregate - --by zip -a sum=sum(price)", b"zip,sum\n007,1.15\n12,2.25\n"),
        ("wordcount - --text zip", b"word,count\n007,1\n12,1\n"),
        ("components -", b"vertex,component\n007,007\n12,12\n"),
    ],
)
def test_pipe_keeps_types(run_command, command, expected):
    columns = ["--columns", "source=zip,target=zip"] if "components" in command else []
    stream = run_command("select in.parquet --output-format arrow", *columns, text=False)
    result = run_command(command, stdin=stream.assert_success(), text=False)
    assert result.assert_success() == expected


def test_terminal_gets_text_formats_only(run_command, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "is a terminal" in run_command("select in.parquet --output-format arrow").assert_error()
    output = run_command("select in.parquet --columns price --output-format csv").assert_success()
    assert output == "price\n1.15\n2.25\n"


def test_format_applies_to_shards(run_command, tmp_path):
    run_command("select in.parquet --output-format arrow -o out/").assert_success()
    (shard,) = tmp_path.glob("out/part-*.arrow")
    assert pa.ipc.open_file(shard).read_all().to_pylist() == TABLE.to_pylist()


@pytest.mark.parametrize(
    ("options", "message"),
    [("arow", "did you mean 'arrow'"), ("arrow -o out.csv", "its extension is csv, not arrow")],
)
def test_invalid_format_is_an_error(run_command, options, message):
    assert message in run_command(f"select in.parquet --output-format {options}").assert_error()
