"""Running with a read-only installation or a memory limit."""

import gzip
import shutil
from pathlib import Path

import monoidal
from tests.support.commands import run_python


def run_program(program, directory, **environment):
    environment["NUMBA_CACHE_DIR"] = None
    return run_python("-c", program, directory=directory, environment=environment)


def test_read_only_installation_runs_kernels(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(monoidal.__file__).parent, tmp_path / "monoidal", ignore=ignored)
    # Permissions do not stop root, but a file where a cache directory would be stops everyone.
    for marker in package.rglob("__init__.py"):
        marker.with_name("__pycache__").touch()
    unwritable_path = str(package / "__pycache__")
    program = "import monoidal as m, numpy; print(m.Max()(numpy.arange(999)), m.__file__)"
    result = run_program(program, tmp_path, HOME=unwritable_path, XDG_CACHE_HOME=unwritable_path)
    assert (result.stdout, result.stderr) == (f"998 {package / '__init__.py'}\n", "")
    assert not list(tmp_path.rglob("*.nbc"))


def test_input_over_limit_is_rejected_under_memory_cap(tmp_path):
    long_line = gzip.compress(b"x" * (1 << 24), 1) * 512  # One line of 8 GiB.
    (tmp_path / "line.csv.gz").write_bytes(gzip.compress(b"k\n1\n") + long_line)
    (tmp_path / "deep.jsonl").write_text('{"k": ' + "[" * 10**6 + "]" * 10**6 + "}\n")
    (tmp_path / "small.csv").write_text("k\n1\n")
    program = """
import contextlib, resource
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
from monoidal.cli import main
for file, spec in (
    ("line.csv.gz", "count(k)"),
    ("deep.jsonl", "count(k)"),
    ("small.csv", "bloom(k, capacity=100_000_000_000)"),
    ("small.csv", "count_min(k, error=1e-10)"),
):
    with contextlib.suppress(SystemExit):
        main(["aggregate", file, "-a", spec, "--runner=direct"])
"""
    result = run_program(program, tmp_path, POLARS_MAX_THREADS="2", OPENBLAS_NUM_THREADS="1")
    assert (result.exit_code, result.stdout) == (0, "")
    causes = ["128 MiB", "100 levels", "the limit is", "the limit is"]
    for cause, message in zip(causes, result.stderr.splitlines(), strict=True):
        assert cause in message


def test_allocation_failure_in_a_worker_is_one_line(tmp_path):
    (tmp_path / "keys.csv").write_text("k\n" + "".join(f"{key}\n" for key in range(2000)))
    program = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
from monoidal.cli import main
main(["aggregate", "keys.csv", "--runner=direct", "--by=k", "-a", "bloom(k, capacity=500_000_000)"])
"""
    result = run_program(program, tmp_path, POLARS_MAX_THREADS="2", OPENBLAS_NUM_THREADS="1")
    assert (result.exit_code, result.stdout) == (1, "")
    (message,) = result.stderr.splitlines()
    assert "memory" in message
