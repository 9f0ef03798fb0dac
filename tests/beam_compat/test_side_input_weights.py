from apache_beam.runners.worker.statecache import StateCache

from monoidal.beam_compat import side_input_weights  # noqa: F401


def test_cache_still_evicts_by_deep_size():
    cache = StateCache(max_weight=1_500_000)
    cache.get("first", lambda _: [[bytes(1_000_000)]])
    assert cache.peek("first") is not None
    cache.get("second", lambda _: [[bytes(1_000_000)]])
    assert cache.peek("first") is None
