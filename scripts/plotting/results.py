"""Reads the lines that `ringweir-bench --json` prints."""

import json
import math
from dataclasses import dataclass
from typing import Any

from . import PlotError

# What makes two runs incomparable, and how a caption words it.
CONDITIONS = {
    "channels": "{:,.0f} channels",
    "idle_channels": "{:,.0f} idle channels",
    "stalled": "{:,.0f} stalled",
    "size": "{:,.0f} B",
    "rate": "{:,.0f} a second",
    "poll_every": "polling every {:,.0f}",
    "flush_every": "flushing every {:,.0f}",
    "pause_ns": "pausing {:,.0f} ms in 100",
}
# The settings that are off in a `Run` that does not name them.
OPTIONAL = (
    *("idle_channels", "stalled", "rate", "poll_every", "flush_every", "pause_ns"),
    *("path_rtt_ns", "path_first_rtt_ns", "path_loss"),
)


@dataclass(frozen=True)
class Result:
    """One backend in one run."""

    scenario: str
    backend: str
    wait: str
    payload: bool
    unit: str
    numbers: dict[str, float]
    # By the other backend, and then by figure.
    ratios: dict[str, dict[str, float]]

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


class Run:
    """Picks one run out of the results. A `wait` of None matches both ways of waiting."""

    def __init__(
        self, scenario: str, wait: str | None = "spin", /, **settings: float | str
    ) -> None:
        self.scenario, self.wait = scenario, wait
        self.unit = settings.pop("unit", "")
        self.settings = dict.fromkeys(OPTIONAL, 0) | settings

    def find(self, results: list[Result], backend: str) -> Result | None:
        """The last result of `backend` with these settings."""
        ours = (r for r in results[::-1] if r.backend == backend and self._matches(r))
        return next(ours, None)

    def _matches(self, result: Result) -> bool:
        return (
            (result.scenario, result.unit) == (self.scenario, self.unit)
            and self.wait in (None, result.wait)
            and result.payload
            and all(result.numbers.get(k, 0) == v for k, v in self.settings.items())
        )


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
        except (
            ValueError,
            KeyError,
            TypeError,
            AttributeError,
            OverflowError,
        ) as error:
            raise PlotError(
                f"{source}, line {number}: not a line of `ringweir-bench --json`"
            ) from error
    return results


def _result(fields: dict[str, Any]) -> Result:
    ratios = fields.get("ratios", {})
    return Result(
        scenario=str(fields["scenario"]),
        backend=str(fields["backend"]),
        wait=str(fields["wait"]),
        payload=fields.get("payload") is not False,
        unit=str(fields.get("unit", "")),
        numbers=_numbers(fields),
        ratios={other: _numbers(figures) for other, figures in ratios.items()},
    )


def _numbers(fields: dict[str, object]) -> dict[str, float]:
    return {
        name: float(value)
        for name, value in fields.items()
        if isinstance(value, int | float) and math.isfinite(value) and value >= 0
    }
