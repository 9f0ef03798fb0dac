"""`monoidal aggregate`."""

from functools import partial
from typing import Annotated

from monoidal.cli.job import Job
from monoidal.cli.options.aggregation_options import (
    Aggregates,
    Having,
    Keys,
    Limit,
    OrderBy,
    Plugins,
    Rollup,
    Save,
    Where,
    parse_aggregates,
    select_results,
)
from monoidal.cli.options.declaration import declare_option
from monoidal.cli.options.input_options import Files
from monoidal.cli.output.state_results import print_omitted_key_count, select_presentable_states

Sign = Annotated[
    str | None,
    declare_option("--sign", "COL", "For a change log: 1 inserts the row, and -1 deletes it."),
]
_declare_time_option = partial(declare_option, panel="Time")
Time = Annotated[
    str | None, _declare_time_option("--time", "COL", "Event times; adds the key window_start.")
]
Window = Annotated[
    str | None, _declare_time_option("--window", "LENGTH", "Such as 15m, 1h, 1d, 1w or 1mo.")
]
Every = Annotated[
    str | None, _declare_time_option("--every", "LENGTH", "Start overlapping windows this often.")
]
Gap = Annotated[
    str | None,
    _declare_time_option("--gap", "LENGTH", "Sessions, which end after this long without a row."),
]
TimeZone = Annotated[
    str | None,
    _declare_time_option("--tz", "ZONE", "The time zone of the windows, such as Europe/Paris."),
]
Epoch = Annotated[
    str | None, _declare_time_option("--epoch", "UNIT", "Times are s, ms, us or ns since 1970.")
]
Incremental = Annotated[
    str | None,
    declare_option(
        "--incremental",
        "CACHE_DIRECTORY",
        "Keep states here, so that the next run reads only new and changed files.",
    ),
]


def aggregate(
    job: Job,
    files: Files,
    aggregates: Aggregates,
    by: Keys = None,
    where: Where = None,
    having: Having = None,
    order_by: OrderBy = None,
    limit: Limit = None,
    rollup: Rollup = False,
    save: Save = None,
    sign: Sign = None,
    incremental: Incremental = None,
    plugins: Plugins = None,
    time: Time = None,
    window: Window = None,
    every: Every = None,
    gap: Gap = None,
    tz: TimeZone = None,
    epoch: Epoch = None,
) -> None:
    """Aggregate rows by key.

    Example: monoidal aggregate flights.csv --by carrier -a 'n=count()' -a 'delay=mean(dep_delay)'
    """
    record = parse_aggregates(aggregates, plugins)

    from monoidal import pipelines as mp
    from monoidal.catalog.key_specs import parse_keys
    from monoidal.catalog.result_clauses import ResultClauses

    read = job.create_read(files)
    partitions = job.get_partition_count() if gap is None else job.partitions
    keys = parse_keys(by or (), read.file_schema.columns)
    clauses = ResultClauses(
        record, keys, having, order_by or (), limit, has_fixed_aggregates=save is not None
    )
    aggregation = mp.Aggregate(
        clauses.aggregator,
        keys,
        time=time,
        window=window,
        every=every,
        gap=gap,
        tz=tz,
        epoch=epoch,
        rollup=rollup and save is None,
        sign=sign,
        incremental=incremental,
        partitions=partitions,
    )
    write_states = job.create_state_sink(save)
    with job.open_pipeline(aggregator=record) as (pipeline, write):
        table = pipeline | "Read" >> read
        if where is not None:
            table |= mp.Select(where)
        if write_states is None:
            results = table | aggregation
        else:
            states = table | "Aggregate" >> aggregation.states()
            states | "Save" >> write_states
            present = mp.Rollup(subtotals=rollup, partitions=partitions)
            results = select_presentable_states(states) | present
        select_results(results, clauses, job.partitions) | write
    print_omitted_key_count(pipeline)
