"""Call functions in `.venv-datasketches`, since `datasketches` has no wheel for Python 3.14.

One subprocess runs this file and serves every call. Arguments and results are pickled. This file,
and every module called through it, must run on Python 3.11 and must not import Monoidal.
"""

import atexit
import functools
import importlib
import os
import pickle
import subprocess
import sys
import traceback
from pathlib import Path

ROOT = Path(__file__).parents[2]
ENVIRONMENT = ROOT / ".venv-datasketches"


def get_interpreter():
    interpreter = ENVIRONMENT / "bin" / "python"
    if not interpreter.exists():
        raise RuntimeError(
            f"{interpreter} does not exist; run `make datasketches` (needs Python 3.11 to 3.13)"
        )
    return interpreter


class RemoteModule:
    """A proxy for the functions of a module that only the second interpreter can import."""

    def __init__(self, module_name):
        self._module_name = module_name

    def __getattr__(self, function_name):
        if function_name.startswith("_"):
            raise AttributeError(function_name)
        return functools.partial(_call_function, self._module_name, function_name)


def _call_function(module_name, function_name, /, *args, **kwargs):
    server = _start_server()
    server.stdin.write(pickle.dumps((module_name, function_name, args, kwargs)))
    server.stdin.flush()
    result, error = pickle.load(server.stdout)
    if error:
        raise RuntimeError(f"{module_name}.{function_name} failed in {ENVIRONMENT}:\n{error}")
    return result


@functools.cache
def _start_server():
    command = [get_interpreter(), "-P", __file__]
    # Beam starts its worker processes as `python`.
    search_path = f"{ENVIRONMENT / 'bin'}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"PYTHONPATH": str(ROOT), "PATH": search_path}
    server = subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(server.communicate)
    return server


def _serve_calls():
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    # Output of the called functions must not corrupt the responses.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    while sys.stdin.buffer.peek():
        module_name, function_name, args, kwargs = pickle.load(sys.stdin.buffer)
        try:
            function = getattr(importlib.import_module(module_name), function_name)
            response = pickle.dumps((function(*args, **kwargs), None))
        except Exception:
            response = pickle.dumps((None, traceback.format_exc()))
        responses.write(response)
        responses.flush()


if __name__ == "__main__":
    _serve_calls()
