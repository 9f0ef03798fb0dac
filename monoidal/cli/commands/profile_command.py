"""`monoidal profile`."""

from monoidal.cli.job import Job
from monoidal.cli.options.aggregation_options import By, Save, Where
from monoidal.cli.options.declaration import parse_column_names
from monoidal.cli.options.input_options import Files


def profile(job: Job, files: Files, by: By = None, where: Where = None, save: Save = None) -> None:
    """Describe every column: type, nulls, distinct count, range, quartiles and frequent values.

    Example: monoidal profile flights.csv --by origin
    """
    from monoidal.catalog.key_specs import validate_column_keys
    from monoidal.cli.output.terminal_profile import print_profile
    from monoidal.patterns import MergeProfiles, Profile
    from monoidal.pipelines import Select

    keys = parse_column_names(by)
    # Other columns keep the header's letter case, since saved profiles merge by those names.
    read = job.create_read(files, keys)
    validate_column_keys(by or (), read.file_schema.columns)
    partitions = job.get_partition_count()
    transform = Profile(keys, partitions=partitions)
    write_states = job.create_state_sink(save)
    with job.open_pipeline(order="input", print_result=print_profile) as (pipeline, write):
        table = pipeline | "Read" >> read
        if where is not None:
            table |= Select(where)
        states = table | "Profile" >> transform.states()
        if write_states is not None:
            states | "Save" >> write_states
        states | MergeProfiles(partitions=partitions) | write
