import polars as pl
import pytest

import monoidal as m
from monoidal.values.expressions import Expression

ROWS = [{"user": "user", "User": 1}, {"user": "b", "User": 2}]


@pytest.mark.parametrize("condition", ["user = 'user'", "\"user\" = 'b'", "User + 1 = 3"])
@pytest.mark.parametrize("convert", [list, pl.DataFrame])
def test_column_named_user_needs_no_quotes(condition, convert):
    assert m.Count().where(condition)(convert(ROWS)) == 1


@pytest.mark.parametrize("name", ["end", "group", "limit", "offset", "order", "View"])
def test_keyword_is_a_column_at_any_position(name):
    assert Expression(f"{name} - 2 * {name}").evaluate_row({name: 3}) == -3
