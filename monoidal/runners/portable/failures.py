"""Reconstructing the exception of a failed job, as the embedded runner would have raised it."""

import contextlib
import re
import sys
from collections.abc import Sequence

from monoidal._internal.errors import MonoidalError

# A Python exception's message ends at a Java stack frame, the next traceback, or the end of text.
_MESSAGE_END = r"\s*(?:\tat |Traceback \(|During handling of|The above exception|\Z)"
_TRACEBACK = re.compile(
    r"Traceback \(most recent call last\):\n(?:  .*\n)+"
    r"(?P<type>[\w.<>]+)(?:: )?"
    rf"(?P<message>.*(?:\n(?!{_MESSAGE_END}).*)*)"
)
_STEP_SUFFIX = re.compile(r" \[while running '.*'\]")


class EngineError(MonoidalError):
    """The engine or one of its workers failed, rather than the job's own code."""


class WorkerLostError(EngineError):
    """A worker process exited during the job."""


def find_failure_cause(runner: str, messages: Sequence[str]) -> Exception:
    """Parse the engine's `messages`, the last of which is the root cause that it reports.

    >>> find_failure_cause("flink", ['''RuntimeException: Traceback (most recent call last):
    ...   File "job.py", line 3, in parse
    ... monoidal._internal.errors.MonoidalError: no column 'x' [while running 'Map']
    ...
    ... \\tat java.lang.Thread.run'''])
    MonoidalError("no column 'x'")
    """
    for message in reversed(messages):
        if tracebacks := list(_TRACEBACK.finditer(message)):
            return _rebuild_exception(tracebacks)
    cause = messages[-1].strip().partition("\n")[0] if messages else "it reported no cause"
    if "getSubject is" in cause:
        cause += (
            "; on Java 23 or later, put hadoop-client-api and hadoop-client-runtime 3.5 first in"
            " the job server's class path, or point JAVA_HOME at Java 21"
        )
    return EngineError(f"the job failed on {runner}: {cause}")


def _rebuild_exception(tracebacks: Sequence[re.Match[str]]) -> Exception:
    original, reraised = _find_original_and_reraised(tracebacks)
    original_class = _find_exception_class(original["type"])
    if original_class is not None and issubclass(original_class, MonoidalError):
        message = _STEP_SUFFIX.sub("", original["message"])
        with contextlib.suppress(TypeError):  # The constructor may take other arguments.
            return original_class(message)
        return MonoidalError(message)
    error: Exception = RuntimeError(f"{reraised['type']}: {reraised['message']}")
    if reraised_class := _find_exception_class(reraised["type"]):
        with contextlib.suppress(Exception):
            error = reraised_class(reraised["message"])
    error.add_note(f"In a worker:\n{original[0]}")
    return error


def _find_original_and_reraised(
    tracebacks: Sequence[re.Match[str]],
) -> tuple[re.Match[str], re.Match[str]]:
    """While Beam handles an exception, it raises a copy with the step name appended."""
    for index, traceback in enumerate(tracebacks):
        if _STEP_SUFFIX.search(traceback["message"]):
            return tracebacks[max(0, index - 1)], traceback
    return tracebacks[-1], tracebacks[-1]


def _find_exception_class(qualified_name: str) -> type[Exception] | None:
    """Search only loaded modules: a name from a remote process must not trigger an import."""
    module_name, _, class_name = qualified_name.rpartition(".")
    module_names = [module_name] if module_name else ["builtins", "__main__"]
    for module in filter(None, map(sys.modules.get, module_names)):
        candidate = vars(module).get(class_name)
        if isinstance(candidate, type) and issubclass(candidate, Exception):
            return candidate
    return None
