import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.formats.read_options import ReadOptions


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quote": "''"}, "quote must be one ASCII character"),
        ({"delimiter": "'", "quote": "'"}, "delimiter must differ"),
        ({"quote": "", "escape": "\\"}, "escape requires a quote"),
        ({"skip_lines": -1}, "skip_lines must be"),
        ({"totals": "skip"}, "totals must be 'drop' or 'keep'"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(MonoidalError, match=message):
        ReadOptions(**options)
