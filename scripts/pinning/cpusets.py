"""The kernel's two spellings of a set of CPUs: `0-3,8` and `00000001,0000010f`."""

from collections.abc import Iterable
from itertools import groupby


def parse_list(text: str) -> frozenset[int]:
    cpus: set[int] = set()
    for span in filter(None, text.strip().split(",")):
        first, _, last = span.partition("-")
        cpus.update(range(int(first), int(last or first) + 1))
    return frozenset(cpus)


def format_list(cpus: Iterable[int]) -> str:
    spans = []
    for _, run in groupby(enumerate(sorted(cpus)), lambda pair: pair[1] - pair[0]):
        first, *rest = (cpu for _, cpu in run)
        spans.append(f"{first}-{rest[-1]}" if rest else f"{first}")
    return ",".join(spans)


def format_mask(cpus: Iterable[int]) -> str:
    """The kernel refuses a mask with more than 32 bits between two commas."""
    digits = f"{sum(1 << cpu for cpu in set(cpus)):x}"
    ends = reversed(range(len(digits), 0, -8))
    return ",".join(digits[max(end - 8, 0) : end] for end in ends)
