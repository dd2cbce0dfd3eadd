"""Converts Matplotlib's figures to inline SVG that follows the page's theme."""

import contextlib
import io
import re
import threading
import warnings
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MultipleLocator

from ...model.text import format_duration
from .runs import Outcome

# These colours are the same in both themes, since some are drawn into bitmaps.
COLOURS = {
    Outcome.FAILED: "#e5484d",
    Outcome.REQUEUED: "#f2a516",
    Outcome.CANCELLED: "#a07ee0",
    Outcome.REPLACED: "#b08968",
    Outcome.RUNNING: "#5b9bf8",
    Outcome.DONE: "#2aa396",
    Outcome.OTHER: "#8d96a3",
}
# These placeholder colours are replaced by the page's CSS variables of the same names.
THEME = {name: f"#0000{number:02x}" for number, name in enumerate(("text", "muted", "line", "card", "idle", "wait"), 1)}

_STYLE: Any = {
    "svg.fonttype": "none", "svg.hashsalt": "pilotq", "text.parse_math": False, "font.size": 12,
    "figure.facecolor": "none", "axes.facecolor": "none", "axes.edgecolor": THEME["line"], "axes.axisbelow": True,
    "axes.spines.top": False, "axes.spines.right": False, "axes.spines.left": False, "grid.color": THEME["line"],
    "text.color": THEME["text"], "xtick.color": THEME["muted"], "ytick.color": THEME["muted"],
    "xtick.major.size": 0, "ytick.major.size": 0, "xtick.minor.size": 0, "xtick.major.pad": 7, "ytick.major.pad": 7,
}  # fmt: skip
_STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, *(60 * m for m in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720)))
_POINTS_PER_INCH = 72
_LOCK = threading.Lock()  # Matplotlib's settings are global.


@contextlib.contextmanager
def figure(width: float, height: float) -> Iterator[Figure]:
    """Yields a new figure. Its size is in the page's pixels."""
    with _LOCK, matplotlib.rc_context(matplotlib.rcParamsDefault), matplotlib.rc_context(_STYLE):
        yield Figure((width / _POINTS_PER_INCH, height / _POINTS_PER_INCH), _POINTS_PER_INCH)


def axes(drawing: Figure, left: float, top: float, width: float, height: float) -> Axes:
    across, down = drawing.get_size_inches() * _POINTS_PER_INCH
    return drawing.add_axes((left / across, 1 - (top + height) / down, width / across, height / down))


def time_axis(plot: Axes, seconds: float, most_ticks: int) -> None:
    plot.set_xlim(0, seconds)
    plot.xaxis.set_major_locator(MultipleLocator(time_step(seconds, most_ticks)))
    plot.xaxis.set_major_formatter(FuncFormatter(lambda value, _: time_label(value)))


def time_step(seconds: float, most_ticks: int) -> float:
    return next((step for step in _STEPS if seconds / step <= most_ticks), 86400 * (seconds // 86400 // most_ticks + 1))


def time_label(seconds: float) -> str:
    return format_duration(seconds) if seconds > 0 else "0"


def to_svg(drawing: Figure, label: str) -> Markup:
    """Returns the figure as SVG, with all text escaped by an XML writer. Call it inside `with figure(...)`."""
    file = io.StringIO()
    # Warnings of missing glyphs don't matter, because the browser draws the text.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        drawing.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    root = ElementTree.fromstring(file.getvalue())
    for element in list(root.iter()):
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name.rpartition("}")[2]: value for name, value in element.attrib.items()}
        element.tail = None
        if element.tag == "style":
            element.text = None
        elif element.tag == "g":
            element.attrib.pop("id", None)
        if "style" in element.attrib:
            element.set("style", _themed(element.attrib["style"]))
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "group", "aria-label": label}
    return Markup(ElementTree.tostring(root, "unicode"))


def _themed(style: str) -> str:
    for name, stand_in in THEME.items():
        style = style.replace(stand_in, f"var(--{name})")
    return re.sub(r"font-family:[^;]*;?", "", style)
