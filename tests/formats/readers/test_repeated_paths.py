import polars as pl
import pytest

from monoidal.storage import File
from tests.support.reading import run_reader

WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "jsonl": pl.DataFrame.write_ndjson,
    "parquet": pl.DataFrame.write_parquet,
    "txt": lambda frame, path: frame.write_csv(path, include_header=False),
}


def read_paths(paths, split_bytes):
    files = [File(str(path), path.stat().st_size) for path in paths]
    results = run_reader(files, split_bytes=split_bytes, file_column="file")
    return pl.concat(result.frame for result in results)


@pytest.mark.parametrize("split_bytes", [5, 1 << 20])
@pytest.mark.parametrize("suffix", WRITERS)
def test_repeated_path_is_read_once_per_occurrence(tmp_path, suffix, split_bytes):
    path = tmp_path / f"a.{suffix}"
    WRITERS[suffix](pl.DataFrame({"n": [1, 2, 3]}), path)
    actual = read_paths([path, path], split_bytes)
    assert actual.to_series().cast(pl.Int64).to_list() == [1, 2, 3, 1, 2, 3]
    assert actual["file"].to_list() == [str(path)] * 6


def test_parquet_schemas_are_unified_when_first_path_is_also_last(tmp_path):
    first, second = tmp_path / "a.parquet", tmp_path / "b.parquet"
    pl.DataFrame({"n": [1]}).write_parquet(first)
    pl.DataFrame({"n": [2.5]}).write_parquet(second)
    actual = read_paths([first, second, first], first.stat().st_size)
    assert repr(actual["n"].to_list()) == "[1.0, 2.5, 1.0]"
