"""Runs a reader without Beam, in the steps that a job takes."""

import pickle

from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.reader_factory import create_reader
from monoidal.formats.readers.splits import plan_splits


def run_reader(files, format=None, split_bytes=1 << 20, single_worker=False, **options):
    """Return the `ReadResult`s. Unless `single_worker`, scans and tasks are pickled in between."""
    reader = create_reader(files, format, ReadOptions(**options))
    splits = plan_splits(files, split_bytes, reader.is_splittable)
    if single_worker or not reader.needs_scan(splits):
        tasks = reader.plan_tasks(splits)
    else:
        scans = [_round_trip(reader.scan_split(split)) for split in splits]
        tasks = _round_trip(list(reader.resolve_schema(scans)))
    results = [result for split, task in tasks for result in reader.read(split, task)]
    assert sum(result.size for result in results) == sum(file.size for file in files)
    return results


def _round_trip(value):
    return pickle.loads(pickle.dumps(value))
