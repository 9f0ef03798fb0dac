"""The report: each query's wall time on each engine, then each suite's ratios and targets."""

from importlib.util import find_spec
from statistics import geometric_mean

from benchmarks.harness import ReportRow, format_header
from benchmarks.public import clickbench, h2o, tiny_joins, tpch
from benchmarks.public.executors import DAFT, DUCKDB, EXECUTOR_FACTORIES, MONOIDAL, POLARS, SPARK
from benchmarks.public.measurement import EMPTY_JOB, measure_queries

SUITES = (h2o.SUITE, clickbench.SUITE, tpch.SUITE, tiny_joins.SUITE)
PEER_NAMES = (DUCKDB, POLARS, DAFT, SPARK)
#: The `bench` extra cannot install Daft; see pyproject.toml.
DEFAULT_PEER_NAMES = PEER_NAMES if find_spec("daft") else (DUCKDB, POLARS, SPARK)
HEADER = format_header("Query", *EXECUTOR_FACTORIES, "Ratio", "Target")

MAX_WORST_RATIO = 3
WORST_RATIO_GOAL = 2
#: The target and the goal for a peer's time divided by Monoidal's.
SPEEDUP_TARGETS = {DAFT: (1.3, 2), SPARK: (4, 7)}
#: The lower bound of a time after the empty job's is subtracted, which keeps ratios finite.
MIN_NET_SECONDS = 0.001


def report_query(suite, measurement):
    """Report seconds per engine, and Monoidal's time divided by DuckDB's."""
    query = measurement.query
    cells = {name: f"{seconds:.3f}" for name, seconds in measurement.seconds.items()}
    cells |= measurement.failures
    ratio = ""
    if MONOIDAL in measurement.seconds and query is not EMPTY_JOB:
        ratio = f"{measurement.seconds[MONOIDAL] / measurement.seconds[DUCKDB]:.2f}x"
    return ReportRow(
        f"{suite.name} {query.name}: {query.description}",
        *(cells.get(name, "") for name in EXECUTOR_FACTORIES),
        ratio,
        "",
        target_met=False if MONOIDAL in measurement.failures else None,
    )


def report_ratio(label, ratio, target="", target_met=None):
    empty_cells = [""] * len(EXECUTOR_FACTORIES)
    return ReportRow(label, *empty_cells, f"{ratio:.2f}x", target, target_met=target_met)


def report_geometric_mean(suite, peer_name, times):
    """Summarize `times`: the seconds by engine of the queries that both engines answered."""
    ratio = geometric_mean(seconds[MONOIDAL] / seconds[peer_name] for seconds in times)
    prefix = f"{suite.name}, geometric mean of {len(times)}"
    if peer_name in SPEEDUP_TARGETS:
        min_speedup, goal = SPEEDUP_TARGETS[peer_name]
        speedup = 1 / ratio
        target = f"at least {min_speedup:g}x, goal {goal:g}x"
        label = f"{prefix}: speedup over {peer_name}"
        return report_ratio(label, speedup, target, speedup >= min_speedup)
    label = f"{prefix}: time over {peer_name}'s"
    if peer_name == DUCKDB:
        target = f"at most {suite.max_ratio:g}x, goal {suite.goal:g}x"
        return report_ratio(label, ratio, target, ratio <= suite.max_ratio)
    return report_ratio(label, ratio)


def report_worst_ratio(suite, measurements, empty_job):
    def compute_net_seconds(measurement, name):
        return max(measurement.seconds[name] - empty_job.seconds[name], MIN_NET_SECONDS)

    def compute_net_ratio(measurement):
        return compute_net_seconds(measurement, MONOIDAL) / compute_net_seconds(measurement, DUCKDB)

    worst = max(measurements, key=compute_net_ratio)
    ratio = compute_net_ratio(worst)
    label = f"{suite.name}, worst time over DuckDB's, each minus its empty job: {worst.query.name}"
    target = f"at most {MAX_WORST_RATIO}x, goal {WORST_RATIO_GOAL}x"
    return report_ratio(label, ratio, target, ratio <= MAX_WORST_RATIO)


def report_suite(suite, queries, peer_names, scale, repeats):
    measurements = []
    for measurement in measure_queries(suite, [EMPTY_JOB, *queries], peer_names, scale, repeats):
        measurements.append(measurement)
        yield report_query(suite, measurement)
    if suite.max_ratio is None:
        return

    empty_job, *measurements = measurements
    completed = [measurement for measurement in measurements if MONOIDAL in measurement.seconds]
    for peer_name in PEER_NAMES:
        times = [measurement.seconds for measurement in completed]
        times = [seconds for seconds in times if peer_name in seconds]
        if times:
            yield report_geometric_mean(suite, peer_name, times)
    if completed:
        yield report_worst_ratio(suite, completed, empty_job)


def run_benchmark(scale, suites=SUITES, query_names=(), peer_names=DEFAULT_PEER_NAMES, repeats=3):
    for suite in suites:
        queries = [query for query in suite.queries if not query_names or query.name in query_names]
        if queries:
            yield from report_suite(suite, queries, peer_names, scale, repeats)
