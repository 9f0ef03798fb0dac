import polars as pl
import pytest

TIMR = "1000  (0, [1001, 1002])\n1001  []\n1002\t[1003]\n1003  [1001]\n1004\n"


@pytest.fixture(autouse=True)
def input_files(working_directory):
    (working_directory / "graph.timr").write_text(TIMR)
    (working_directory / "roads.csv").write_text("from,to,km\nA,B,5\nA,C,1\nC,B,2.5\nD,A,1\n")


@pytest.mark.parametrize(
    ("command", "expected_lines"),
    [
        ("bfs roads.csv --source A", "vertex,distance A,0 B,1 C,1 D,"),
        (
            "bfs roads.csv --source B --undirected --strategy naive",
            "vertex,distance A,1 B,0 C,1 D,2",
        ),
        ("bfs graph.timr --format timr", "vertex,distance 1000,0 1001,1 1002,1 1003,2 1004,"),
        ("sssp roads.csv --source A --checkpoints 1,2", "vertex,distance A,0.0 B,3.5 C,1.0 D,"),
        ("components roads.csv --checkpoint-every 2", "vertex,component A,A B,A C,A D,A"),
        (
            "pagerank roads.csv --damping 0 --iterations 1",
            "vertex,rank A,0.25 B,0.25 C,0.25 D,0.25",
        ),
    ],
)
def test_graph_command_prints_expected_rows(run_command, command, expected_lines):
    assert run_command(command) == (0, expected_lines.replace(" ", "\n") + "\n", "")


def test_paths_option_outputs_shortest_paths(run_command):
    assert run_command("sssp roads.csv --source A --paths -o out.parquet") == (0, "", "")
    actual = pl.read_parquet("out.parquet")["path"].to_list()
    assert actual == [["A"], ["A", "C", "B"], ["A", "C"], None]


def test_timr_format_round_trips(run_command, tmp_path):
    after_two_rounds = (
        "1000\t(0, [1001, 1002])\n1001\t(1, [])\n1002\t(1, [1003])\n1003\t(2, [1001])\n1004\t[]\n"
    )
    result = run_command("bfs graph.timr --format timr --iterations 2 --write-timr")
    assert result == (0, after_two_rounds, "")
    run_command("bfs graph.timr --format timr --iterations 1 --partitions 3 -o one.timr")
    assert "1003\t[1001]\n" in (tmp_path / "one.timr").read_text()
    result = run_command("bfs one.timr --format timr --iterations 1 --write-timr")
    assert result.stdout == after_two_rounds


def test_stats_show_each_round(run_command):
    *_, stderr = run_command("bfs roads.csv --source A --stats")
    assert stderr.splitlines()[1].startswith("round 1: frontier 2, 2 rows shuffled, ")
    *_, stderr = run_command("pagerank roads.csv --iterations 1 --stats")
    assert stderr.splitlines()[1].startswith("round 1: residual 0.425, 3 rows shuffled, ")


def test_bad_edges_from_standard_input_are_rejected_to_file(run_command):
    command = "sssp - --source 1 --bad-rows bad.csv"
    exit_code, output, stderr = run_command(command, stdin=b"1 2 3\n2 3 -1\n")
    assert (exit_code, output) == (0, "vertex,distance\n1,0\n2,3\n")
    assert "wrote 1 bad rows to bad.csv" in stderr
    assert pl.read_csv("bad.csv").select("line", "text").rows() == [(2, "2 3 -1")]


def test_resume_completes_stopped_run(run_command):
    command = "bfs roads.csv --source D --work-dir work"
    assert "no convergence after 1 rounds" in run_command(f"{command} --max-iterations 1")[2]
    assert run_command(f"{command} --resume") == (0, "vertex,distance\nA,1\nB,2\nC,2\nD,0\n", "")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("bfs nowhere.txt --source 1", "no such file"),
        ("bfs roads.csv --source Z", "lacks the source Z"),
        ("bfs roads.csv --source A --format adjacent", "adjacency"),
        ("bfs roads.csv --source A --checkpoints ten", "such as 10,15"),
        ("bfs roads.csv --source A --paths --write-timr", "cannot store --paths"),
        ("components roads.csv -o a.csv --bad-rows ./a.csv", "-o and --bad-rows both name"),
        ("sssp roads.csv --source A --type km=int", "line 4, column 'km'"),
        ("bfs roads.csv --source A --write-timr -o out.parquet", "means parquet, not timr"),
        ("components roads.csv -o out.timr", "stores distances"),
    ],
)
def test_invalid_arguments_give_one_error_line(run_command, command, cause):
    exit_code, output, stderr = run_command(command)
    assert (exit_code, output, stderr.count("\n")) == (1, "", 1)
    assert cause in stderr
