"""Places values on an axis, and gives them colours. It does no I/O."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator

from ...client.inspect.jobs.columns import as_number, as_text, sorted_order
from . import drawing

# These can be told apart on both themes, and with the common kinds of colour blindness.
PALETTE = ("#3b82f6", "#f08c00", "#12a37f", "#d6569b", "#8b6cd9", "#3cb9d8", "#b5651d", "#a3a61f")
GREY = "#8d96a3"
_MARGIN = 0.04
_LARGEST = 1e150  # The range of larger numbers could overflow.
_FEW_VALUES = 12
_TICKS = 6
_LABEL_LETTERS = 14
_LOG_RATIO = 100


class Scale(NamedTuple):
    place: Callable[[Any], float | None]  # It returns a share of the axis, or None for a value that has no place.
    ticks: list[tuple[float, str]]
    is_log: bool = False


class Colours(NamedTuple):
    of: Callable[[Any], str]
    legend: list[tuple[str, str]]  # These are pairs of a colour and a label.


def number_in(value: Any) -> float | None:
    number = as_number(value)
    return float(number) if number is not None and abs(number) < _LARGEST else None


def scale_for(values: Sequence[Any]) -> Scale:
    """Numbers get a logarithmic axis if they span two powers of ten. Text gets a place for each value."""
    numbers = _numbers(values)
    if not numbers:
        return _by_name(values)
    least, most = numbers[0], numbers[-1]
    is_log = least > 0 and most / least >= _LOG_RATIO
    stretch: Callable[[float], float] = math.log10 if is_log else float

    def place(value: Any) -> float | None:
        if (number := number_in(value)) is None:
            return None
        span = stretch(most) - stretch(least)
        return _MARGIN + (1 - 2 * _MARGIN) * (stretch(number) - stretch(least)) / span if span else 0.5

    if least == most:
        ticks = [least]
    elif is_log:
        powers = range(math.ceil(math.log10(least) - 1e-9), math.floor(math.log10(most) + 1e-9) + 1)
        ticks = [10.0**power for power in powers[:: math.ceil(len(powers) / _TICKS)]]
    else:
        locator = MaxNLocator(_TICKS - 1, steps=[1, 2, 5, 10], integer=all(one.is_integer() for one in numbers))
        ticks = [float(tick) for tick in locator.tick_values(least, most)]
    placed = [(at, tick) for tick in ticks if (at := place(tick)) is not None and 0 <= at <= 1]
    labels = _labels([tick for _, tick in placed])
    return Scale(place, [(at, label) for (at, _), label in zip(placed, labels, strict=True)], is_log)


def time_scale(seconds: float) -> Scale:
    length = max(seconds, 1.0) / (1 - _MARGIN)
    step = drawing.time_step(length, _TICKS - 1)
    ticks = [(n * step / length, drawing.time_label(n * step)) for n in range(int(length / step) + 1)]
    return Scale(lambda value: value / length, ticks)


def colours_for(values: Sequence[Any]) -> Colours:
    """A few values get a colour each, and many numbers a gradient. Of many names, only the commonest get a colour."""
    if len(numbers := _numbers(values)) > len(PALETTE):
        scale, gradient = scale_for(values), colormaps["viridis"]

        def shade(value: Any) -> str:
            at = scale.place(value)
            return GREY if at is None else to_hex(gradient(0.15 + 0.75 * at))  # Its ends would vanish in a theme.

        steps = [numbers[round(step * (len(numbers) - 1) / 4)] for step in range(5)]
        return Colours(shade, list(zip(map(shade, steps), _labels(steps), strict=True)))
    counts = Counter(map(as_text, values))
    common = [text for text, _ in counts.most_common() if text][: len(PALETTE)]
    colours = dict(zip(_in_order(common), PALETTE, strict=False))
    legend = [(colour, _shortened(text)) for text, colour in colours.items()]
    if len(counts) > len(colours):
        legend.append((GREY, "other" if counts.keys() - colours.keys() - {""} else "none"))
    return Colours(lambda value: colours.get(as_text(value), GREY), legend)


def _numbers(values: Sequence[Any]) -> list[float]:
    """Returns the distinct numbers in order, or none if the values are better treated as names."""
    numbers = sorted({number for number in map(number_in, values) if number is not None})
    has_text = any(number_in(value) is None and as_text(value) for value in values)
    return [] if has_text and len(numbers) <= _FEW_VALUES else numbers


def _by_name(values: Sequence[Any]) -> Scale:
    texts = _in_order([text for text in dict.fromkeys(map(as_text, values)) if text])
    places = {text: (number + 0.5) / len(texts) for number, text in enumerate(texts)}
    labelled = texts[:: math.ceil(len(texts) / _FEW_VALUES) or 1]
    return Scale(lambda value: places.get(as_text(value)), [(places[text], _shortened(text)) for text in labelled])


def _in_order(texts: list[str]) -> list[str]:
    return [texts[position] for position in sorted_order(len(texts), [""], [texts])]


def _labels(numbers: Sequence[float]) -> list[str]:
    """Uses as few digits as tell the numbers apart."""
    for digits in range(5, 18):
        labels = [f"{number + 0.0:.{digits}g}" for number in numbers]
        if len(set(labels)) == len(set(numbers)):
            break
    return labels


def _shortened(text: str) -> str:
    return text if len(text) <= _LABEL_LETTERS else f"{text[: _LABEL_LETTERS - 1]}…"
