import argparse
import sys

from benchmarks.public.report import DEFAULT_PEER_NAMES, HEADER, PEER_NAMES, SUITES, run_benchmark

suites_by_name = {suite.name: suite for suite in SUITES}
peers_by_option = {name.lower(): name for name in PEER_NAMES}

parser = argparse.ArgumentParser(prog="python -m benchmarks.public")
parser.add_argument("--suites", nargs="+", choices=suites_by_name, default=list(suites_by_name))
parser.add_argument("--queries", nargs="+", default=[], help="for example q3 j1 (default: all)")
parser.add_argument(
    "--peers",
    nargs="+",
    choices=peers_by_option,
    default=[name.lower() for name in DEFAULT_PEER_NAMES],
    help="DuckDB always runs, because its answers are the reference (default: all installed)",
)
parser.add_argument("--scale", type=float, default=1.0, help="multiplier for every input size")
parser.add_argument("--repeats", type=int, default=3, help="timed runs; the minimum is reported")
arguments = parser.parse_args()

suites = [suites_by_name[name] for name in arguments.suites]
peer_names = [peers_by_option[option] for option in arguments.peers]
known_query_names = {query.name for suite in suites for query in suite.queries}
unknown_query_names = set(arguments.queries) - known_query_names
if unknown_query_names:
    parser.error(f"the selected suites have no query {', '.join(sorted(unknown_query_names))}")
if arguments.repeats < 1:
    parser.error(f"--repeats must be at least 1; got {arguments.repeats}")

print(HEADER)
any_target_missed = False
for row in run_benchmark(arguments.scale, suites, arguments.queries, peer_names, arguments.repeats):
    print(row, flush=True)
    if row.target_met is False:
        any_target_missed = True
sys.exit(1 if any_target_missed else 0)
