"""What Ringweir aims for, and whether the results reach it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from . import runs
from .results import Result
from .runs import CHANNELS, Measure
from .units import plain, show

AT_LEAST, AT_MOST = "at least", "at most"


@dataclass(frozen=True)
class Target:
    """A bound on a backend's figure, or on its ratio to each of `others`."""

    backend: str
    measure: Measure
    sense: str
    bound: float
    others: Sequence[str] = ()

    def measured(self, results: list[Result]) -> float | None:
        """Of several ratios, the worst."""
        _, run, figure = self.measure
        if (result := run.find(results, self.backend)) is None:
            return None
        if not self.others:
            return result.numbers.get(figure)
        ratios = [result.ratios.get(other, {}).get(figure) for other in self.others]
        known = [ratio for ratio in ratios if ratio is not None]
        worst = min if self.sense == AT_LEAST else max
        return worst(known) if len(known) == len(ratios) else None

    def line(self, results: list[Result]) -> str:
        label, _, figure = self.measure

        def worded(number: float) -> str:
            return plain(number) if self.others else show(figure, number)

        if (number := self.measured(results)) is None:
            verdict = "absent"
        elif number >= self.bound if self.sense == AT_LEAST else number <= self.bound:
            verdict = "met"
        else:
            verdict = "MISSED"
        got = "" if number is None else worded(number)
        against = f" of {' and of '.join(self.others)}" if self.others else ""
        aim = f"{self.sense} {worded(self.bound)}{against}"
        work = f"{self.backend}: {label}".replace("`", "")
        return f"{verdict:<6} {got:>8}  {work}; {aim}"


MUX, FLOOR, PEERS = ["epoll-mux"], ["tcp-floor"], ["iceoryx2", "aeron-ipc"]


def _tcp() -> Iterator[Target]:
    for channels in CHANNELS:
        for rate in runs.RATES:
            p50, p99 = (1.15, 1.5) if rate <= 5e6 else (1.3, 2)
            for name, bound in (("p50", p50), ("p99", p99)):
                load = runs.load(channels, rate, name)
                yield Target("uring", load, AT_MOST, bound, MUX)
        for size in runs.SIZES:
            bound = 1 if size == 64 and channels >= 100 else 0.95
            yield Target("uring", runs.records(size, channels), AT_LEAST, bound, MUX)
        yield Target("uring", runs.bulk(channels), AT_LEAST, 0.92, FLOOR)
    for channels in (1, 100):
        yield Target("uring", runs.polling(channels), AT_LEAST, 0.8)
    instructions = "instructions for a record", runs.INSTRUCTIONS, "instructions"
    yield Target("tcp", instructions, AT_MOST, 2000)
    yield Target("local", instructions, AT_MOST, 1200)
    yield Target("uring", runs.pingpong("spin", "p50"), AT_MOST, 1.1, FLOOR)
    yield Target("uring", runs.pingpong("spin", "p99"), AT_MOST, 1.25, FLOOR)
    yield Target("uring", runs.LINKS_RATE, AT_LEAST, 1.1, MUX)
    for rate in (10_000, 25_000):
        yield Target("uring", runs.pausing(rate), AT_MOST, 0.25, MUX)
    for handles in runs.HANDLES:
        yield Target(handles, runs.records(64, 100), AT_LEAST, 0.7, ["uring"])
        yield Target(handles, runs.HEALTHY, AT_LEAST, 0.95)
        yield Target(handles, runs.MIXED_P99, AT_MOST, 0.5, MUX)
        yield Target(handles, runs.pingpong("spin", "p50"), AT_MOST, 1.6, FLOOR)
        yield Target(handles, runs.IDLE_HEAP, AT_MOST, 2000)


def _shared_memory() -> Iterator[Target]:
    yield Target("ipc", runs.pingpong("spin", "p50"), AT_MOST, 0.1, FLOOR)
    yield Target("ipc", runs.pingpong("spin", "p50"), AT_MOST, 1.1, PEERS)
    for channels in (1, 100):
        yield Target("ipc", runs.records(64, channels), AT_LEAST, 2, PEERS)
        yield Target("ipc", runs.flushing(channels), AT_LEAST, 1, PEERS)
        label, run, _ = bulk = runs.bulk(channels)
        yield Target("ipc", bulk, AT_LEAST, 0.9, ["shm-floor"])
        copied = f"{label}, bytes copied", run, "copied_bytes"
        yield Target("ipc", copied, AT_MOST, 0)
    yield Target("ipc", runs.load(100, 5e6, "p50"), AT_MOST, 0.1, MUX)
    yield Target("ipc", runs.HEALTHY, AT_LEAST, 0.97)


def _churn() -> Iterator[Target]:
    for label, run, backend in runs.CHURN:
        for step in ("open", "end"):
            growth = f"{step} {label}, against a tenth as many", run, f"{step}_growth"
            yield Target(backend, growth, AT_MOST, 2)


def _paths() -> Iterator[Target]:
    for bulk in runs.on_paths("bulk", "`bulk`", "bytes_per_s"):
        yield Target("uring", bulk, AT_LEAST, 0.85, FLOOR)
    for mixed in runs.on_paths("mixed", "`mixed` p99", "p99_ns"):
        yield Target("uring", mixed, AT_MOST, 0.5, MUX)
    yield Target("uring", runs.BESIDE_STALLED, AT_LEAST, 0.5)
    yield Target("uring", runs.RTT_CHANGE, AT_LEAST, 0.8)


TARGETS = [*_tcp(), *_shared_memory(), *_churn(), *_paths()]
