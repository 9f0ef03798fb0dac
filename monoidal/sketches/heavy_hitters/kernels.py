"""Selection in many runs at once; NumPy's `partition` processes one run per call."""

import numpy as np

from monoidal._internal.jit import Array, jit_kernel


@jit_kernel
def find_thresholds(offsets: Array, counts: Array, capacity: int) -> Array:
    """For each run of `counts`, find the smallest number >= 0 that at most `capacity` exceed."""
    thresholds = np.zeros(len(offsets) - 1, np.int64)
    for group in range(len(thresholds)):
        run = counts[offsets[group] : offsets[group + 1]]
        if len(run) <= capacity:
            continue
        # Bisection on the value uses passes without branches, and ties do not slow it.
        low = 0
        high = run.sum() // (capacity + 1)
        while low < high:
            middle = (low + high) // 2
            count_above = 0
            for index in range(len(run)):
                count_above += run[index] > middle
            if count_above <= capacity:
                high = middle
            else:
                low = middle + 1
        thresholds[group] = low
    return thresholds
