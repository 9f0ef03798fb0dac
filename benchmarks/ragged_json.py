"""JSON Lines with no fixed schema, compared with plain Beam and Python's `json` module."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

import apache_beam as beam

from benchmarks.harness import compare_rates, get_cached_input, measure_interleaved
from benchmarks.orders import generate_orders
from monoidal import pipelines as mp
from monoidal.runners import pipeline

#: Number of rows between two occurrences of an extra key or of a malformed line.
_ANOMALY_INTERVAL = 50_021


def format_with_late_key(index, row):
    if (index + 1) % _ANOMALY_INTERVAL == 0:
        row = row | {"z": 1}
    return json.dumps(row)


def format_with_malformed_lines(index, row):
    line = json.dumps(row)
    if index % _ANOMALY_INTERVAL == 9:
        return line[:20]
    return line


def format_with_na_strings(index, row):
    return json.dumps(row | {"x": row["x"] or "NA"})


def format_with_nested_values(index, row):
    tags = [1, 2][: index % 3]
    return json.dumps(row | {"by": {"name": row["region"]}, "tags": tags})


#: For each case: its line formatter, and the minimum ratio to plain Beam's rate.
#: Nested values remain Python objects, so that case has the target of the scalar paths.
CASES = {
    "a late key": (format_with_late_key, 1),
    "a few malformed rows": (format_with_malformed_lines, 1),
    "`NA` among numbers": (format_with_na_strings, 1),
    "nested values": (format_with_nested_values, 1 / 1.5),
}


def get_input_path(case_name, row_count):
    format_line, _ = CASES[case_name]

    def write_lines(path):
        table = generate_orders(row_count).select("id", "region", "s", "x")
        with path.open("w") as file:
            for index, row in enumerate(table.iter_rows(named=True)):
                file.write(f"{format_line(index, row)}\n")

    case_index = list(CASES).index(case_name)
    return get_cached_input(f"ragged-{case_index}-{row_count}.jsonl", write_lines)


def parse_valid_line(line):
    with suppress(ValueError):
        yield json.loads(line)


def parse_non_null_fields(line):
    return {key: value for key, value in json.loads(line).items() if value not in (None, "NA")}


def benchmark_case(case_name, row_count, output_directory):
    _, min_ratio = CASES[case_name]
    input_path = str(get_input_path(case_name, row_count))
    output_path = output_directory / "monoidal.jsonl"
    peer_output_path = output_directory / "plain.jsonl"

    def run_monoidal():
        with pipeline() as p:
            records = p | mp.Read(input_path, bad_rows=output_directory / "bad.csv")
            records | mp.Select("id > 99") | mp.Write(output_path, order="input")

    def run_plain_beam():
        peer_output_path.unlink(missing_ok=True)
        with pipeline() as p:
            records = p | beam.io.ReadFromText(input_path) | beam.FlatMap(parse_valid_line)
            lines = records | beam.Filter(lambda row: row["id"] > 99) | beam.Map(json.dumps)
            lines | beam.io.WriteToText(str(peer_output_path), shard_name_template="")

    timing, peer_timing = measure_interleaved([run_monoidal, run_plain_beam], row_count, repeats=2)
    with open(output_path) as output_file, open(peer_output_path) as peer_file:
        for line, peer_line in zip(output_file, peer_file, strict=True):
            assert parse_non_null_fields(line) == parse_non_null_fields(peer_line)
    return compare_rates(
        f"select, {case_name}", timing, "plain Beam", peer_timing, min_ratio=round(min_ratio, 2)
    )


def run_benchmark(scale):
    for case_name in CASES:
        with tempfile.TemporaryDirectory() as output_directory:
            yield benchmark_case(case_name, int(1_000_000 * scale), Path(output_directory))
