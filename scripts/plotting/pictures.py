"""The pictures. Runs under different conditions get a panel each."""

import math
from collections import defaultdict
from collections.abc import Callable

from . import svg
from .results import Result
from .units import BYTES, PER_SECOND, RATE, TIME, scaled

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
        x = svg.Axis([(size, scaled(BYTES, size)) for size in sizes], log=True)
        y = _from_zero(max(max(rates.values()) for rates in group.values()))
        series = {backend: sorted(rates.items()) for backend, rates in group.items()}
        panels.append(svg.lines("Throughput by message size", caption, x, y, series))
    return panels


def latency(results: list[Result]) -> list[svg.Panel]:
    """Latency by percentile, from `pingpong`, `mixed`, `links`, and `load` at one rate."""
    sweeps = _sweeps(results)
    groups: dict[tuple[str, str], dict[str, list[tuple[float, float]]]] = {}
    for result in results:
        points = [
            (float(index), result.numbers[name])
            for index, name in enumerate(PERCENTILES)
            if result.numbers.get(name)
        ]
        in_sweep = result.scenario == "load" and result.conditions(but="rate") in sweeps
        if result.scenario in LATENCIES and points and not in_sweep:
            key = LATENCIES[result.scenario], result.conditions()
            groups.setdefault(key, {})[result.backend] = points
    x = svg.Axis(list(enumerate(PERCENTILES.values())))
    panels = []
    for (title, caption), series in groups.items():
        times = [time for points in series.values() for _, time in points]
        y = _logarithmic(min(times), max(times))
        panels.append(svg.lines(title, f"{caption}; lower is better", x, y, series))
    return panels


def load(results: list[Result]) -> list[svg.Panel]:
    """Latency by rate, from `load` at several rates."""
    sweeps = _sweeps(results)
    times = [t for s in sweeps.values() for line in s.values() for t in line.values()]
    panels = []
    for caption, sweep in sweeps.items():
        rates = sorted({rate for line in sweep.values() for rate in line})
        x = svg.Axis([(rate, scaled(PER_SECOND, rate)) for rate in rates], log=True)
        # All panels have one scale, so that they can be compared by eye.
        y = _logarithmic(min(times), max(times))
        series = {name: sorted(line.items()) for name, line in sweep.items()}
        title = "One-way latency by records a second"
        panels.append(svg.lines(title, f"{caption}; lower is better", x, y, series))
    return panels


def _sweeps(results: list[Result]) -> dict[str, dict[str, dict[float, float]]]:
    """The runs of `load` that differ only in rate: by caption, line and rate, a time."""
    groups: dict[str, dict[str, dict[float, float]]] = defaultdict(dict)
    for result in results:
        for figure in ("p50_ns", "p99_ns"):
            rate, time = result.numbers.get("rate"), result.numbers.get(figure)
            if result.scenario == "load" and rate and time:
                name = f"{result.backend} {PERCENTILES[figure]}"
                groups[result.conditions(but="rate")].setdefault(name, {})[rate] = time
    return {
        caption: lines
        for caption, lines in groups.items()
        if any(len(line) > 1 for line in lines.values())
    }


def stall(results: list[Result]) -> list[svg.Panel]:
    """What the other channels carry while one consumer is stopped: a flat-out `stall`."""
    groups: dict[str, dict[str, tuple[float, str]]] = defaultdict(dict)
    for result in results:
        rate = result.numbers.get("bytes_per_s")
        is_flat_out = not result.numbers.get("rate")
        if result.scenario == "stall" and is_flat_out and rate is not None:
            label = scaled(RATE, rate)
            if (healthy := result.numbers.get("healthy_ratio")) is not None:
                label += f" ({healthy:.0%} of its rate with no stall)"
            groups[result.conditions()][result.backend] = rate, label
    title = "Throughput of the other channels while one consumer is stopped"
    return [svg.bars(title, caption, rows) for caption, rows in groups.items()]


PICTURES: dict[str, Callable[[list[Result]], list[svg.Panel]]] = {
    "throughput": throughput,
    "latency": latency,
    "load": load,
    "stall": stall,
}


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
    return svg.Axis([(tick, scaled(RATE, tick)) for tick in ticks])


def _logarithmic(low: float, high: float) -> svg.Axis:
    ticks = _round_numbers(low, high, (1,) if high / low > 1000 else (1, 2, 5))
    return svg.Axis([(tick, scaled(TIME, tick)) for tick in ticks], log=True)
