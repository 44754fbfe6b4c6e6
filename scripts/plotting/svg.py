"""Panels of lines or bars, stacked into one SVG document."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from html import escape

WIDTH = 760
LEFT, RIGHT = 96, 620
TOP = 64
INK, FAINT, GRID = "#1f2328", "#59636e", "#e3e6ea"
# Mostly Okabe and Ito's colours, which stay apart for the colour-blind.
COLOURS = {
    "uring": "#0072b2",
    "epoll": "#56b4e9",
    "handles-inline": "#b392f0",
    "epoll-mux": "#d55e00",
    "tcp-floor": "#1f2328",
    "tokio": "#009e73",
    "h2": "#e69f00",
    "yamux": "#cc79a7",
    "zmq": "#8c8c8c",
    "aeron-udp": "#8b5a2b",
}
OTHER = "#6f42c1"


@dataclass(frozen=True)
class Axis:
    """Labelled values, in order. The first and the last are the axis's ends."""

    ticks: list[tuple[float, str]]
    log: bool = False

    def place(self, value: float, start: float, end: float) -> float:
        scale: Callable[[float], float] = math.log if self.log else float
        low, high = scale(self.ticks[0][0]), scale(self.ticks[-1][0])
        share = (scale(value) - low) / (high - low) if high > low else 0.5
        return start + share * (end - start)


@dataclass(frozen=True)
class Panel:
    height: int
    elements: list[str]


def document(panels: list[Panel]) -> str:
    body, top = [], 0
    for panel in panels:
        body += [f'<g transform="translate(0 {top})">', *panel.elements, "</g>"]
        top += panel.height
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" '
        f'viewBox="0 0 {WIDTH} {top}" font-family="sans-serif" font-size="13">',
        f'<rect width="{WIDTH}" height="{top}" fill="white"/>',
    ]
    return "\n".join([*head, *body, "</svg>", ""])


def lines(
    title: str,
    caption: str,
    x: Axis,
    y: Axis,
    series: dict[str, list[tuple[float, float]]],
) -> Panel:
    """A line for each series, named at its right end. A name starts with its backend."""
    bottom = TOP + 290
    elements = _heading(title, caption)
    for value, label in y.ticks:
        at = y.place(value, bottom, TOP)
        elements.append(_rule(LEFT, at, RIGHT, at, GRID))
        elements.append(_text(LEFT - 10, at + 4, label, FAINT, "end"))
    for value, label in x.ticks:
        at = x.place(value, LEFT, RIGHT)
        elements.append(_text(at, bottom + 22, label, FAINT, "middle"))

    ends = []
    # Ringweir comes first in the results, and is drawn last to lie on top.
    for name, values in reversed(series.items()):
        backend, _, detail = name.partition(" ")
        colour = COLOURS.get(backend, OTHER)
        points = [(x.place(a, LEFT, RIGHT), y.place(b, bottom, TOP)) for a, b in values]
        path = " ".join(f"{a:.1f},{b:.1f}" for a, b in points)
        is_dashed = name == "tcp-floor" or detail == "p99"
        dashes = ' stroke-dasharray="5 4"' if is_dashed else ""
        elements.append(
            f'<polyline points="{path}" fill="none" stroke="{colour}" '
            f'stroke-width="{3 if backend == "uring" else 1.75}"{dashes}/>'
        )
        elements += [
            f'<circle cx="{a:.1f}" cy="{b:.1f}" r="3" fill="{colour}"/>'
            for a, b in points
        ]
        ends.append((points[-1][1], name, colour))

    # From the bottom up, each name clears the one below it.
    below = math.inf
    for end, name, colour in sorted(ends, reverse=True):
        below = min(end, below - 15)
        elements.append(_text(RIGHT + 14, below + 4, name, colour))
    return Panel(bottom + 44, elements)


def bars(title: str, caption: str, rows: dict[str, tuple[float, str]]) -> Panel:
    """A bar from zero for each backend, with its label."""
    elements = _heading(title, caption)
    longest = max(value for value, _ in rows.values()) or 1
    for row, (backend, (value, label)) in enumerate(rows.items()):
        top, length = TOP + 28 * row, value / longest * 370
        elements += [
            _text(LEFT - 10, top + 15, backend, INK, "end"),
            f'<rect x="{LEFT}" y="{top}" width="{length:.1f}" height="20" '
            f'fill="{COLOURS.get(backend, OTHER)}"/>',
            _text(LEFT + length + 8, top + 15, label, INK),
        ]
    bottom = TOP + 28 * len(rows)
    elements.append(_rule(LEFT, TOP - 4, LEFT, bottom - 4, FAINT))
    return Panel(bottom + 16, elements)


def _heading(title: str, caption: str) -> list[str]:
    return [
        f'<g font-size="16" font-weight="bold">{_text(16, 26, title, INK)}</g>',
        _text(16, 45, caption, FAINT),
    ]


def _rule(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{colour}"/>'


def _text(x: float, y: float, text: str, colour: str, anchor: str = "start") -> str:
    printable = "".join(c if c.isprintable() else " " for c in text)
    return (
        f'<text x="{x:.1f}" y="{y:.1f}" fill="{colour}" text-anchor="{anchor}">'
        f"{escape(printable)}</text>"
    )
