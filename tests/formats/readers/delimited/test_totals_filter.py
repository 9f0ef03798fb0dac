import gzip

import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.formats.readers.delimited import totals_filter
from monoidal.formats.readers.text import blocks

CLEAN = "item,paid\na,20\nb,40\n"
LABELS = [
    "Total",
    "TOTAL:",
    "Totals",
    "Grand Total",
    "Sum",
    "Total (2 items)",
    "Summe",
    "合計",
    "All",
]
#: The text, the line of the first totals row, and the number of other rows.
CASES = [
    *((f"{CLEAN}{label},60\n", 4, 2) for label in LABELS),
    (CLEAN + "\nTotal,60", 5, 2),
    (CLEAN + '"Total","60.00"\n', 4, 2),
    (CLEAN + "Total,60\nPrices exclude tax,\n", 4, 3),
    (CLEAN + "Total,60\nc,1\n", 4, 3),
    (CLEAN + "Grand total,75\n", 4, 2),
    (CLEAN + "East Total,60\nc,1\nd,2\nWest Total,3\nTotal,63\n", 4, 4),
    (CLEAN + "Subtotal,60\nc,1\nSubtotal,1\nd,2\ne,3\nSubtotal,6\n", 4, 5),
    (CLEAN + "Total Recall,5\nTotal,65\n", 5, 3),
    (CLEAN + "Total,5\nc,1\nTotal,66\n", 6, 4),
    ("item,paid\nTotal,60\na,20\nb,40\n", 2, 2),
    ("item,paid\na,20\nTotal,20\n", 3, 1),
    ("id,item,paid\n1,a,20\n2,b,40\n,Total,60\n", 4, 2),
    ("item,town,paid\na,x,20\nb,y,40\nTotal,,75\n", 4, 2),
    ("day,paid\n2024-01-01,20\n2024-01-02,40\nTotal,30\n", 4, 2),
    ("item;paid\r\na;1.000,5\r\nb;2,25\r\nGesamt;1.002,75\r\n;\r\n", 4, 2),
    ('item,paid\na,"$1,020"\nb,-$40\nTotal,$980\n', 4, 2),
    (CLEAN + ",60\n", 4, 2),
    (CLEAN + "\n,60\n\n", 5, 2),
    ("item;town;paid;kg\r\na;x;1,5;-2\r\nb;y;2,25;1\r\n;;3,75;-1\r\n", 4, 2),
    ("paid,item\n1,a\n2,b\n3,c\n4,d\n10,\n", 6, 4),
]


@pytest.mark.parametrize("split_bytes", [11, 1000])
@pytest.mark.parametrize(("text", "line", "row_count"), CASES, ids=lambda value: str(value)[-24:])
def test_totals_row_is_rejected_or_dropped(read_frame, text, line, row_count, split_bytes):
    options = {"columns": (), "split_bytes": split_bytes}
    with pytest.raises(MonoidalError, match=f"line {line}: .*`totals='drop'`.*`totals='keep'`"):
        read_frame(text, **options)
    assert read_frame(text, totals="drop", **options).height == row_count


@pytest.mark.parametrize(
    "text",
    [
        "company,sales\nShell,10\nTotal,7\nBP,5\n",
        "company,sales\nBP,5\nShell,10\nTotal,7\n",
        "company,sales\nTotal,7\n",
        "company,year,sales\nShell,2024,10\nTotal,2024,7\n",
        "company,sales\n"
        + "BP,1\nShell,1\nTotal,1\nBP,2\nShell,3\nTotal,4\n" * 9
        + "a,1\nb,1\nTotal,2\n",
        "word,count\na,3\nsum,1\nthe,1\ntotal,1\n",
        "company,town\nBP,London\nShell,London\nTotal,Paris\n",
        "company,sales\nBP,0\nShell,0\nTotal,0\n",
        CLEAN + ",61\n",
        CLEAN + ",60\nc,1\n",
        "id,name\n1,a\n2,b\n3,\n",
        "id,name\n0,a\n1,b\n2,c\n3,\n",
    ],
    ids=range(12),
)
def test_total_as_value_is_data(read_frame, text):
    assert read_frame(text).height == text.count("\n") - 1


def test_totals_can_be_kept(read_frame):
    assert read_frame(CLEAN + "Total,60\n", totals="keep")["paid"].to_list() == [20, 40, 60]


@pytest.mark.parametrize("encode", [str.encode, lambda text: gzip.compress(text.encode())])
def test_total_at_end_of_later_large_file_is_found(read_frame, monkeypatch, encode):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 50_000)
    monkeypatch.setattr(totals_filter, "_SCAN_BLOCK_BYTES", 100_000)
    large = encode("item,paid\n" + "abcdefgh,2\n" * 40_000 + "Total,80000\n")
    with pytest.raises(MonoidalError, match=r"001\.csv, line 40002: 'Total'"):
        read_frame(CLEAN, large, split_bytes=100_000)
    assert read_frame(CLEAN, large, split_bytes=100_000, totals="drop")["paid"].sum() == 80_060


@pytest.mark.parametrize("split_bytes", [100_000, 1 << 25])
@pytest.mark.parametrize("encode", [str.encode, lambda text: gzip.compress(text.encode())])
@pytest.mark.parametrize(
    ("rest", "expected_sum"),
    [("East subtotal,80000\n" + "b,1\n" * 9000, 89_000), (",80000\n", 80_000)],
    ids=["subtotal", "unlabelled"],
)
def test_totals_row_far_from_file_start_is_found(
    read_frame, encode, split_bytes, rest, expected_sum
):
    data = encode("item,paid\n" + "abcdefgh,2\n" * 40_000 + rest)
    with pytest.raises(MonoidalError, match=r"line 40002: .*`totals='drop'`"):
        read_frame(data, split_bytes=split_bytes)
    assert read_frame(data, split_bytes=split_bytes, totals="drop")["paid"].sum() == expected_sum


def test_subtotal_is_found_at_any_offset(read_frame):
    row = "x" * 1000 + ",2\n"
    data = ("item,paid\n" + row * 40_000 + "Subtotal,80000\n" + row * 1000).encode()
    with pytest.raises(MonoidalError, match=r"line 40002: 'Subtotal'"):
        read_frame(data, split_bytes=8 << 20)


def test_unlabelled_total_is_found_among_small_files_that_end_with_an_empty_cell(read_frame):
    text = "item,change,paid,units\na,-5,20,1\nb,2,40,7\n"
    files = [text + ",3,11,2\n", text, text + ",4,12,3\n"]
    assert read_frame(*files).height == 8
    with pytest.raises(MonoidalError, match=r"002\.csv, line 4: column sums"):
        read_frame(*files[:2], text + ",-3,60,8\n", files[2])
