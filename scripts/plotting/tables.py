"""The published tables: which figure of which run goes in each cell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from . import runs
from .results import Result, Run
from .runs import CHANNELS, Measure, bulk, load, on_paths, pingpong, records
from .units import PER_SECOND, plain, scaled, show

# Returns the text of a cell, or None if the results lack its figure.
Cell = Callable[[list[Result]], str | None]
Row = tuple[str, list[Cell]]

TIMES = "\N{MULTIPLICATION SIGN}"
BASELINES = ["tcp-floor", "epoll-mux"]
OTHERS = [*BASELINES, "epoll", "tokio", "h2", "yamux", "zmq", "aeron-udp"]
SHARED = ["shm-floor", "iceoryx2", "aeron-ipc"]


@dataclass(frozen=True)
class Table:
    titles: list[str]
    rows: list[Row]
    ends_in_text: bool = False


def value(run: Run, figure: str, backend: str = "uring") -> Cell:
    def cell(results: list[Result]) -> str | None:
        result = run.find(results, backend)
        number = result.numbers.get(figure) if result else None
        return None if number is None else show(figure, number)

    return cell


def ratio(run: Run, figure: str, other: str, backend: str = "uring") -> Cell:
    def cell(results: list[Result]) -> str | None:
        result = run.find(results, backend)
        number = result.ratios.get(other, {}).get(figure) if result else None
        return None if number is None else plain(number)

    return cell


def worded(wording: str, *parts: Cell) -> Cell:
    def cell(results: list[Result]) -> str | None:
        texts = [part(results) for part in parts]
        return wording.format(*texts) if all(texts) else None

    return cell


def headline(
    label: str, measure: Measure, others: dict[str, str], backend: str = "uring"
) -> Row:
    """A figure, and its ratios in words. `others` has the words for each backend."""
    _, run, figure = measure
    wording = ", ".join(f"{{}} {TIMES} {words}" for words in others.values())
    ratios = (ratio(run, figure, other, backend) for other in others)
    return label, [value(run, figure, backend), worded(wording, *ratios)]


def compared(
    measures: Sequence[Measure], others: list[str], backend: str = "uring"
) -> Table:
    """A backend's figures, each with its ratios to the others'."""
    rows = []
    for label, run, figure in measures:
        ratios = [ratio(run, figure, other, backend) for other in others]
        rows.append((label, [value(run, figure, backend), *ratios]))
    return Table(["work", f"`{backend}`", *(f"{TIMES} `{o}`" for o in others)], rows)


def side_by_side(measures: Sequence[Measure], backends: list[str]) -> Table:
    """Each backend's own figures."""
    rows = [
        (label, [value(run, figure, backend) for backend in backends])
        for label, run, figure in measures
    ]
    return Table(["measure", *(f"`{backend}`" for backend in backends)], rows)


def load_row(channels: int, rate: float) -> Row:
    cells = []
    for percentile in ("p50", "p99"):
        _, run, figure = load(channels, rate, percentile)
        cells += [value(run, figure), ratio(run, figure, "epoll-mux")]
    return f"{CHANNELS[channels]}, {scaled(PER_SECOND, rate)}", cells


def beside_mux(measure: Measure) -> Row:
    label, run, figure = measure
    values = (value(run, figure, backend) for backend in ("uring", "epoll-mux"))
    return label, [*values, ratio(run, figure, "epoll-mux")]


CHURN_FIGURES = [
    f"{step}_{name}"
    for step in ("open", "end")
    for name in ("at_tenth_ns", "ns", "growth")
]
THROUGH_HANDLES = [
    bulk(1),
    records(64, 1),
    records(64, 100),
    runs.HEALTHY,
    pingpong("spin", "p50"),
    pingpong("block", "p50"),
    runs.MIXED_P99,
]

