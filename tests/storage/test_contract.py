"""The contract of `Storage`, tested on every file system."""

import glob
import os
import random
from pathlib import Path

import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.storage import File
from monoidal.storage.matching import find_files
from monoidal.storage.temporary_names import create_token, get_temporary_path
from tests.support.commands import run_python

VISIBLE = ["a.csv", "b.txt", "x/c.csv", "x/y/d.csv", "x2/e.csv", "_k=1/f.csv"]
HIDDEN = ["_SUCCESS", ".a.csv", "_temporary/g.csv", "x/.cache/h.csv", "x/i.csv._COPYING_"]


def find_names(store, pattern):
    files = find_files(store.storage, f"{store.root}/{pattern}")
    return [file.path.removeprefix(f"{store.root}/") for file in files]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("", VISIBLE),
        ("*", VISIBLE),
        ("**", VISIBLE),
        ("x", ["x/c.csv", "x/y/d.csv"]),
        ("x/", ["x/c.csv", "x/y/d.csv"]),
        ("x*/", ["x/c.csv", "x/y/d.csv", "x2/e.csv"]),
        ("*.csv", ["a.csv"]),
        ("[ab].???", ["a.csv", "b.txt"]),
        ("*/c.csv", ["x/c.csv"]),
        ("*/*.csv", ["_k=1/f.csv", "x/c.csv", "x2/e.csv"]),
        ("**/*.csv", [name for name in VISIBLE if name != "b.txt"]),
        ("**/y/**/*.csv", ["x/y/d.csv"]),
        ("*.parquet", []),
        ("missing/*", []),
        ("_SUCCESS", ["_SUCCESS"]),
        ("_temporary", ["_temporary/g.csv"]),
        ("_temp*/*.csv", ["_temporary/g.csv"]),
        ("*/.cache/*", ["x/.cache/h.csv"]),
    ],
)
def test_patterns_match_the_same_files(store, pattern, expected):
    store.write(dict.fromkeys(VISIBLE + HIDDEN, b"1"))
    assert find_names(store, pattern) == sorted(expected)


@pytest.mark.parametrize("pattern", ["**/*.csv", "*/?.csv", "x*/**/[!c].csv", "x/*/*"])
def test_globs_agree_with_python(store, pattern, tmp_path):
    names = [name for name in VISIBLE if not name.startswith("_")]
    store.write(dict.fromkeys(names, b"1"))
    for name in names:
        (tmp_path / "oracle" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "oracle" / name).touch()
    expected = glob.glob(pattern, root_dir=tmp_path / "oracle", recursive=True)
    assert find_names(store, pattern) == sorted(expected) != []


@pytest.mark.parametrize("name", ["a b+c.csv", "é#LATEST%41&.csv", "day[1]/a.csv", "k=a%2Fb/a.csv"])
def test_special_characters_in_names_are_literal(store, name):
    store.write({name: b"data", "day1/a.csv": b"other"})
    assert find_files(store.storage, f"{store.root}/{name}") == [File(f"{store.root}/{name}", 4)]
    assert find_names(store, name.partition("/")[0]) == [name]
    assert store.read(name) == b"data"
    store.storage.remove(f"{store.root}/{name}")
    assert store.list_files() == ["day1/a.csv"]


def test_missing_path_is_absent_or_raises(store):
    store.write({"data.csv": b"1"})
    storage = store.storage
    path = f"{store.root}/data"
    assert storage.get_entry(path) is None and storage.list_directory(path) == []
    assert not storage.is_file(path) and not storage.is_file(store.root)
    assert storage.is_directory(store.root) and not storage.is_directory(f"{path}.csv")
    with pytest.raises(FileNotFoundError):
        storage.open(path)
    with pytest.raises(FileNotFoundError):
        storage.move(path, f"{path}.csv")
    with pytest.raises(MonoidalError, match=f"^{path}: no such file or directory$"):
        find_files(storage, path)
    storage.remove(path)
    storage.remove_directory(path)
    assert store.list_files() == ["data.csv"] and store.read("data.csv") == b"1"


@pytest.mark.parametrize("contents", [b"", b"new"])
def test_replace_overwrites(store, contents):
    store.write({"file": b"the old contents"})
    store.write({"file": contents})
    assert store.read("file") == contents and store.list_files() == ["file"]


def test_failed_replace_keeps_the_old_file(store):
    store.write({"file": b"old"})
    with (
        pytest.raises(ZeroDivisionError),
        store.storage.open_replacement(f"{store.root}/file") as file,
    ):
        file.write(b"partial")
        raise ZeroDivisionError
    assert store.read("file") == b"old" and store.list_files() == ["file"]


@pytest.mark.parametrize("target", ["existing", "new/directory/file"])
def test_move_overwrites_and_creates_directories(store, target):
    store.write({"source": b"new", "existing": b"old"})
    store.storage.move(f"{store.root}/source", f"{store.root}/{target}")
    assert store.read(target) == b"new"
    assert store.list_files() == sorted({"existing", target})


def test_remove_directory_keeps_siblings_with_the_same_prefix(store):
    store.write(dict.fromkeys(["out/a", "out/.b/c", "out2/d", "out.csv"], b"1"))
    store.storage.remove_directory(f"{store.root}/out")
    assert store.list_files() == ["out.csv", "out2/d"]


def test_seek_and_stage_ranges_read_any_offset(store):
    generator = random.Random(1)
    contents = generator.randbytes(20 << 20)  # several requests, upload parts and HDFS blocks
    store.write({"file": contents})
    path = f"{store.root}/file"
    with store.storage.open(path) as file:
        for _ in range(20):
            start = generator.randrange(len(contents))
            size = 1 << generator.randrange(24)
            file.seek(start)
            assert file.read(size) == contents[start : start + size]
        assert file.seek(-3, os.SEEK_END) == len(contents) - 3 and file.read() == contents[-3:]
    ranges = [(1 << 20, 19 << 20), (5, 9), (len(contents) - 8, len(contents))]
    with store.storage.stage_ranges(File(path, len(contents)), ranges) as staged_path:
        staged = Path(staged_path).read_bytes()
    assert len(staged) == len(contents)
    assert all(staged[start:stop] == contents[start:stop] for start, stop in ranges)


def test_only_abandoned_temporary_files_are_removed(store):
    code = "from monoidal.storage.temporary_names import create_token; print(create_token())"
    dead_token = run_python("-c", code).assert_success().strip()
    random_part, _, pid, created = dead_token.split("-")
    on_other_machine = f"{random_part}-{'0' * 12}-{pid}-"
    kept_names = [
        f".out.monoidal-{create_token()}",
        f".out.monoidal-{on_other_machine}{created}",
        f".other.monoidal-{dead_token}",
    ]
    removed_names = [f".out.monoidal-{dead_token}/spool", f".out.monoidal-{on_other_machine}1"]
    store.write(dict.fromkeys(kept_names + removed_names, b"1"))
    store.storage.remove_abandoned(get_temporary_path(f"{store.root}/out", ""))
    assert store.list_files() == sorted(kept_names)
