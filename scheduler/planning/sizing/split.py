"""Divides nodes into blocks of unequal size, so that small ones can backfill while large ones wait."""

import math
from collections.abc import Sequence


def split(total: int, parts: int, spread: float, most: int) -> list[int]:
    """Returns ascending sizes from 1 to `most` that sum to `total`, from 1 - spread to 1 + spread times their mean."""
    weights = [1 + spread * (2 * index / (parts - 1) - 1) for index in range(parts)] if parts > 1 else [1.0]
    weights = [max(weight, 1e-9) for weight in weights]

    def ideal(scale: float) -> list[float]:
        return [min(max(weight * scale, 1), most) for weight in weights]

    # Clamping changes the sum, so a bisection finds the scale at which the sizes add up to `total`.
    low, high = 0.0, most / weights[0]
    for _ in range(80):
        middle = (low + high) / 2
        low, high = (middle, high) if sum(ideal(middle)) < total else (low, middle)
    return sorted(_largest_remainder(total, ideal(high)))


def _largest_remainder(total: int, ideal: Sequence[float]) -> list[int]:
    """Rounds the numbers in `ideal` to whole numbers that still sum to `total`."""
    counts = [math.floor(share + 1e-9) for share in ideal]
    by_remainder = sorted(range(len(ideal)), key=lambda index: round(counts[index] - ideal[index], 9))
    for index in by_remainder[: total - sum(counts)]:
        counts[index] += 1
    return counts