TABLES = {
    "headline": Table(
        ["work", "Ringweir", "beside it"],
        [
            headline(
                "32 KiB messages on 100 channels",
                bulk(100),
                {"tcp-floor": "a bare socket", "h2": "HTTP/2", "yamux": "yamux"},
            ),
            headline(
                "64 B records on 100 channels",
                records(64, 100),
                {"epoll-mux": "a batching epoll loop with no flow control"},
            ),
            headline(
                "their median latency at 5 million a second",
                load(100, 5e6, "p50"),
                {"epoll-mux": "that loop's"},
            ),
            headline(
                "a 64 B round trip, spinning",
                pingpong("spin", "p50"),
                {"tcp-floor": "a bare socket's time", "tokio": "tokio's"},
            ),
            headline(
                "the same over shared memory",
                pingpong("spin", "p50"),
                {"aeron-ipc": "Aeron's time", "iceoryx2": "iceoryx2's"},
                "ipc",
            ),
            headline(
                "64 B records on 100 channels over shared memory",
                records(64, 100),
                {"aeron-ipc": "Aeron", "iceoryx2": "iceoryx2"},
                "ipc",
            ),
            (
                "99 channels while one consumer is stopped",
                [
                    worded("{} of their rate", value(runs.STALL, "healthy_ratio")),
                    worded(
                        "the epoll loop keeps {}, tokio {} and ZeroMQ {}",
                        *(
                            value(runs.STALL, "healthy_ratio", b)
                            for b in ("epoll-mux", "tokio", "zmq")
                        ),
                    ),
                ],
            ),
        ],
        ends_in_text=True,
    ),
    "throughput": compared(
        [
            *map(bulk, CHANNELS),
            ("`bulk`, 1 channel, sleeping", runs.SLEEPING_BULK, "bytes_per_s"),
            *(records(size, n) for size in runs.SIZES for n in CHANNELS),
            ("`mixed`, the bulk channel", runs.MIXED, "bytes_per_s"),
            runs.LINKS_RATE,
        ],
        OTHERS,
    ),
    "latency": compared(
        [
            *runs.PINGPONGS,
            runs.MIXED_P99,
        ],
        OTHERS,
    ),
    "load": Table(
        ["`load`", "p50", f"{TIMES} `epoll-mux`", "p99", f"{TIMES} `epoll-mux`"],
        [load_row(n, rate) for n in CHANNELS for rate in runs.RATES],
    ),
    "isolation": Table(
        ["measure", "`uring`", "`epoll-mux`", "ratio"],
        [
            *side_by_side(
                [
                    (
                        "1 of 100 consumers stops: the others' throughput, against no stall",
                        runs.STALL,
                        "healthy_ratio",
                    ),
                    (
                        "1 of 1,000 stops: the same",
                        Run("stall", channels=1000),
                        "healthy_ratio",
                    ),
                ],
                ["uring", "epoll-mux"],
            ).rows,
            beside_mux(
                (
                    "1 of 100 pauses for 50 ms in every 100: the others' throughput",
                    Run("stall", channels=100, pause_ns=50 * runs.MS),
                    "bytes_per_s",
                )
            ),
            beside_mux(runs.pausing(10_000)),
            beside_mux(runs.pausing(25_000)),
            beside_mux(
                (
                    "`backpressure`: the time until the producer is refused",
                    Run("backpressure", rate=100e6 / 1024),
                    "propagation_ns",
                )
            ),
        ],
    ),
    "shm-throughput": compared(
        [
            *map(bulk, (1, 100)),
            *(records(64, channels) for channels in (1, 100)),
            *map(runs.flushing, (1, 100)),
            records(1024, 100),
            runs.HEALTHY,
        ],
        [*SHARED, "tcp-floor"],
        "ipc",
    ),
    "shm-latency": compared(
        [
            *runs.PINGPONGS,
            *(load(100, rate, p) for rate in (1e5, 1e6, 5e6) for p in ("p50", "p99")),
        ],
        [*SHARED, *BASELINES],
        "ipc",
    ),
    "paths": compared(
        [
            *on_paths("bulk", "`bulk`", "bytes_per_s"),
            *on_paths("load", "`load` p50", "p50_ns"),
            *on_paths("load", "`load` p99", "p99_ns"),
            *on_paths("mixed", "`mixed` p99", "p99_ns"),
        ],
        BASELINES,
    ),
    "path-changes": Table(
        ["case", "`uring`", "against the undisturbed run", "the same for `tcp-floor`"],
        [
            (
                label,
                [
                    value(run, "bytes_per_s"),
                    value(run, figure),
                    value(run, figure, "tcp-floor"),
                ],
            )
            for label, run, figure in (runs.BESIDE_STALLED, runs.RTT_CHANGE)
        ],
    ),
    "cpu": compared(
        [
            (
                "CPU time of both ends in a sleeping `bulk`",
                runs.SLEEPING_BULK,
                "cpu_s_per_gb",
            ),
            (
                "system calls for a round trip in `links`",
                runs.LINKS,
                "syscalls_per_record",
            ),
        ],
        OTHERS,
    ),
    "overheads": Table(
        ["measure", "Ringweir"],
        [
            (
                "user-space instructions to send and receive one 64 B record over TCP",
                [value(runs.INSTRUCTIONS, "instructions", "tcp")],
            ),
            (
                "the same within a node",
                [value(runs.INSTRUCTIONS, "instructions", "local")],
            ),
            *side_by_side(
                [
                    (
                        "one busy channel beside 10,000 idle ones: rate against alone",
                        Run("records", idle_channels=10_000),
                        "idle_ratio",
                    ),
                    runs.polling(1),
                    runs.polling(100),
                ],
                ["uring"],
            ).rows,
        ],
    ),
    "idle": side_by_side(
        [
            ("1,000 idle channels: share of a CPU", runs.IDLE, "idle_cpu_share"),
            ("1,000 idle links: share of a CPU", runs.IDLE_LINKS, "idle_cpu_share"),
            runs.IDLE_HEAP,
        ],
        ["uring", *runs.HANDLES],
    ),
    "churn": Table(
        ["N", "open, at N/10", "at N", "ratio", "end, at N/10", "at N", "ratio"],
        [
            (label, [value(run, figure, backend) for figure in CHURN_FIGURES])
            for label, run, backend in runs.CHURN
        ],
    ),
    **{
        backend: compared(THROUGH_HANDLES, ["uring", *BASELINES], backend)
        for backend in runs.HANDLES
    },
}
