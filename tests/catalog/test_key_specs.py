"""Key lists with computed keys."""

import pytest

from monoidal import MonoidalError
from monoidal.catalog.key_specs import parse_keys
from monoidal.values.expressions import Expression


@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        ([""], {}),
        (["a, b", "a"], {"a": "a", "b": "b"}),
        (["driver's name,price (usd"], {name: name for name in ("driver's name", "price (usd")}),
        (['k="a b",x=y'], {"k": Expression('"a b"'), "x": "y"}),
        (["left(a, 1),P=Q"], {"left(a, 1)": Expression("left(a, 1)"), "P=Q": "P=Q"}),
        (["k=coalesce(a, ',(', b),c"], {"k": Expression("coalesce(a, ',(', b)"), "c": "c"}),
        (["k = a = 'it''s, =',c"], {"k": Expression("a = 'it''s, ='"), "c": "c"}),
        (["source='web'"], {"source": Expression("'web'")}),
        (["p=q"], {"p=q": "p=q"}),
    ],
)
def test_keys_are_parsed(specs, expected):
    assert parse_keys(specs, column_names=["p=q"]) == expected


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("=a", "must be NAME=SQL"),
        ("k=", "must be NAME=SQL"),
        ("x>=2", "such as key=x>=2"),
        ("k,x <= 2", "such as key=x <= 2"),
        ("x!='a,b'", "such as key=x!='a,b'"),
        ("x==2", "such as key=x==2"),
        ("x%2=0", "such as key=x%2=0"),
        ("x='a'", "such as key=x='a'"),
        ("k,k=a + 1", "two different keys named 'k'"),
        ("k=abs(a,b", "cannot evaluate"),
    ],
)
def test_invalid_keys_are_rejected(spec, message):
    with pytest.raises(MonoidalError, match=message):
        parse_keys([spec], column_names=["x"])
