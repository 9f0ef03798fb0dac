"""`monoidal merge` and `monoidal inspect`."""

import json
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from monoidal._internal.errors import MonoidalError, prefix_errors_with_path
from monoidal.cli.job import Job
from monoidal.cli.options.aggregation_options import (
    Having,
    Limit,
    OrderBy,
    Plugins,
    Rollup,
    Save,
    load_plugins,
    select_results,
)
from monoidal.cli.options.declaration import declare_option, parse_column_names
from monoidal.cli.options.input_options import READ_OPTIONS
from monoidal.cli.output.state_results import print_omitted_key_count, select_presentable_states
from monoidal.cli.output.terminal_text import escape_controls

if TYPE_CHECKING:
    from monoidal.monoids.persistence.saves import Save as StoredSave
    from monoidal.pipelines.io.read_states import ReadStates, StoredState

#: The options of a `Job` that apply only to rows.
OMITTED_OPTIONS = READ_OPTIONS

States = Annotated[
    list[str],
    typer.Argument(metavar="STATES...", help="States, directories or globs.", show_default=False),
]
By = Annotated[
    list[str] | None,
    declare_option("--by", "COLS", "Keys to keep, or NAME=SQL: by default all, with '' none."),
]
Where = Annotated[
    str | None, declare_option("--where", "SQL", "Only keys that meet this condition.")
]
Window = Annotated[
    str | None, declare_option("--window", "LENGTH", "Combine stored windows into longer ones.")
]
Every = Annotated[
    str | None, declare_option("--every", "LENGTH", "Start overlapping windows this often.")
]
Only = Annotated[
    list[str] | None,
    declare_option("--only", "NAMES", "The aggregates to keep; the states may differ in others."),
]
Subtract = Annotated[
    list[str] | None,
    declare_option("--subtract", "STATE", "Take this state out of the others. Repeatable."),
]
AssumeDisjoint = Annotated[
    bool,
    declare_option("--assume-disjoint", None, "States of the same files have no row in common."),
]
State = Annotated[str, typer.Argument(metavar="STATE", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print only the state's header, as JSON.")]

_MAX_LISTED_SAVES = 10
_MAX_LISTED_FILES = 3
_MISSING_AGGREGATOR_MESSAGE = (
    "Its results require its aggregator: ReadStates(path, aggregator), or --plugin if it has one."
)


def merge(
    job: Job,
    states: States,
    by: By = None,
    where: Where = None,
    window: Window = None,
    every: Every = None,
    only: Only = None,
    subtract: Subtract = None,
    assume_disjoint: AssumeDisjoint = False,
    having: Having = None,
    order_by: OrderBy = None,
    limit: Limit = None,
    save: Save = None,
    rollup: Rollup = False,
    plugins: Plugins = None,
) -> None:
    """Merge stored states by some or all of their keys.

    Example: monoidal merge day*.state --by carrier --save month.state
    """
    from monoidal.catalog.key_specs import parse_keys
    from monoidal.pipelines import ReadStates

    load_plugins(plugins)
    read = ReadStates(states, subtract=subtract or ())
    _merge_states(
        job,
        read,
        by=None if by is None else parse_keys(by, read.manifests[0].keys),
        only=None if only is None else parse_column_names(only),
        save=save,
        rollup=rollup,
        having=having,
        order_by=order_by or (),
        limit=limit,
        where=where,
        window=window,
        every=every,
        assume_disjoint=assume_disjoint,
    )


def _merge_states(
    job: Job,
    read: ReadStates,
    by: dict[str, Any] | None = None,
    only: list[str] | None = None,
    save: str | None = None,
    rollup: bool = False,
    omits_keys_below_zero: bool = False,
    having: str | None = None,
    order_by: Sequence[str] = (),
    limit: int | None = None,
    **query: Any,
) -> None:
    from monoidal import pipelines as mp
    from monoidal.catalog.result_clauses import ResultClauses
    from monoidal.cli.output.terminal_profile import print_profile
    from monoidal.monoids.persistence.state_query import select_aggregates
    from monoidal.patterns.profiling.column_states import COLUMN_KEY
    from monoidal.patterns.profiling.transforms import MergeProfiles, is_profile

    partitions = job.get_partition_count(read.total_bytes)
    write_states = job.create_state_sink(save)
    with prefix_errors_with_path(read.manifests[0].origin):
        aggregator = select_aggregates(read.aggregator, only)
    if is_profile(read.aggregator):
        if having is not None or order_by or limit is not None:
            raise MonoidalError("a profile takes no --having, --order-by or --limit")
        if only:
            raise MonoidalError("a profile needs all of its aggregates; omit --only")
        if rollup:
            raise MonoidalError("a profile has no subtotals; omit --rollup, and use --by")
        by = None if by is None else {**by, COLUMN_KEY: COLUMN_KEY}
        present = MergeProfiles(partitions=partitions)
        open_pipeline = job.open_pipeline(order="input", print_result=print_profile)
    else:
        present = mp.Rollup(subtotals=rollup, partitions=partitions)
        open_pipeline = job.open_pipeline(aggregator=aggregator)
    keys = read.manifests[0].keys if by is None else by
    clauses = ResultClauses(aggregator, keys, having, order_by, limit, has_fixed_aggregates=True)
    create_merge = partial(mp.Rollup, by, only=only, partitions=partitions, **query)
    with open_pipeline as (pipeline, write):
        states = pipeline | "Read" >> read
        if write_states or isinstance(present, MergeProfiles):
            states |= "Merge" >> create_merge().states()
        else:
            present = create_merge(subtotals=rollup)
        if write_states:
            states | "Save" >> write_states
        if write_states or omits_keys_below_zero:
            states = select_presentable_states(states)
        select_results(states | present, clauses, job.partitions) | write
    print_omitted_key_count(pipeline)


def inspect(job: Job, state: State, as_json: AsJson = False, plugins: Plugins = None) -> None:
    """Describe a stored state on standard error, and print its results.

    Example: monoidal inspect day1.state
    """
    from monoidal.catalog.plugins import CATALOG
    from monoidal.monoids.envelope import wrap_decode_errors
    from monoidal.monoids.persistence.state_headers import is_self_contained
    from monoidal.pipelines import ReadStates

    load_plugins(plugins)
    read = ReadStates(state)
    state_count = len(read.stored_states)
    if state_count > 1:
        raise MonoidalError(f"{state}: it matches {state_count} states; inspect takes one")
    stored_state = read.stored_states[0]
    if as_json:
        print(json.dumps(stored_state.header, indent=2))
        return
    with prefix_errors_with_path(stored_state.name), wrap_decode_errors():
        lines = [f"{label:<12}{text}" for label, text in _describe_state(stored_state)]
        has_results = is_self_contained(stored_state.header, CATALOG)
    print(*map(escape_controls, lines), sep="\n", file=sys.stderr)
    if has_results:
        _merge_states(job, read, omits_keys_below_zero=True)
    else:
        print(_MISSING_AGGREGATOR_MESSAGE, file=sys.stderr)


def _describe_state(stored_state: StoredState) -> Iterator[tuple[str, str]]:
    from monoidal.monoids.persistence.saves import deserialize_saves

    header = stored_state.header
    shards = f", in {len(stored_state.files):,} shards" if "shards" in header else ""
    yield "format", f"version {header['version']}{shards}"
    yield "hash", header["hash"]
    for key in header["keys"]:
        type_families = header["kinds"]["key"].get(key["name"]) or ["no values"]
        yield "key", f"{key['name']}: {' and '.join(type_families)}"
    if header["time"]:
        yield "time", ", ".join(f"{name} {text}" for name, text in header["time"].items() if text)
    for entry in header["aggregates"]:
        yield "aggregate", f"{entry['name']}={entry['description']}"
    saves = sorted(deserialize_saves(header["saves"]), key=lambda save: save.time)
    if len(saves) > _MAX_LISTED_SAVES:
        yield "save", f"{len(saves) - _MAX_LISTED_SAVES:,} earlier ones, which --json lists"
    for save in saves[-_MAX_LISTED_SAVES:]:
        yield from _describe_save(save)


def _describe_save(save: StoredSave) -> Iterator[tuple[str, str]]:
    yield "save", f"{save.name} at {save.time}, id {save.id}"
    for table in save.tables:
        for source in table:
            names = [file.name for file in source.files[:_MAX_LISTED_FILES] if file.name]
            if other_count := len(source.files) - len(names):
                names.append(f"{other_count:,} unlisted")
            yield "  files", ", ".join(names) or "none with rows"
            for condition in source.where:
                yield "  where", condition
    if save.sign is not None:
        yield "  sign", save.sign
    for query in save.queries:
        yield "  merged", query.text
