"""Kernels that find the lower edge of each number's bin, without data-dependent branches."""

import math

import numpy as np

from monoidal._internal.jit import Array, jit_inline, jit_kernel


@jit_inline
def floor_to_width(number: float, numerator: float, denominator: float) -> float:
    """Return the largest float `i * numerator / denominator` that is at most `number`."""
    index = number * denominator / numerator
    if not abs(index) < 2.0**52:  # At this magnitude, adjacent floats are in different bins.
        return number
    index = float(math.floor(index))
    # The division may have rounded across an edge.
    index += (index + 1) * numerator / denominator <= number
    index -= index * numerator / denominator > number
    return index * numerator / denominator + 0.0


@jit_kernel
def floor_all_to_width(numbers: Array, numerator: float, denominator: float) -> Array:
    lower_edges = np.empty(len(numbers))
    for row in range(len(numbers)):
        lower_edges[row] = floor_to_width(numbers[row], numerator, denominator)
    return lower_edges


@jit_kernel
def floor_all_to_edges(numbers: Array, edges: Array) -> Array:
    """Return the largest of the sorted `edges` that is at most each number. NaN is unchanged."""
    lower_edges = np.empty(len(numbers))
    for row in range(len(numbers)):
        number = numbers[row]
        index = 0
        size = len(edges)
        while size > 1:
            half = size >> 1
            index += half * (edges[np.uint64(index + half)] <= number)
            size -= half
        lower_edges[row] = edges[np.uint64(index)] if number == number else number
    return lower_edges
