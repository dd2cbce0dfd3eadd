"""Divide nodes over blocks of unequal size, so that small ones backfill while large ones wait."""

import math
from collections.abc import Sequence


def split(total: int, parts: int, spread: float, most: int) -> list[int]:
    """Ascending sizes from 1 to `most` that sum to `total`, from (1 - spread) to (1 + spread) times their mean."""
    weights = [1 + spread * (2 * index / (parts - 1) - 1) for index in range(parts)] if parts > 1 else [1.0]
    weights = [max(weight, 1e-9) for weight in weights]

    def ideal(scale: float) -> list[float]:
        return [min(max(weight * scale, 1), most) for weight in weights]

    # What the bounds add to some sizes, or cut from them, is made up by all the others.
    low, high = 0.0, most / weights[0]
    for _ in range(80):
        middle = (low + high) / 2
        low, high = (middle, high) if sum(ideal(middle)) < total else (low, middle)
    return sorted(_largest_remainder(total, ideal(high)))


def _largest_remainder(total: int, ideal: Sequence[float]) -> list[int]:
    """Whole numbers near `ideal`, which sums to `total`."""
    counts = [math.floor(share + 1e-9) for share in ideal]
    by_remainder = sorted(range(len(ideal)), key=lambda index: round(counts[index] - ideal[index], 9))
    for index in by_remainder[: total - sum(counts)]:
        counts[index] += 1
    return counts
