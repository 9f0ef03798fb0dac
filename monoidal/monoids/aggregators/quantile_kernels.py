"""Selection of order statistics from counts by value, and interpolation between two of them."""

import numpy as np

from monoidal._internal.jit import Array, jit_inline, jit_kernel, multiply_high
from monoidal.values.columns.hash_kernels import mix_bits

u64 = np.uint64


@jit_kernel
def locate_quantile(value_count: int, probability: float) -> tuple[int, float]:
    """Return the zero-based rank at or below a quantile, and the weight of the next rank."""
    last_rank = value_count - 1
    position = last_rank * probability
    if position >= last_rank:
        return last_rank, 0.0
    return int(position), position - int(position)


@jit_kernel
def interpolate_floats(low: float, high: float, weight: float) -> float:
    """NumPy's linear interpolation, bit for bit, except that infinities give no avoidable NaN."""
    gap = high - low
    if weight == 0 or low == high:
        return low
    if not np.isfinite(gap):
        blend = low * (1 - weight) + high * weight
        return blend if blend == blend else np.nan
    return low + gap * weight if weight < 0.5 else high - gap * (1 - weight)


@jit_kernel
def interpolate_float_arrays(lows: Array, highs: Array, weights: Array) -> Array:
    results = np.empty(len(weights))
    for row in range(len(weights)):
        results[row] = interpolate_floats(lows[row], highs[row], weights[row])
    return results


@jit_inline
def _partition_entries(
    codes: Array, entries: Array, counts: Array, start: int, end: int, pivot_index: int
) -> tuple[int, int]:
    """Partition `start:end` around a pivot. Return its new index, and the total count before it."""
    last = u64(end - 1)
    pivot, pivot_entry = codes[pivot_index], entries[pivot_index]
    codes[pivot_index], entries[pivot_index] = codes[last], entries[last]
    boundary = u64(start)
    lower_count = 0
    for index in range(u64(start), last):  # Lomuto's scheme, which needs no branch.
        code, entry = codes[index], entries[index]
        codes[index], entries[index] = codes[boundary], entries[boundary]
        codes[boundary], entries[boundary] = code, entry
        is_lower = np.int64(code < pivot)
        lower_count += counts[u64(entry)] & -is_lower
        boundary += u64(is_lower)
    codes[last], entries[last] = codes[boundary], entries[boundary]
    codes[boundary], entries[boundary] = pivot, pivot_entry
    return int(np.int64(boundary)), lower_count


@jit_inline
def _is_ascending(codes: Array) -> bool:
    for index in range(1, len(codes)):  # noqa: SIM110 (Numba compiles no generator.)
        if codes[u64(index)] < codes[u64(index - 1)]:
            return False
    return True


@jit_inline
def _scan_ranks(counts: Array, ranks: Array, selected: Array) -> None:
    """Find the entry at each of the ascending `ranks`, among sorted entries."""
    entry = 0
    end_rank = counts[0]
    for index in range(len(ranks)):
        while end_rank <= ranks[index]:
            entry += 1
            end_rank += counts[u64(entry)]
        selected[index] = entry


@jit_inline
def _select_ranks(
    codes: Array, counts: Array, value_count: int, ranks: Array, selected: Array, scratch: Array
) -> None:
    """Find the entry at each of the ascending `ranks`, by incremental quickselect.

    A stack keeps the pivots above the current rank, so higher ranks reuse earlier partitions.
    """
    work_codes, entries, pivot_indices, pivot_ranks = scratch[0], scratch[1], scratch[2], scratch[3]
    for entry in range(len(codes)):
        work_codes[entry], entries[entry] = codes[entry], entry
    pivot_indices[0], pivot_ranks[0] = len(codes), value_count
    depth = start = start_rank = 0  # `start_rank` values precede the entry at `start`.
    random_state = u64(value_count)
    for index in range(len(ranks)):
        while start_rank <= ranks[index]:
            end = pivot_indices[depth]
            if pivot_ranks[depth] <= ranks[index]:
                start, start_rank = end + 1, pivot_ranks[depth] + counts[entries[end]]
                depth -= 1
                continue
            random_state = mix_bits(random_state + u64(1))
            pivot = start + np.int64(multiply_high(random_state, u64(end - start)))
            pivot, lower_count = _partition_entries(work_codes, entries, counts, start, end, pivot)
            depth += 1
            pivot_indices[depth], pivot_ranks[depth] = pivot, start_rank + lower_count
        selected[index] = entries[start - 1]


@jit_kernel
def select_order_statistics(
    offsets: Array, codes: Array, counts: Array, probabilities: Array, max_group_size: int
) -> tuple[Array, Array, Array]:
    """Return the entries below and above each quantile, and the weight of the one above.

    Each result has a row per group and a column per probability. Group `i` has the entries
    `offsets[i]:offsets[i + 1]`: at least one, with distinct `codes`, in any order.
    """
    shape = len(offsets) - 1, len(probabilities)
    lower_entries = np.empty(shape, np.uint32)
    upper_entries = np.empty(shape, np.uint32)
    weights = np.empty(shape)
    scratch = np.empty((4, max_group_size + 1), np.int64)
    columns = np.argsort(probabilities)
    ranks = np.empty(2 * len(columns), np.int64)
    selected = np.empty_like(ranks)
    rank_indices = np.empty(len(columns), np.int64)
    for group in range(shape[0]):
        start, end = offsets[group], offsets[group + 1]
        value_count = counts[start:end].sum()
        rank_count = 0
        for column in columns:
            rank, weights[group, column] = locate_quantile(value_count, probabilities[column])
            while rank_count and ranks[rank_count - 1] >= rank:  # Keeps the ranks ascending.
                rank_count -= 1
            ranks[rank_count], ranks[rank_count + 1] = rank, min(rank + 1, value_count - 1)
            rank_indices[column] = rank_count
            rank_count += 2
        if _is_ascending(codes[start:end]):
            _scan_ranks(counts[start:end], ranks[:rank_count], selected)
        else:
            _select_ranks(
                codes[start:end],
                counts[start:end],
                value_count,
                ranks[:rank_count],
                selected,
                scratch,
            )
        for column in columns:
            index = rank_indices[column]
            lower_entries[group, column] = start + selected[index]
            upper_entries[group, column] = start + selected[index + (weights[group, column] > 0)]
    return lower_entries, upper_entries, weights
