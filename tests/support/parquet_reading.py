"""Reading Parquet bytes as local files, or as objects of a remote storage in memory."""

import tempfile
from pathlib import Path

import polars as pl

from monoidal.storage import File, LocalStorage
from monoidal.storage.remote.base import RemoteStorage
from tests.support.reading import run_reader


class MemoryStorage(RemoteStorage):
    """A remote storage that serves `files` and records each requested range."""

    def __init__(self, files):
        self.files = files
        self.requests = []

    def get_size(self, path):
        return len(self.files[path])

    def fetch_range(self, path, start, stop):
        self.requests.append((start, stop))
        return self.files[path][start:stop]


MemoryStorage.__abstractmethods__ = frozenset()  # Readers call no other method.


def read_results(*contents, remote=False, storage_type=MemoryStorage, **options):
    """Read the files by the steps of a job. Return the results and the ranges requested."""
    with tempfile.TemporaryDirectory() as directory:
        prefix = "memory://bucket" if remote else directory
        files = {f"{prefix}/{index}.parquet": data for index, data in enumerate(contents)}
        storage = storage_type(files) if remote else LocalStorage()
        if not remote:
            for path, data in files.items():
                Path(path).write_bytes(data)
        inputs = [File(path, len(data)) for path, data in files.items()]
        results = run_reader(inputs, "parquet", get_storage=lambda _: storage, **options)
    return results, getattr(storage, "requests", [])


def read_files(*contents, **options):
    """Like `read_results`, but return the frames of the results."""
    results, requests = read_results(*contents, **options)
    return [result.frame for result in results], requests


def read_table(*contents, **options):
    """Read the files as one frame, which requires that all batches have one schema."""
    frames, _ = read_files(*contents, **options)
    return pl.concat(frames)
