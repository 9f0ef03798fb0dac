import polars as pl
import pytest


@pytest.fixture(autouse=True)
def input_files(working_directory):
    (working_directory / "a.txt").write_text("To be, or\nnot to be\n")
    (working_directory / "b.md").write_bytes("\ufeffBe 007\r\n".encode())
    (working_directory / "sales.csv").write_text(
        "store,item,sold\nB,tea,3\nA,jam,\nA,fig,10\nA,tea,9\n"
    )
    (working_directory / "posts.csv").write_text(
        'id,body\n7,"a b c d e"\n3,"A b c\nd e f"\n5,007\n6,007\n'
    )


@pytest.fixture
def get_output(run_command):
    """Run a command. Return its output lines joined by spaces, followed by its stderr."""

    def get_output(command):
        result = run_command(command)
        assert bool(result.exit_code) == result.stderr.startswith("monoidal: ")
        return " ".join(result.stdout.splitlines()) + result.stderr

    return get_output


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("wordcount a.txt b.md --workers 2", "word,count 007,1 be,3 not,1 or,1 to,2"),
        ("wordcount a.txt --combine none --pattern [A-Z] --keep-case", "word,count T,1"),
        ("wordcount posts.csv --text body --pattern \\d+", "word,count 007,2"),
        ("index b.md a.txt --pattern be", "word,document,count be,a.txt,2 be,b.md,1"),
        ("index posts.csv --id id --text body --pattern e", "word,document,count e,3,1 e,7,1"),
        ("cooccur a.txt --pattern to|be", "word,neighbor,count be,to,2 to,be,2"),
        (
            "cooccur a.txt --pattern to|be|or --window 1 --relative --method pairs",
            f"word,neighbor,frequency be,or,{1 / 3} be,to,{2 / 3} or,be,1.0 to,be,1.0",
        ),
        (
            "similar posts.csv --id id --text body --threshold 0.7",
            "left,right,similarity 3,7,0.75 5,6,1.0",
        ),
        ("sort sales.csv --by sold:desc", "store,item,sold A,fig,10 A,tea,9 B,tea,3 A,jam,"),
        (
            "sort sales.csv --by sold --group-by store",
            "store,item,sold A,tea,9 A,fig,10 A,jam, B,tea,3",
        ),
        (
            "top sales.csv --by store --order sold -n 2",
            "store,item,sold A,tea,9 A,fig,10 B,tea,3",
        ),
        ("top sales.csv --order sodl", "monoidal: no column 'sodl'; did you mean 'sold'?\n"),
        ("index a.txt --id x", "monoidal: --id needs --text, the table's column of text\n"),
    ],
)
def test_pattern_command_prints_expected_output(get_output, command, expected):
    assert get_output(command) == expected


def test_empty_input_gives_only_header(get_output, tmp_path):
    (tmp_path / "none.csv").write_text("id,body\n")
    assert get_output("top none.csv --by id --order body") == "id,body"
    assert get_output("similar none.csv --id id --text body") == "left,right,similarity"
    (tmp_path / "none.txt").touch()
    assert get_output("cooccur none.txt") == "word,neighbor,count"


def test_document_from_standard_input_is_named_dash(run_command):
    assert run_command("index -", stdin=b"so so") == (0, "word,document,count\nso,-,2\n", "")


def test_parquet_column_names_are_not_treated_as_regex(get_output, tmp_path):
    pl.DataFrame({"*": [1.5, None, 2.0], "^a$": ["x", "y", "x"]}).write_parquet("t.parquet")
    assert get_output("wordcount t.parquet --text ^a$") == "word,count x,2 y,1"
    assert get_output("top t.parquet --by ^a$ --order *:desc -n 1") == "*,^a$ 2.0,x ,y"
    assert "name its column of text with --text" in get_output("wordcount t.parquet")


def test_stats_report_shuffled_rows(get_output):
    stderr = get_output("wordcount a.txt --combine none --stats")
    assert "WordCount: 6 rows in, 6 rows shuffled" in stderr


@pytest.mark.parametrize(
    "command",
    [
        "sort {} --by sold:desc --group-by store",
        "top {} --by store --order sold -n 1",
        "select {} --where sold>3",
        "select {} --columns *,more=sold+1 --distinct",
    ],
)
def test_header_case_does_not_change_rows(get_output, command, tmp_path):
    lower_case_text = (tmp_path / "sales.csv").read_text()
    (tmp_path / "upper_case.csv").write_text(lower_case_text.replace("sold", " SOLD"))
    stdout = get_output(command.format("upper_case.csv"))
    assert stdout.startswith("store,item,sold")
    assert stdout == get_output(command.format("sales.csv"))
