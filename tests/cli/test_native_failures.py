"""Failures inside Polars end a command with one line of error output."""

import signal

import polars as pl
import pytest

from tests.support.commands import run_in_subprocess, run_python
from tests.support.parquet_files import set_page_value_count, write_parquet

THREAD_LIMITS = {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}


def test_panic_report_is_not_printed(tmp_path):
    data = write_parquet({"v": [True, None, False]})
    # The page header's encodings: the values' PLAIN becomes one that does not exist.
    damaged = data.replace(b"\x2c\x15\x06\x15\x00", b"\x2c\x15\x06\x15\x02", 1)
    (tmp_path / "in.parquet").write_bytes(damaged)
    peer = run_python("-c", "import polars; polars.read_parquet('in.parquet')", directory=tmp_path)
    assert "panicked" in peer.stderr
    message = run_in_subprocess("select in.parquet", directory=tmp_path).assert_error()
    assert message.startswith("monoidal: in.parquet cannot be read as Parquet")


@pytest.mark.parametrize("paths", ["damaged.parquet", "valid.parquet damaged.parquet"])
def test_abort_in_parquet_decoder_names_the_file(paths, tmp_path):
    data = write_parquet({"v": [1, 2, None]}, use_dictionary=False)
    (tmp_path / "valid.parquet").write_bytes(data)
    (tmp_path / "damaged.parquet").write_bytes(set_page_value_count(data, -3))
    program = "import polars; polars.read_parquet('damaged.parquet')"
    assert run_python("-c", program, directory=tmp_path).exit_code == -signal.SIGABRT
    result = run_in_subprocess(f"select {paths}", directory=tmp_path)
    assert result.exit_code == 1
    assert "damaged.parquet; the file is damaged" in result.assert_error()


def aggregate_under_memory_limit(spec, tmp_path):
    rows = pl.select(x=pl.int_range(12_000_000)).lazy()
    rows.with_columns(s=pl.col("x").cast(pl.String) + "a" * 30).sink_parquet(
        tmp_path / "in.parquet"
    )
    program = f"""
import resource
resource.setrlimit(resource.RLIMIT_AS, (4500 << 20, 4500 << 20))
from monoidal.cli import main
main(["aggregate", "in.parquet", "-a", "r={spec}", "-o", "out.parquet", "--runner", "direct"])
"""
    return run_python("-c", program, directory=tmp_path, environment=THREAD_LIMITS)


@pytest.mark.parametrize("spec", ["to_set(s)", "concat(s, order_by=x)"])
def test_state_larger_than_memory_is_an_error(spec, tmp_path):
    result = aggregate_under_memory_limit(spec, tmp_path)
    assert "more memory" in result.assert_error()


def test_distinct_count_needs_no_state_of_all_values(tmp_path):
    assert aggregate_under_memory_limit("count_distinct(s)", tmp_path).exit_code == 0
    assert pl.read_parquet(tmp_path / "out.parquet").rows() == [(12_000_000,)]
