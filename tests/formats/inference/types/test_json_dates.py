"""JSON strings that look like dates."""

import json
from datetime import UTC, date, datetime

import pytest

from monoidal.values.column_uses import ColumnUses, Use

UNCHANGED = None


@pytest.mark.parametrize(
    ("strings", "use", "expected"),
    [
        (["31.01.2024", "2024-01-31"], Use.COPIED, UNCHANGED),
        (["31.01.2024", "2024-01-31"], Use.KEY, UNCHANGED),
        (["2 Jan 2024"], Use.UNKNOWN, UNCHANGED),
        (["2024-01-31"], Use.KEY | Use.TEXT_KEY, UNCHANGED),
        (["2024-01-31 10:30"], Use.COPIED, UNCHANGED),
        (["2024-01-31T10:30:00.000Z"], Use.COPIED, UNCHANGED),
        (["2024-01-31", "2024-01-31T10:30:00"], Use.COPIED, UNCHANGED),
        (["2024-01-31", "NA"], Use.COPIED, UNCHANGED),
        (["2024-01-31", None], Use.COPIED, [date(2024, 1, 31), None]),
        (["31.01.2024"], Use.ORDERED, [date(2024, 1, 31)]),
        (["31.01.2024"], Use.COMPUTED, [date(2024, 1, 31)]),
        (["2024-01-31T10:30:00+02:00"], Use.UNKNOWN, [datetime(2024, 1, 31, 8, 30, tzinfo=UTC)]),
    ],
    ids=str,
)
@pytest.mark.parametrize("split_bytes", [8, 1 << 20])
def test_string_keeps_its_text_unless_dates_are_needed(
    read_frame, strings, use, expected, split_bytes
):
    content = "".join(json.dumps({"v": string}) + "\n" for string in strings)
    frame = read_frame(
        content, suffix=".jsonl", uses=ColumnUses(common=use), split_bytes=split_bytes
    )
    assert frame["v"].to_list() == (expected or strings)
