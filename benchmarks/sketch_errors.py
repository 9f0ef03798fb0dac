"""Draw the manual's plot of sketch error against size: `python -m benchmarks.sketch_errors`."""

from functools import reduce
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import monoidal as m

IMAGE_PATH = Path(__file__).parents[1] / "docs" / "sketch-errors.png"
TRIAL_COUNT = 200
VALUE_COUNT = 200_000
ZIPF_VALUES = np.random.default_rng(1).zipf(1.1, 1_000_000)


def build_state(aggregator, values):
    return aggregator.add_all(aggregator.zero(), values)


def generate_disjoint_sets(size):
    return (np.arange(size) + trial * size for trial in range(TRIAL_COUNT))


def compute_rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


# Each `measure_*` function yields (size, measured error, stated error).


def measure_distinct_count_errors(sketch_class):
    for precision in range(6, 15, 2):
        aggregator = sketch_class(precision=precision)
        sketches = [
            build_state(aggregator, values) for values in generate_disjoint_sets(VALUE_COUNT)
        ]
        errors = [sketch.estimate() / VALUE_COUNT - 1 for sketch in sketches]
        yield len(bytes(sketches[0])), compute_rms(errors), sketches[0].error


def measure_bloom_errors():
    for error in (0.1, 0.03, 0.01, 0.003, 0.001, 0.0001):
        bloom_filter = m.Bloom(capacity=VALUE_COUNT, error=error)(np.arange(VALUE_COUNT))
        absent_values = -np.arange(1, 5_000_000)
        false_positive_rate = bloom_filter.contains(absent_values).mean()
        yield len(bloom_filter.bits) / VALUE_COUNT, false_positive_rate, error


def measure_count_min_errors():
    values, counts = np.unique(ZIPF_VALUES, return_counts=True)
    for error in (0.03, 0.01, 0.003, 0.001, 0.0003, 0.0001):
        sketch = m.CountMin(error=error)(ZIPF_VALUES)
        overestimate = np.quantile(sketch.estimates(values) - counts, sketch.confidence)
        yield len(bytes(sketch)), overestimate / len(ZIPF_VALUES), error


def measure_heavy_hitters_errors():
    for capacity in (10, 30, 100, 300, 1000, 3000):
        aggregator = m.HeavyHitters(capacity=capacity)
        state = reduce(aggregator.add_all, np.split(ZIPF_VALUES, 20), aggregator.zero())
        yield capacity, state.error / len(ZIPF_VALUES), 1 / (capacity + 1)


def measure_min_hash_errors():
    for permutation_count in (16, 64, 256, 1024):
        aggregator = m.MinHash(num_perm=permutation_count)
        errors = []
        for values in generate_disjoint_sets(400):
            left_signature = aggregator(values[:300])
            right_signature = aggregator(values[100:])
            errors.append(left_signature.jaccard(right_signature) - 0.5)
        yield 4 * permutation_count, compute_rms(errors), np.sqrt(0.25 / permutation_count)


def measure_quantile_errors(values):
    probabilities = np.arange(1025) / 1024
    for count in 2 ** np.arange(12, 21, 2) + 1:  # With these counts no quantile is interpolated.
        state = build_state(m.Quantile(), values[:count])
        estimates = np.array(state.quantile(probabilities))
        errors = estimates / np.quantile(values[:count], probabilities) - 1
        yield count, np.abs(errors).max(), state.error


def generate_panels():
    """Yield ((title, x label, y label), points by series label) for each subplot."""
    rng = np.random.default_rng(2)
    yield (
        ("Distinct count of 200,000 values", "bytes", "relative error, RMS"),
        {
            "ApproxDistinct": measure_distinct_count_errors(m.ApproxDistinct),
            "Theta": measure_distinct_count_errors(m.Theta),
        },
    )
    yield (
        ("Bloom, at capacity", "bits per value", "false positive rate"),
        {"measured": measure_bloom_errors()},
    )
    yield (
        ("MinHash, similarity 0.5", "bytes", "absolute error, RMS"),
        {"measured": measure_min_hash_errors()},
    )
    yield (
        ("CountMin, Zipf 1.1", "bytes", "99th percentile of overestimate / n"),
        {"measured": measure_count_min_errors()},
    )
    yield (
        ("HeavyHitters, Zipf 1.1 in 20 batches", "capacity", "maximum bound width / n"),
        {"measured": measure_heavy_hitters_errors()},
    )
    log_normal_values = rng.lognormal(size=2**20 + 1)
    timestamps = 1.7e9 + rng.integers(0, 86_400, 2**20 + 1)
    yield (
        ("Quantile, at most 32 KB", "values", "maximum relative error"),
        {
            "log-normal": measure_quantile_errors(log_normal_values),
            "one day of epoch seconds": measure_quantile_errors(timestamps),
        },
    )


def draw_figure():
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    for axes, (labels, series) in zip(figure.subplots(2, 3).flat, generate_panels(), strict=True):
        title, x_label, y_label = labels
        for series_label, points in series.items():
            sizes, measured_errors, stated_errors = zip(*points, strict=True)
            axes.plot(sizes, measured_errors, "o", label=series_label, zorder=3)
            (bound_line,) = axes.plot(sizes, stated_errors, "--", color="gray")
        bound_line.set_label("stated")
        x_scale = "linear" if x_label.startswith("bits") else "log"
        axes.set(title=title, xlabel=x_label, ylabel=y_label, xscale=x_scale, yscale="log")
        axes.margins(y=0.2)
        axes.grid(alpha=0.25)
        axes.legend(loc="center" if x_label == "values" else "lower left", fontsize="small")
    figure.savefig(IMAGE_PATH, dpi=90)


if __name__ == "__main__":
    draw_figure()
