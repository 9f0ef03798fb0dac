import datetime as dt

from hypothesis import given, settings
from hypothesis import strategies as st

from monoidal.monoids.aggregators.ranking import sort_by_rank
from monoidal.values.equality import get_sort_key, sort_values

VALUE_STRATEGIES = [
    st.floats().map(lambda number: number + 0.0),
    st.text("ab", max_size=2),
    st.integers(0, 3),
    st.datetimes(timezones=st.sampled_from([None, dt.UTC])),
]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.data(), st.sampled_from(VALUE_STRATEGIES), st.sampled_from(VALUE_STRATEGIES))
def test_native_sort_paths_match_sort_key_order(data, values, ranks):
    pairs = data.draw(st.lists(st.tuples(values, ranks | st.none()), max_size=6))
    expected = sorted(pairs, key=lambda pair: get_sort_key(pair[::-1]))
    assert repr(sort_by_rank(pairs)) == repr(expected)
    unranked_values = [value for value, _ in pairs]
    assert repr(sort_values(unranked_values)) == repr(sorted(unranked_values, key=get_sort_key))
