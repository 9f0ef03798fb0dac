import pytest

from monoidal._internal.errors import MonoidalError

SPLIT_SIZES = pytest.mark.parametrize("split_bytes", [5, 1 << 20])


@SPLIT_SIZES
@pytest.mark.parametrize("columns", [None, (), ("v",)])
@pytest.mark.parametrize("header", ["k,v", '"k","v"', "\ufeffk,v", '\ufeff"k","v"'])
def test_repeated_header_is_an_error_unless_dropped_or_kept(
    read_frame, header, columns, split_bytes
):
    text = f"k,v\na,x\n{header}\nv,v\n"
    options = {"columns": columns, "split_bytes": split_bytes}
    with pytest.raises(MonoidalError, match=r"line 3: .*`repeated_headers='drop'`"):
        read_frame(text, **options)
    assert read_frame(text, repeated_headers="drop", **options).equals(
        read_frame("k,v\na,x\nv,v\n", **options)
    )
    assert read_frame(text, repeated_headers="keep", **options).height == 3


def test_repeated_header_among_numbers_is_dropped(read_frame):
    assert (
        read_frame("k,v\na,1\nb,NA\nc,3\nd,4\nk,v\ne,5\n", repeated_headers="drop")["v"].sum() == 13
    )


@pytest.mark.parametrize("action", [None, "drop"])
def test_reordered_header_is_rejected(read_frame, action):
    with pytest.raises(MonoidalError, match=r"line 3: .*another order"):
        read_frame("k,v\na,x\nv,k\ny,b\n", repeated_headers=action)
