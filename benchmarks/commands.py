"""Every command on `orders`: start-up time, each format compared with DuckDB, and scaling."""

import contextlib
import shlex
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import duckdb
import polars as pl
from polars.testing import assert_frame_equal

from benchmarks.harness import (
    ReportRow,
    Timing,
    format_header,
    format_ratio,
    get_cached_input,
    measure_time,
)
from benchmarks.orders import (
    FORMATS,
    WRITERS,
    generate_orders,
    get_orders_path,
    get_overlapping_orders_path,
    get_sharded_orders_path,
    get_wide_orders_path,
)
from monoidal.cli import main

HEADER = format_header(
    "Command",
    "100 rows / Beam import",
    *(f"{format_name}: rate, time / DuckDB" for format_name in ("CSV", "JSON Lines", "Parquet")),
    "Time / 10% of rows",
)

AGGREGATE_OPTIONS = (
    "--by region,shop -a 'n=count()' -a 'x=mean(x)' -a 'estimate=approx_distinct(s)'"
)
#: For each command: its arguments, and the fraction of the row count in inputs `{a}` and `{b}`.
TABLE_COMMANDS = {
    "aggregate": (f"{{a}} {AGGREGATE_OPTIONS}", 1),
    "select": ("{a} --where 'x > 100' --columns id,s", 1),
    "union": ("{a} {b}", 0.5),
    "intersect": ("{a} {b}", 0.5),
    "difference": ("{a} {b}", 0.5),
    "join": ("{a} {b} --on id", 0.5),
    "sort": ("{a} --by s,x:desc", 1),
    "top": ("{a} --by region,shop --order x:desc -n 3", 1),
    "wordcount": ("{a} --text text", 1),
    "index": ("{a} --id shop --text text", 1),
    "cooccur": ("{a} --text text --window 1", 1),
    "similar": ("{a} --id id --text text", 0.2),
}
_WORDS_SQL = r"unnest(regexp_extract_all(lower(text), '[\pL\pN\pM]+'))"
#: Each query returns its command's rows in the same order. `id` is unique, so it breaks all ties.
DUCKDB_QUERIES = {
    "aggregate": "select region, shop, count(*) n, avg(x) x, approx_count_distinct(s) estimate"
    " from {a} group by all order by all",
    "select": "select id, s from {a} where x > 100",
    "union": "from {a} union from {b} order by all",
    "intersect": "from {a} intersect from {b} order by all",
    "difference": "from {a} except from {b} order by all",
    "join": "select a.*, columns(b.* exclude id) as '\\0_right'"
    " from {a} a join {b} b using (id) order by all",
    "sort": "from {a} order by s, x desc, id",
    "top": "from {a} qualify row_number() over (partition by region, shop order by x desc, id) <= 3"
    " order by region, shop, x desc, id",
    "wordcount": f"select word, count(*) count from (select {_WORDS_SQL} word from {{a}})"
    " group by all order by all",
    "index": "select *, count(*) count"
    f" from (select {_WORDS_SQL} word, shop as document from {{a}})"
    " group by all order by all",
}
GRAPH_COMMANDS = {
    "bfs": "{a} --source 1 --undirected",
    "sssp": "{a} --source 1 --undirected",
    "pagerank": "{a} --iterations 5",
    "components": "{a}",
}


def get_edges_path(row_count, file_format):
    def write_edges(path):
        edges = generate_orders(row_count).select(
            source=pl.col("id") // 20,
            target=pl.col("y") ** 2 * row_count // 10**7,
            weight=pl.col("shop"),
        )
        WRITERS[file_format](edges, path)

    return get_cached_input(f"order-edges-{row_count}.{file_format}", write_edges)


def run_monoidal(command_line, output_path):
    with contextlib.suppress(SystemExit):
        main([*shlex.split(command_line), "-o", str(output_path)])


def run_duckdb(query_template, file_format, input_paths, output_path):
    reader = "read_ndjson" if file_format == "jsonl" else f"read_{file_format}"
    sources = {}
    for name, path in input_paths.items():
        pattern = f"{path}/*" if path.is_dir() else path
        sources[name] = f"{reader}('{pattern}')"
    query = query_template.format(**sources)
    with duckdb.connect() as connection:
        connection.execute(f"copy ({query}) to '{output_path}'")


def time_file_job(run_job, row_count, output_directory):
    """Time `run_job(output_path)`, twice if under 1.5 s. The result is the output bytes."""
    output_path = output_directory / "out.csv"
    durations = []
    while len(durations) < 2 and sum(durations) < 1.5:
        output_path.unlink(missing_ok=True)
        timing = measure_time(partial(run_job, output_path), row_count, repeats=1)
        durations.append(timing.seconds)
    return Timing(min(durations), row_count, output_path.read_bytes())


