from datetime import UTC, datetime

import polars as pl
import pytest

OPTIONS = "--by card --time t --window 1d -a spend=sum(usd)"
PAYMENTS = "Card,t,usd\n7,2024-01-01,5\n7,2024-01-02,2\n7,2024-01-02,900\n8,,1\n"


@pytest.fixture
def payments_path(tmp_path):
    path = tmp_path / "payments.csv"
    path.write_text(PAYMENTS)
    return path


def test_one_window_of_filtered_standard_input(run_command):
    command = f"rolling - {OPTIONS} --closed both --where usd<10"
    output = run_command(command, stdin=PAYMENTS.encode()).assert_success()
    assert output.split() == ["card,t,usd,spend", "7,2024-01-01,5,5", "7,2024-01-02,2,7", "8,,1,"]


def test_labels_have_their_own_format_and_time_column(run_command, payments_path, tmp_path):
    labels_path = tmp_path / "labels.parquet"
    labels = pl.DataFrame({"card": [7], "seen": [datetime(2024, 1, 1, 23, 30, tzinfo=UTC)]})
    labels.write_parquet(labels_path)
    command = f"rolling {OPTIONS} --at-time seen --tz Europe/Paris"
    output = run_command(command, payments_path, "--at", labels_path).assert_success()
    assert output.split() == ["card,seen,spend", "7,2024-01-01T23:30:00Z,902"]


def test_file_does_not_depend_on_the_partition_count(run_command, payments_path, tmp_path):
    paths = [tmp_path / f"{count}.parquet" for count in (1, 4)]
    for path in paths:
        command = f"rolling {OPTIONS} --window all --partitions {path.stem} -o"
        run_command(command, path, payments_path).assert_success()
    assert paths[0].read_bytes() == paths[1].read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-a usd=count()", "the result 'usd' has the name of a column; rename it"),
        ("--closed open", "no --closed side 'open'"),
        ("--window 1d", "--window must be one or more distinct lengths"),
        ("--at-time t", "--at-time is the time of a table of labels"),
        ("--by last=card%10", "'last' is computed; add it first with monoidal select"),
        ("--by crad", "no column 'crad'; did you mean 'card'?"),
    ],
)
def test_errors_name_the_cause(run_command, payments_path, options, message):
    assert message in run_command(f"rolling {OPTIONS} {options}", payments_path).assert_error()


def test_epoch_applies_only_to_the_table_with_numbers(run_command, payments_path):
    command = f"rolling {OPTIONS} --epoch s --at -"
    labels = b"card,t\n7,1704153600\n7,1704153601\n"
    output = run_command(command, payments_path, stdin=labels).assert_success()
    assert output.split() == ["card,t,spend", "7,1704153600,5", "7,1704153601,902"]
