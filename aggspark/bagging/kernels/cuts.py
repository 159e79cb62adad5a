"""Where to cut a run of rows into bags of k to 2k − 1."""

import numpy as np

from aggspark.core.jit import jit
from aggspark.features.matrix import Floats, Ints


def even_sizes(n: int, k: int) -> Ints:
    """The sizes of n // k bags that hold n rows between them and differ by one row at most."""
    bags = n // k
    if not bags:
        return np.empty(0, np.int64)
    sizes = np.full(bags, n // bags, np.int64)
    sizes[: n % bags] += 1
    return sizes


def optimal_sizes(sorted_values: Floats, k: int) -> Ints:
    """The sizes, each k to 2k − 1, of the consecutive bags with the least sum of squares. Takes O(n log k)."""
    n = len(sorted_values)
    if k == 1 or n < 2 * k:
        return even_sizes(n, k)
    values = np.nan_to_num(np.asarray(sorted_values, np.float64), nan=np.finfo(float).max)
    # A power of two keeps squares in range and rounds nothing.
    values = np.ldexp(values, 400 - np.frexp(np.abs(values).max())[1])
    starts = np.zeros(n + 1, np.int64)
    _last_bag_starts(values, k, starts, np.zeros((3, n + 1)))
    cuts = [n]
    while cuts[-1]:
        cuts.append(int(starts[cuts[-1]]))
    return np.diff(cuts[::-1]).astype(np.int64)


@jit()
def _last_bag_starts(values: Floats, k: int, starts: Ints, work: Floats) -> None:
    """Set `starts[j]` to the start of the last bag in the best cut of the first j values.

    Ends are solved k at a time, since each depends only on ends at least k before it. Within such a block the best
    start never falls as the end rises (the costs are Monge), so solved ends bracket the search of those between.
    """
    n = len(values)
    best, sums, squares = work[0], work[1], work[2]
    for first in range(k, n + 1, k):
        stop = min(first + k, n + 1)
        oldest = 0 if first == k else max(k, first - 2 * k + 1)
        newest = 0 if first == k else first - 1

        # Every bag that ends in this block holds the pivot. Sums that run outward from it cover that bag's own
        # values only, so neither an offset nor a distant outlier costs precision.
        pivot = values[first - 1]
        total = square = 0.0
        for i in range(first - 1, oldest - 1, -1):
            total += values[i] - pivot
            square += (values[i] - pivot) * (values[i] - pivot)
            sums[i], squares[i] = total, square
        total = square = 0.0
        for j in range(first, stop):
            total += values[j - 1] - pivot
            square += (values[j - 1] - pivot) * (values[j - 1] - pivot)
            sums[j], squares[j] = total, square

        # Only differences matter, and one costly early bag would otherwise drown all later ones.
        floor = np.inf
        for i in range(oldest, newest + 1):
            floor = min(floor, best[i])
        for i in range(oldest, newest + 1):
            best[i] -= floor

        step = 1
        while 2 * step <= k:
            step *= 2
        while step:
            for j in range(first + step - 1, stop, 2 * step):
                low = max(starts[j - step] if j - step >= first else oldest, j - 2 * k + 1)
                high = min(starts[j + step] if j + step < stop else newest, j - k)
                best[j], starts[j] = np.inf, high
                for i in range(low, high + 1):
                    total = sums[i] + sums[j]
                    cost = best[i] + (squares[i] + squares[j] - total * total / (j - i))
                    if cost <= best[j]:
                        best[j], starts[j] = cost, i
            step //= 2
