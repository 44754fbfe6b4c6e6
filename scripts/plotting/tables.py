"""The published tables: which figure of which run goes in each cell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .results import Result, Run
from .units import BYTES, PER_SECOND, plain, scaled, show

# Returns the text of a cell, or None if the results lack its figure.
Cell = Callable[[list[Result]], str | None]
Row = tuple[str, list[Cell]]
# A row's label, its run and its figure.
Measure = tuple[str, Run, str]

TIMES = "\N{MULTIPLICATION SIGN}"
MS = 1e6
BASELINES = ["tcp-floor", "epoll-mux"]
OTHERS = [*BASELINES, "epoll", "tokio", "h2", "yamux", "zmq"]
CHANNELS = {1: "1 channel", 100: "100 channels", 1000: "1,000 channels"}
PATHS = {
    "1 ms": {"path_rtt_ns": 1 * MS},
    "20 ms": {"path_rtt_ns": 20 * MS},
    "100 ms": {"path_rtt_ns": 100 * MS},
    "20 ms, 0.1% loss": {"path_rtt_ns": 20 * MS, "path_loss": 0.001},
}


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


def headline(measure: Measure, others: dict[str, str]) -> Row:
    """A figure, and its ratios in words. `others` has the words for each backend."""
    label, run, figure = measure
    wording = ", ".join(f"{{}} {TIMES} {words}" for words in others.values())
    ratios = (ratio(run, figure, other) for other in others)
    return label, [value(run, figure), worded(wording, *ratios)]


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


def bulk(channels: int) -> Measure:
    run = Run("bulk", channels=channels, size=32 << 10)
    return f"`bulk`, {CHANNELS[channels]}", run, "bytes_per_s"


def records(size: int, channels: int) -> Measure:
    label = f"`records`, {scaled(BYTES, size)}, {CHANNELS[channels]}"
    return label, Run("records", channels=channels, size=size), "records_per_s"


def pingpong(wait: str, percentile: str) -> Measure:
    label = f"`pingpong`, {'spinning' if wait == 'spin' else 'sleeping'}, {percentile}"
    return label, Run("pingpong", wait, channels=1, size=64), f"{percentile}_ns"


def load(channels: int, rate: float) -> Run:
    return Run("load", channels=channels, size=64, rate=rate)


def load_row(channels: int, rate: float) -> Row:
    run, cells = load(channels, rate), []
    for figure in ("p50_ns", "p99_ns"):
        cells += [value(run, figure), ratio(run, figure, "epoll-mux")]
    return f"{CHANNELS[channels]}, {scaled(PER_SECOND, rate)}", cells


def pausing(rate: int) -> Measure:
    label = f"the same at {rate:,} messages a second: the others' p99"
    return label, Run("stall", channels=100, pause_ns=50 * MS, rate=rate), "p99_ns"


def polling(channels: int) -> Measure:
    label = (
        f"polling after every 64 B record on {CHANNELS[channels]}: rate against none"
    )
    return label, Run("records", channels=channels, poll_every=1), "polling_ratio"


def churn(label: str, unit: str, count: int, backend: str = "uring") -> Row:
    run = Run("churn", None, unit=unit, channels=count)
    figures = [
        f"{step}_{name}"
        for step in ("open", "end")
        for name in ("at_tenth_ns", "ns", "growth")
    ]
    return f"{count:,} {label}", [value(run, figure, backend) for figure in figures]


def on_path(scenario: str, label: str, figure: str) -> list[Measure]:
    rate = {"rate": 20_000} if scenario == "load" else {}
    return [
        (f"{label}, {name}", Run(scenario, None, **rate, **path), figure)
        for name, path in PATHS.items()
    ]


SLEEPING_BULK = Run("bulk", "block", channels=1)
MIXED, LINKS = Run("mixed", channels=2), Run("links", channels=128)
MIXED_P99 = "`mixed`, p99", MIXED, "p99_ns"
STALL = Run("stall", channels=100)
IDLE = Run("idle", None, idle_channels=1000)
IDLE_LINKS = Run("idle", None, channels=1000)
INSTRUCTIONS = Run("instructions")
AT_20_MS = PATHS["20 ms"]
BESIDE_STALLED = Run("stall", None, stalled=220, **AT_20_MS)
RTT_CHANGE = Run("bulk", None, path_first_rtt_ns=1 * MS, **AT_20_MS)

TABLES = {
    "headline": Table(
        ["work", "Ringweir", "beside it"],
        [
            headline(
                ("32 KiB messages on 100 channels", *bulk(100)[1:]),
                {"tcp-floor": "a bare socket", "h2": "HTTP/2", "yamux": "yamux"},
            ),
            headline(
                ("64 B records on 100 channels", *records(64, 100)[1:]),
                {"epoll-mux": "a batching epoll loop with no flow control"},
            ),
            headline(
                (
                    "their median latency at 5 million a second",
                    load(100, 5e6),
                    "p50_ns",
                ),
                {"epoll-mux": "that loop's"},
            ),
            headline(
                ("a 64 B round trip, spinning", *pingpong("spin", "p50")[1:]),
                {"tcp-floor": "a bare socket's time", "tokio": "tokio's"},
            ),
            (
                "99 channels while one consumer is stopped",
                [
                    worded("{} of their rate", value(STALL, "healthy_ratio")),
                    worded(
                        "the epoll loop keeps {}, tokio {} and ZeroMQ {}",
                        *(
                            value(STALL, "healthy_ratio", b)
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
            ("`bulk`, 1 channel, sleeping", SLEEPING_BULK, "bytes_per_s"),
            *(records(size, n) for size in (64, 256, 1024) for n in CHANNELS),
            ("`mixed`, the bulk channel", MIXED, "bytes_per_s"),
            ("`links`, round trips", LINKS, "records_per_s"),
        ],
        OTHERS,
    ),
    "latency": compared(
        [
            *(pingpong(wait, p) for wait in ("spin", "block") for p in ("p50", "p99")),
            MIXED_P99,
        ],
        OTHERS,
    ),
    "load": Table(
        ["`load`", "p50", f"{TIMES} `epoll-mux`", "p99", f"{TIMES} `epoll-mux`"],
        [load_row(n, rate) for n in CHANNELS for rate in (1e5, 1e6, 5e6, 1e7)],
    ),
    "isolation": side_by_side(
        [
            (
                "1 of 100 consumers stops: the others' throughput, against no stall",
                STALL,
                "healthy_ratio",
            ),
            (
                "1 of 1,000 stops: the same",
                Run("stall", channels=1000),
                "healthy_ratio",
            ),
            (
                "1 of 100 stops for 50 ms in every 100: the others' throughput",
                Run("stall", channels=100, pause_ns=50 * MS),
                "bytes_per_s",
            ),
            pausing(10_000),
            pausing(25_000),
            (
                "`backpressure`: the time until the producer is refused",
                Run("backpressure", rate=100e6 / 1024),
                "propagation_ns",
            ),
        ],
        ["uring", "epoll-mux"],
    ),
    "paths": compared(
        [
            *on_path("bulk", "`bulk`", "bytes_per_s"),
            *on_path("load", "`load` p50", "p50_ns"),
            *on_path("load", "`load` p99", "p99_ns"),
            *on_path("mixed", "`mixed` p99", "p99_ns"),
        ],
        BASELINES,
    ),
    "path-changes": Table(
        ["case", "`uring`", "against the undisturbed run"],
        [
            (
                "one channel beside 220 whose consumers do not read",
                [value(BESIDE_STALLED, f) for f in ("bytes_per_s", "alone_ratio")],
            ),
            (
                "`bulk`, in the fifth second after the round trip rose from 1 ms",
                [value(RTT_CHANGE, f) for f in ("bytes_per_s", "rtt_change_ratio")],
            ),
        ],
    ),
    "cpu": compared(
        [
            (
                "CPU time of both ends in a sleeping `bulk`",
                SLEEPING_BULK,
                "cpu_s_per_gb",
            ),
            ("system calls for a round trip in `links`", LINKS, "syscalls_per_record"),
        ],
        OTHERS,
    ),
    "overheads": Table(
        ["measure", "Ringweir"],
        [
            (
                "user-space instructions to send and receive one 64 B record over TCP",
                [value(INSTRUCTIONS, "instructions", "tcp")],
            ),
            ("the same within a node", [value(INSTRUCTIONS, "instructions", "local")]),
            *side_by_side(
                [
                    (
                        "one busy channel beside 10,000 idle ones: rate against alone",
                        Run("records", idle_channels=10_000),
                        "idle_ratio",
                    ),
                    polling(1),
                    polling(100),
                ],
                ["uring"],
            ).rows,
        ],
    ),
    "idle": side_by_side(
        [
            ("1,000 idle channels: share of a CPU", IDLE, "idle_cpu_share"),
            ("1,000 idle links: share of a CPU", IDLE_LINKS, "idle_cpu_share"),
            (
                "an idle channel: heap, outside the arena",
                IDLE,
                "heap_bytes_per_channel",
            ),
        ],
        ["uring", "handles"],
    ),
    "churn": Table(
        ["N", "open, at N/10", "at N", "ratio", "end, at N/10", "at N", "ratio"],
        [
            churn("channels in one gate", "channel", 100_000),
            churn("channels with a gate each", "gate", 10_000),
            churn("links", "link", 1000),
            churn("pairs of handles", "channel", 10_000, "handles"),
            churn("links through handles", "link", 1000, "handles"),
        ],
    ),
    "handles": compared(
        [
            bulk(1),
            records(64, 1),
            records(64, 100),
            (
                "`stall`: the others' throughput, against no stall",
                STALL,
                "healthy_ratio",
            ),
            pingpong("spin", "p50"),
            pingpong("block", "p50"),
            MIXED_P99,
        ],
        ["uring", *BASELINES],
        "handles",
    ),
}
