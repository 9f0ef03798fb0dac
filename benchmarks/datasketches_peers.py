"""Apache DataSketches as a peer, timed inside the second interpreter (Python 3.11 to 3.13).

Each `time_*` function returns a `Timing` whose result has only built-in types, extracted after
the timing ends.
"""

from dataclasses import replace

import datasketches

from benchmarks.harness import measure_time


def update_sketch(sketch, values):
    """Add `values` to `sketch` and return it. DataSketches has no bulk update for strings."""
    update = sketch.update
    for value in values:
        update(value)
    return sketch


def time_hll(values):
    """Time an HLL sketch of `values`. The result is the estimate."""
    timing = measure_time(
        lambda: update_sketch(datasketches.hll_sketch(12, datasketches.HLL_8), values), len(values)
    )
    return replace(timing, result=timing.result.get_estimate())


def time_theta(values):
    """Time a Theta sketch of `values`. The result is the trimmed, compact, serialized sketch."""
    timing = measure_time(
        lambda: update_sketch(datasketches.update_theta_sketch(12), values), len(values)
    )
    sketch = timing.result
    sketch.trim()
    return replace(timing, result=sketch.compact().serialize())


def time_count_min(values, shape, probes):
    """Time a count-min sketch of `values`. The result maps `probes` to estimated counts."""
    timing = measure_time(
        lambda: update_sketch(datasketches.count_min_sketch(*shape), values), len(values)
    )
    sketch = timing.result
    return replace(timing, result={probe: sketch.get_estimate(probe) for probe in probes})


def time_frequent_strings(values, probes):
    """Time a frequent-items sketch. The result maps `probes` to (lower, upper) count bounds."""
    timing = measure_time(
        lambda: update_sketch(datasketches.frequent_strings_sketch(8), values), len(values)
    )
    sketch = timing.result
    bounds = {
        probe: (sketch.get_lower_bound(probe), sketch.get_upper_bound(probe)) for probe in probes
    }
    return replace(timing, result=bounds)


def time_kll_median(array):
    def compute_median():
        sketch = datasketches.kll_doubles_sketch(200)
        sketch.update(array)
        return sketch.get_quantile(0.5)

    return measure_time(compute_median, len(array))
