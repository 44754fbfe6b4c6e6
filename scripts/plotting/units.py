"""Numbers with their units."""

Units = list[tuple[float, str]]
BYTES: Units = [(1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")]
RATE: Units = [(1e9, "GB/s"), (1e6, "MB/s"), (1e3, "kB/s"), (1, "B/s")]
PER_SECOND: Units = [(1e6, "M/s"), (1e3, "k/s"), (1, "/s")]
TIME: Units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1, "ns")]


def scaled(units: Units, value: float) -> str:
    """`value` to three digits, in the largest unit that it fills."""
    scale, unit = next((pair for pair in units if value >= pair[0]), units[-1])
    return f"{float(f'{value / scale:.3g}'):g} {unit}" if value else "0"


def plain(value: float) -> str:
    """Two decimals, or three where two would hide the value."""
    if 0 < value < 0.001:
        return "under 0.001"
    return f"{value:.3f}" if 0 < value < 0.1 else f"{value:.2f}"


def show(figure: str, value: float) -> str:
    """A figure's value, in the unit that its name implies."""
    if figure.endswith("_ns"):
        return scaled(TIME, value)
    if figure.endswith("_share"):
        return f"{value:.2%}"
    match figure:
        case "bytes_per_s":
            return scaled(RATE, value)
        case "records_per_s":
            return scaled(PER_SECOND, value)
        case "cpu_s_per_gb":
            return f"{value:.2f} s/GB"
        case "heap_bytes_per_channel" | "copied_bytes":
            return f"{value:,.0f} B"
        case "instructions":
            return f"{value:,.0f}"
    return plain(value)
