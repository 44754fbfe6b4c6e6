"""Reads the lines that `ringweir-bench --json` prints."""

import json
import math
from dataclasses import dataclass

from . import PlotError

# What makes two runs incomparable, and how a caption words it.
CONDITIONS = {
    "channels": "{:,.0f} channels",
    "idle_channels": "{:,.0f} idle channels",
    "size": "{:,.0f} B",
    "rate": "{:,.0f} a second",
    "poll_every": "polling every {:,.0f}",
    "pause_ns": "pausing {:,.0f} ms in 100",
}


@dataclass(frozen=True)
class Result:
    """One backend in one run."""

    scenario: str
    backend: str
    wait: str
    payload: bool
    numbers: dict[str, float]

    def conditions(self, but: str = "") -> str:
        """The run's settings in words, `but` for the one that a picture varies."""
        words = [
            wording.format(value / 1e6 if name == "pause_ns" else value)
            for name, wording in CONDITIONS.items()
            if name != but and (value := self.numbers.get(name))
        ]
        words = ["1 channel" if word == "1 channels" else word for word in words]
        words.append("spinning" if self.wait == "spin" else "blocking")
        return ", ".join(words if self.payload else [*words, "no payload work"])


def parse(source: str, content: bytes) -> list[Result]:
    """The results in one file, without the backends that could not take part."""
    results = []
    for number, line in enumerate(content.splitlines(), 1):
        if not line.strip():
            continue
        try:
            fields = json.loads(line)
            if "unsupported" not in fields:
                results.append(_result(fields))
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            raise PlotError(
                f"{source}, line {number}: not a line of `ringweir-bench --json`"
            ) from error
    return results


def _result(fields: dict[str, object]) -> Result:
    return Result(
        scenario=str(fields["scenario"]),
        backend=str(fields["backend"]),
        wait=str(fields["wait"]),
        payload=fields.get("payload") is not False,
        numbers={
            name: float(value)
            for name, value in fields.items()
            if isinstance(value, int | float) and math.isfinite(value) and value >= 0
        },
    )