def assert_outputs_match(csv_bytes, peer_csv_bytes):
    """Compare two CSV files, allowing for DuckDB's quoting, rounded means and coarser estimates."""
    table = pl.read_csv(csv_bytes)
    peer_table = pl.read_csv(peer_csv_bytes)
    if "estimate" in table:
        ratios = table["estimate"] / peer_table["estimate"]
        assert 0.8 < ratios.median() < 1.25
        table = table.drop("estimate")
        peer_table = peer_table.drop("estimate")
    assert_frame_equal(table, peer_table, rel_tol=1e-9)


def measure_process_seconds(*python_arguments):
    command = [sys.executable, *python_arguments]
    run_process = partial(subprocess.run, command, capture_output=True, check=True)
    return measure_time(run_process, 1, repeats=2).seconds


def benchmark_command(
    output_directory,
    beam_import_seconds,
    label,
    command_template,
    path_getters,
    row_count,
    formats=FORMATS,
    query=None,
):
    """Return the report row of one command.

    `path_getters` maps each placeholder in `command_template` and `query` to a function of
    (row_count, file_format) that returns the input path.
    """

    def get_input_paths(row_count, file_format):
        return {
            placeholder: get_path(row_count, file_format)
            for placeholder, get_path in path_getters.items()
            if "{" + placeholder + "}" in command_template
        }

    def build_command_line(row_count, file_format):
        return command_template.format(**get_input_paths(row_count, file_format))

    def time_monoidal(row_count, file_format):
        run_job = partial(run_monoidal, build_command_line(row_count, file_format))
        return time_file_job(run_job, row_count, output_directory)

    def compare_with_duckdb(timing, file_format):
        run_job = partial(run_duckdb, query, file_format, get_input_paths(row_count, file_format))
        peer_timing = time_file_job(run_job, row_count, output_directory)
        assert_outputs_match(timing.result, peer_timing.result)
        return f"{timing}, {format_ratio(timing.seconds / peer_timing.seconds)}"

    first_format = formats[0]
    startup_arguments = shlex.split(build_command_line(100, first_format))
    startup_seconds = measure_process_seconds("-m", "monoidal", *startup_arguments)
    startup_ratio = startup_seconds / beam_import_seconds

    # An untimed run loads the compiled kernels.
    run_monoidal(build_command_line(row_count // 10, first_format), output_directory / "out.csv")
    baseline_timing = time_monoidal(row_count // 10, first_format)
    timings = {file_format: time_monoidal(row_count, file_format) for file_format in formats}
    distinct_outputs = {timing.result for timing in timings.values()}
    assert len(distinct_outputs) == 1, f"output of {label} differs between formats {formats}"
    scaling_ratio = timings[first_format].seconds / baseline_timing.seconds

    format_cells = []
    for file_format in FORMATS:
        if file_format not in timings:
            format_cells.append("")
        elif query is None:
            format_cells.append(timings[file_format])
        else:
            format_cells.append(compare_with_duckdb(timings[file_format], file_format))
    return ReportRow(
        label,
        format_ratio(startup_ratio),
        *format_cells,
        format_ratio(scaling_ratio),
        target_met=startup_ratio <= 3 and scaling_ratio <= 12,
    )


def run_benchmark(scale):
    row_count = int(1_000_000 * scale)
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = Path(temporary_directory)
        beam_import_seconds = measure_process_seconds("-c", "import apache_beam")
        measure_command = partial(benchmark_command, output_directory, beam_import_seconds)
        for name, (arguments, row_fraction) in TABLE_COMMANDS.items():
            yield measure_command(
                f"`{name}`",
                f"{name} {arguments}",
                {"a": get_orders_path, "b": get_overlapping_orders_path},
                int(row_count * row_fraction),
                query=DUCKDB_QUERIES.get(name),
            )
        for name, arguments in GRAPH_COMMANDS.items():
            yield measure_command(
                f"`{name}`", f"{name} {arguments}", {"a": get_edges_path}, row_count
            )
        for variant, get_path, variant_row_count in (
            ("208 columns", get_wide_orders_path, row_count // 10),
            ("100 rows per file", get_sharded_orders_path, row_count),
        ):
            yield measure_command(
                f"`aggregate`, {variant}",
                f"aggregate {{a}} {AGGREGATE_OPTIONS}",
                {"a": get_path},
                variant_row_count,
                query=DUCKDB_QUERIES["aggregate"],
            )

        def get_state_path(row_count, file_format):
            state_path = output_directory / f"{row_count}.state"
            if not state_path.exists():
                options = AGGREGATE_OPTIONS.replace("shop", "id")
                command_line = (
                    f"aggregate {get_orders_path(row_count)} {options} --save {state_path}"
                )
                run_monoidal(command_line, output_directory / "out.csv")
            return state_path

        yield measure_command(
            "`merge`, one key per row",
            "merge {a} --by region",
            {"a": get_state_path},
            row_count,
            formats=["parquet"],
        )
