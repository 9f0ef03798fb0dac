import traceback

import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.runners.portable.failures import EngineError, find_failure_cause

STEP_SUFFIX = " [while running 'Read/Map(<lambda at job.py:3>)']"


class ColumnError(MonoidalError):
    def __init__(self, column, column_type):
        super().__init__(f"{column} is {column_type}")


def format_java_message(original, reraised, cause=None):
    """Return the JVM's message for a worker's `original`, which Beam replaces by `reraised`."""
    try:
        try:
            try:
                raise cause or original
            except Exception:
                raise original from cause
        except Exception:
            raise reraised  # noqa: B904
    except Exception:
        text = traceback.format_exc()
    return f"java.lang.RuntimeException: Error from SDK harness: {text}\n\tat org.A.b(A.java:1)\n"


@pytest.mark.parametrize("cause", [None, KeyError("x")])
def test_monoidal_error_is_rebuilt_regardless_of_its_cause(cause):
    message = format_java_message(MonoidalError("a: b"), MonoidalError("a: b" + STEP_SUFFIX), cause)
    error = find_failure_cause("flink", [message, "java.io.IOException: cancelled"])
    assert (type(error), str(error)) == (MonoidalError, "a: b")


def test_subclass_with_other_constructor_becomes_monoidal_error():
    message = format_java_message(
        ColumnError("x", "text"), RuntimeError("ColumnError: x" + STEP_SUFFIX)
    )
    error = find_failure_cause("spark", [message])
    assert (type(error), str(error)) == (MonoidalError, "x is text")


def test_multi_paragraph_message_is_preserved():
    text = "bad plan\n\nResolved until:\n  SELECT x"
    error = find_failure_cause(
        "flink", [format_java_message(TypeError(text), TypeError(text + STEP_SUFFIX))]
    )
    assert (type(error), str(error)) == (TypeError, text + STEP_SUFFIX)


@pytest.mark.parametrize("name", ["absent.Error", "os.system", "SystemExit"])
def test_only_loaded_exception_classes_are_rebuilt(name):
    message = f'Traceback (most recent call last):\n  File "a.py", line 1\n{name}: no\n'
    error = find_failure_cause("prism", [message])
    assert (type(error), str(error)) == (RuntimeError, f"{name}: no")


def test_engine_failure_is_reported_in_one_line():
    error = find_failure_cause(
        "flink", ["java.io.IOException: No space left\n\tat org.A.b(A.java:1)"]
    )
    assert isinstance(error, EngineError)
    assert str(error) == "the job failed on flink: java.io.IOException: No space left"
