"""The jobs whose output must be the same bytes on every engine as on the embedded runner.

test_jobs.py collects them from this module and from every `jobs_<topic>.py`. Each may define:

- functions decorated with `@register_job`. Each takes the pipeline and the input directory, and
  returns the non-empty table to write. The jobs of a module share one pipeline;
- `COMMANDS`, a dict of command lines by name. Each runs in the input directory with `--runner`
  added, and its standard output is compared. Use it for work that takes several pipelines.
  `{runner}` in an argument is replaced by the runner's name;
- `write_inputs(directory)`, which adds files to those of inputs.py.

All share one running engine. Each shuffle costs Flink and Spark a second or two, so use few.
`pytest tests/engines/test_jobs.py -k "prism and jobs_<topic>"` runs one module on one engine.
"""

from collections import defaultdict

import apache_beam as beam
from apache_beam import window
from inputs import SPLIT_BYTES

import monoidal as m
from monoidal import pipelines as mp

JOBS = defaultdict(dict)  # by module name, then by job name

COMMANDS = {
    "aggregate": [
        *("aggregate", "events.csv", "--by", "k", "--where", "second > 100"),
        *("-a", "n=count()", "-a", "mean=mean(v)", "-a", "users=approx_distinct(user)"),
    ],
}


def register_job(function):
    JOBS[function.__module__][function.__name__] = function
    return function


def read_table(p, path):
    return p | mp.Read(path, split_bytes=SPLIT_BYTES)


def build_statistics():
    return m.Record(
        n=m.Count(),
        total=m.Sum("v"),
        variance=m.Variance("v"),
        top=m.Max("v"),
        mean=m.Mean("second"),
        p95=m.Quantile("v", 0.95),
        users=m.ApproxDistinct("user"),
    )


@register_job
def copy_csv(p, input_directory):
    return read_table(p, input_directory / "events.csv")


@register_job
def few_keys_csv(p, input_directory):
    events = read_table(p, input_directory / "events.csv")
    return events | mp.Aggregate(build_statistics(), by=["k"])


@register_job
def few_keys_parquet(p, input_directory):
    events = read_table(p, input_directory / "events.parquet")
    return events | mp.Aggregate(build_statistics(), by=["k"])


@register_job
def many_keys(p, input_directory):
    events = read_table(p, input_directory / "events.parquet")
    return events | mp.Aggregate(build_statistics(), by=["uid", "k"])


@register_job
def no_keys(p, input_directory):
    return read_table(p, input_directory / "events.parquet") | mp.Aggregate(build_statistics())


@register_job
def no_rows(p, input_directory):
    return p | beam.Create([]) | mp.Aggregate(m.Record(n=m.Count(), total=m.Sum("v")))


@register_job
def row_input(p, input_directory):
    rows = read_table(p, input_directory / "few.parquet") | mp.ToRows()
    return rows | mp.Aggregate(build_statistics(), by=["k"])


@register_job
def custom_monoid(p, input_directory):
    xor = m.Monoid(zero=lambda: 0, plus=lambda a, b: a ^ b, commutative=True)
    record = m.Record(parity=m.Aggregator(xor, prepare=lambda row: row["uid"]), n=m.Count())
    return read_table(p, input_directory / "few.parquet") | mp.Aggregate(record, by=["k"])


def read_pairs(p, input_directory, get_key):
    rows = read_table(p, input_directory / "few.parquet") | mp.ToRows()
    return rows | beam.Map(lambda row: (get_key(row), row["v"]))


def pairs_to_rows():
    return "AsRows" >> beam.MapTuple(lambda key, value: {"key": repr(key), "value": value})


@register_job
def equal_keys_of_two_types(p, input_directory):
    pairs = read_pairs(
        p, input_directory, lambda row: (int, float)[row["second"] % 2](row["uid"] % 5)
    )
    return pairs | mp.AggregateByKey(m.Mean()) | pairs_to_rows()


@register_job
def combine_fn(p, input_directory):
    pairs = read_pairs(p, input_directory, lambda row: row["uid"] % 5)
    return pairs | beam.CombinePerKey(mp.combine_fn(m.Sum())) | pairs_to_rows()


def aggregate_windows(p, input_directory, windows, by=("k",)):
    def add_window_bounds(row, row_window=beam.DoFn.WindowParam):
        return {"start": int(row_window.start), "end": int(row_window.end), **row}

    return (
        read_table(p, input_directory / "few.parquet")
        | mp.ToRows()
        | beam.Map(lambda row: window.TimestampedValue(row, row["second"]))
        | beam.WindowInto(windows)
        | mp.Aggregate(build_statistics(), by=list(by))
        | beam.Map(add_window_bounds)
    )


@register_job
def fixed_windows(p, input_directory):
    return aggregate_windows(p, input_directory, window.FixedWindows(1_000))


@register_job
def fixed_windows_no_keys(p, input_directory):
    return aggregate_windows(p, input_directory, window.FixedWindows(1_000), by=())


@register_job
def sliding_windows(p, input_directory):
    return aggregate_windows(p, input_directory, window.SlidingWindows(1_000, 500))


@register_job
def session_windows(p, input_directory):
    return aggregate_windows(p, input_directory, window.Sessions(60))
