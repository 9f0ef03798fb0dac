import argparse
import importlib
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import HEADER

MODULE_NAMES = [
    path.stem
    for path in Path(__file__).parent.glob("[a-z]*.py")
    if "\ndef run_benchmark(" in path.read_text()
]
BENCHMARK_NAMES = sorted([*MODULE_NAMES, "public"])

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument(
    "names", nargs="*", help=f"benchmarks to run (default: {', '.join(BENCHMARK_NAMES)})"
)
parser.add_argument("--scale", type=float, default=1.0, help="multiplier for every input size")
arguments = parser.parse_args()

if len(arguments.names) != 1:
    # One process per benchmark, so that none inherits another's heap or engine.
    command = [sys.executable, "-m", "benchmarks", f"--scale={arguments.scale}"]
    exit_codes = [subprocess.call([*command, name]) for name in arguments.names or BENCHMARK_NAMES]
    sys.exit(max(exit_codes))

benchmark_name = arguments.names[0]
module = importlib.import_module(f"benchmarks.{benchmark_name}")
header = getattr(module, "HEADER", HEADER)
print(f"\n{benchmark_name}\n\n{header}")
any_target_missed = False
for row in module.run_benchmark(arguments.scale):
    print(row, flush=True)
    if row.target_met is False:
        any_target_missed = True
sys.exit(1 if any_target_missed else 0)
