"""`monoidal rolling`."""

from functools import partial
from typing import Annotated

from monoidal.cli.commands.aggregate_command import Epoch
from monoidal.cli.job import Job
from monoidal.cli.options.aggregation_options import Aggregates, By, Plugins, parse_aggregates
from monoidal.cli.options.declaration import declare_option, parse_column_names
from monoidal.cli.options.input_options import Files
from monoidal.cli.read_pairs import create_read_pair

_declare_time_option = partial(declare_option, panel="Time")
Time = Annotated[str, _declare_time_option("--time", "COL", "Event times.")]
Windows = Annotated[
    list[str],
    _declare_time_option(
        "--window", "LENGTHS", "Such as 7d, or all. Several, as in 1h,7d, give NAME_1h and NAME_7d."
    ),
]
Closed = Annotated[
    str | None,
    _declare_time_option(
        "--closed", "SIDE", "The included edges: right, left (the default with --at), both or none."
    ),
]
TimeZone = Annotated[
    str | None,
    _declare_time_option("--tz", "ZONE", "The zone of days and local times, such as Europe/Paris."),
]
At = Annotated[
    list[str] | None,
    declare_option("--at", "FILE", "Output this table's rows, with the results at their times."),
]
AtTime = Annotated[
    str | None,
    _declare_time_option("--at-time", "COL", "The times of --at, if their name differs."),
]
Where = Annotated[
    str | None, declare_option("--where", "SQL", "Only the rows of FILES that meet this condition.")
]


def rolling(
    job: Job,
    files: Files,
    aggregates: Aggregates,
    time: Time,
    window: Windows,
    by: By = None,
    at: At = None,
    where: Where = None,
    plugins: Plugins = None,
    closed: Closed = None,
    at_time: AtTime = None,
    tz: TimeZone = None,
    epoch: Epoch = None,
) -> None:
    """Add to each row the aggregates of its trailing windows.

    Example: monoidal rolling payments.csv --by card --time t --window 1h,7d -a 'spend=sum(usd)'
    """
    record = parse_aggregates(aggregates, plugins)

    from monoidal import pipelines as mp
    from monoidal.catalog.key_specs import validate_column_keys

    keys = parse_column_names(by)
    lengths = [length.strip() for text in window for length in text.split(",")]
    transform = mp.Rolling(
        record,
        keys,
        time=time,
        window=lengths if len(lengths) > 1 else lengths[0],
        closed=closed,
        at_time=at_time,
        tz=tz,
        epoch=epoch,
        partitions=job.partitions,
    )
    select = None if where is None else mp.Select(where)
    event_names = {*keys, time, *(record.plan.columns or ())}
    if select is not None:
        event_names.update(select.needed_columns(frozenset()) or ())
    if at:
        label_names = [*keys, at_time or time]
        label_read, read = create_read_pair(job, at, files, label_names, event_names)
    else:
        label_read, read = None, job.create_read(files, event_names)
    validate_column_keys(by or (), read.file_schema.columns)
    with job.open_pipeline(aggregator=record) as (pipeline, write):
        labels = [] if label_read is None else [pipeline | "Read labels" >> label_read]
        events = pipeline | "Read" >> read
        if select is not None:
            events |= select
        (*labels, events) | transform | write
