"""The runs of `scripts/measure*`, and the figures that tables and targets take from them."""

from .results import Run
from .units import BYTES, PER_SECOND, scaled

# A label, a run and a figure.
Measure = tuple[str, Run, str]

MS = 1e6
CHANNELS = {1: "1 channel", 100: "100 channels", 1000: "1,000 channels"}
SIZES = (64, 256, 1024)
RATES = (1e5, 1e6, 5e6, 1e7)
HANDLES = ["handles", "handles-inline"]
GIGABIT = {"path_bits_per_s": 1e9}
PATHS = {
    "1 ms": GIGABIT | {"path_rtt_ns": 1 * MS},
    "20 ms": GIGABIT | {"path_rtt_ns": 20 * MS},
    "100 ms": GIGABIT | {"path_rtt_ns": 100 * MS},
    "20 ms, 0.1% loss": GIGABIT | {"path_rtt_ns": 20 * MS, "path_loss": 0.001},
}


def bulk(channels: int) -> Measure:
    run = Run("bulk", channels=channels, size=32 << 10)
    return f"`bulk`, {CHANNELS[channels]}", run, "bytes_per_s"


def records(size: int, channels: int) -> Measure:
    label = f"`records`, {scaled(BYTES, size)}, {CHANNELS[channels]}"
    return label, Run("records", channels=channels, size=size), "records_per_s"


def flushing(channels: int) -> Measure:
    label, _, figure = records(64, channels)
    run = Run("records", channels=channels, size=64, flush_every=1)
    return f"{label}, a flush after each", run, figure


def polling(channels: int) -> Measure:
    label = (
        f"polling after every 64 B record on {CHANNELS[channels]}: rate against none"
    )
    return label, Run("records", channels=channels, poll_every=1), "polling_ratio"


def pingpong(wait: str, percentile: str) -> Measure:
    label = f"`pingpong`, {'spinning' if wait == 'spin' else 'sleeping'}, {percentile}"
    return label, Run("pingpong", wait, channels=1, size=64), f"{percentile}_ns"


def load(channels: int, rate: float, percentile: str) -> Measure:
    label = f"`load`, {CHANNELS[channels]}, {scaled(PER_SECOND, rate)}, {percentile}"
    run = Run("load", channels=channels, size=64, rate=rate)
    return label, run, f"{percentile}_ns"


def pausing(rate: int) -> Measure:
    label = f"the same pauses at {rate:,} messages a second: the others' p99"
    return label, Run("stall", channels=100, pause_ns=50 * MS, rate=rate), "p99_ns"


def on_paths(scenario: str, label: str, figure: str) -> list[Measure]:
    rate = {"rate": 20_000} if scenario == "load" else {}
    return [
        (f"{label}, {name}", Run(scenario, None, **rate, **path), figure)
        for name, path in PATHS.items()
    ]


PINGPONGS = [pingpong(wait, p) for wait in ("spin", "block") for p in ("p50", "p99")]
SLEEPING_BULK = Run("bulk", "block", channels=1)
MIXED, LINKS = Run("mixed", channels=2), Run("links", channels=128)
MIXED_P99 = "`mixed`, p99", MIXED, "p99_ns"
LINKS_RATE = "`links`, round trips", LINKS, "records_per_s"
STALL = Run("stall", channels=100)
HEALTHY = "`stall`: the others' throughput, against no stall", STALL, "healthy_ratio"
IDLE = Run("idle", None, idle_channels=1000)
IDLE_LINKS = Run("idle", None, channels=1000)
IDLE_HEAP = "an idle channel: heap, outside the arena", IDLE, "heap_bytes_per_channel"
INSTRUCTIONS = Run("instructions")
BESIDE_STALLED = (
    "one channel beside 220 whose consumers do not read",
    Run("stall", None, stalled=220, **PATHS["20 ms"]),
    "alone_ratio",
)
RTT_CHANGE = (
    "`bulk`, in the fifth second after the round trip rose from 1 ms",
    Run("bulk", None, path_first_rtt_ns=1 * MS, **PATHS["20 ms"]),
    "rtt_change_ratio",
)
# A label, a run and a backend.
CHURN = [
    (f"{count:,} {label}", Run("churn", None, unit=unit, channels=count), backend)
    for label, unit, count, backend in (
        ("channels in one gate", "channel", 100_000, "uring"),
        ("channels with a gate each", "gate", 10_000, "uring"),
        ("links", "link", 1000, "uring"),
        ("pairs of handles", "channel", 10_000, "handles"),
        ("links through handles", "link", 1000, "handles"),
    )
]
