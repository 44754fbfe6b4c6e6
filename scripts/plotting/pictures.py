"""The three pictures. Runs under different conditions get a panel each."""

import math
from collections import defaultdict
from collections.abc import Callable

from . import svg
from .results import Result

PERCENTILES = {
    "p50_ns": "p50",
    "p90_ns": "p90",
    "p99_ns": "p99",
    "p999_ns": "p99.9",
}
LATENCIES = {
    "pingpong": "Round trip",
    "load": "One-way latency under load",
    "mixed": "Round trip beside a bulk channel",
    "links": "Round trip with a connection for each channel",
}
Units = list[tuple[float, str]]
BYTES: Units = [(1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")]
RATE: Units = [(1e9, "GB/s"), (1e6, "MB/s"), (1e3, "kB/s"), (1, "B/s")]
TIME: Units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1, "ns")]


def throughput(results: list[Result]) -> list[svg.Panel]:
    """Throughput by message size, from `bulk` and `records` at several sizes."""
    groups: dict[str, dict[str, dict[float, float]]] = defaultdict(dict)
    for result in results:
        size, rate = result.numbers.get("size"), result.numbers.get("bytes_per_s")
        if result.scenario in ("bulk", "records") and size and rate is not None:
            group = groups[result.conditions(but="size")]
            group.setdefault(result.backend, {})[size] = rate
    panels = []
    several = any(len(rates) > 1 for g in groups.values() for rates in g.values())
    for caption, group in groups.items():
        sizes = sorted({size for rates in group.values() for size in rates})
        # A lone size makes no line, so it is drawn only for want of anything better.
        if several and len(sizes) == 1:
            continue
        x = svg.Axis([(size, _in(BYTES, size)) for size in sizes], log=True)
        y = _from_zero(max(max(rates.values()) for rates in group.values()))
        series = {backend: sorted(rates.items()) for backend, rates in group.items()}
        panels.append(svg.lines("Throughput by message size", caption, x, y, series))
    return panels


def latency(results: list[Result]) -> list[svg.Panel]:
    """Latency by percentile, from `pingpong`, `load`, `mixed` and `links`."""
    groups: dict[tuple[str, str], dict[str, list[tuple[float, float]]]] = {}
    for result in results:
        points = [
            (float(index), result.numbers[name])
            for index, name in enumerate(PERCENTILES)
            if result.numbers.get(name)
        ]
        if result.scenario in LATENCIES and points:
            key = LATENCIES[result.scenario], result.conditions()
            groups.setdefault(key, {})[result.backend] = points
    x = svg.Axis(list(enumerate(PERCENTILES.values())))
    panels = []
    for (title, caption), series in groups.items():
        times = [time for points in series.values() for _, time in points]
        y = _logarithmic(min(times), max(times))
        panels.append(svg.lines(title, f"{caption}; lower is better", x, y, series))
    return panels


def stall(results: list[Result]) -> list[svg.Panel]:
    """What the other channels carry while one consumer is stopped: a flat-out `stall`."""
    groups: dict[str, dict[str, tuple[float, str]]] = defaultdict(dict)
    for result in results:
        rate = result.numbers.get("bytes_per_s")
        is_flat_out = not result.numbers.get("rate")
        if result.scenario == "stall" and is_flat_out and rate is not None:
            label = _in(RATE, rate)
            if (healthy := result.numbers.get("healthy_ratio")) is not None:
                label += f" ({healthy:.0%} of its rate with no stall)"
            groups[result.conditions()][result.backend] = rate, label
    title = "Throughput of the other channels while one consumer is stopped"
    return [svg.bars(title, caption, rows) for caption, rows in groups.items()]


PICTURES: dict[str, Callable[[list[Result]], list[svg.Panel]]] = {
    "throughput": throughput,
    "latency": latency,
    "stall": stall,
}


def _in(units: Units, value: float) -> str:
    scale, unit = next((pair for pair in units if value >= pair[0]), units[-1])
    return f"{float(f'{value / scale:.3g}'):g} {unit}" if value else "0"


def _round_numbers(low: float, high: float, digits: tuple[int, ...]) -> list[float]:
    """The round numbers from the last one up to `low` to the first one from `high`."""
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    numbers = [digit * 10.0**power for power in powers for digit in digits]
    first = max(number for number in numbers if number <= low)
    last = min(number for number in numbers if number >= high)
    return [number for number in numbers if first <= number <= last]


def _from_zero(top: float) -> svg.Axis:
    top = max(top, 1)
    step = _round_numbers(top / 7, top / 7, (1, 2, 5))[-1]
    ticks = [step * index for index in range(math.ceil(top / step) + 1)]
    return svg.Axis([(tick, _in(RATE, tick)) for tick in ticks])


def _logarithmic(low: float, high: float) -> svg.Axis:
    ticks = _round_numbers(low, high, (1,) if high / low > 1000 else (1, 2, 5))
    return svg.Axis([(tick, _in(TIME, tick)) for tick in ticks], log=True)
