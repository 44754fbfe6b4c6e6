"""Runs the benchmark with its two ends placed in each possible way, and ranks them."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

from . import PinError
from .placement import best_first
from .topology import Cpu


@dataclass(frozen=True)
class Figure:
    name: str
    higher_is_better: bool


FIGURES = {
    "bulk": Figure("bytes_per_s", True),
    "records": Figure("records_per_s", True),
    "pingpong": Figure("p50_ns", False),
    "load": Figure("p99_ns", False),
    "stall": Figure("bytes_per_s", True),
    "backpressure": Figure("propagation_ns", False),
    "mixed": Figure("p99_ns", False),
    "links": Figure("records_per_s", True),
}


@dataclass(frozen=True)
class Trial:
    placement: str
    cores_flag: str


def trials(cpus: list[Cpu]) -> tuple[list[Trial], list[str]]:
    """The placements that this host has, and the names of those that it lacks."""
    allowed = best_first(cpus, None)
    pairs = [(cpu, cpu) for cpu in allowed[:1]] + list(combinations(allowed, 2))
    kinds: dict[str, Callable[[Cpu, Cpu], bool]] = {
        "same CPU": lambda a, b: a == b,
        "SMT siblings": lambda a, b: a != b and a.threads == b.threads,
        "separate cores": lambda a, b: (
            a.threads != b.threads and a.numa_node == b.numa_node
        ),
        "separate NUMA nodes": lambda a, b: a.numa_node != b.numa_node,
    }
    found, lacking = [Trial("unpinned", "none")], []
    for name, fits in kinds.items():
        if flag := next((f"{a.number},{b.number}" for a, b in pairs if fits(a, b)), ""):
            found.append(Trial(name, flag))
        else:
            lacking.append(name)
    return found, lacking


def measure(bench: str, scenario: str, trial: Trial, flags: list[str]) -> float:
    """The scenario's main figure. The benchmark's own messages go to our stderr."""
    command = [bench, scenario, "--backends", "uring", "--cores", trial.cores_flag]
    run = subprocess.run([*command, "--json", *flags], stdout=subprocess.PIPE)
    if run.returncode != 0:
        raise PinError(f"the benchmark exited with status {run.returncode}")
    figure = FIGURES[scenario].name
    try:
        return float(json.loads(run.stdout)[figure])
    except (ValueError, KeyError, TypeError) as error:
        raise PinError(f"the benchmark did not print one {figure}") from error


def ranking(figure: Figure, results: dict[Trial, float]) -> list[str]:
    """A table, best first."""
    rows = sorted(
        results.items(), key=lambda row: row[1], reverse=figure.higher_is_better
    )
    lines = [f"{'placement':<21}{'--cores':<9}{figure.name:>16}{'x best':>9}"]
    for trial, value in rows:
        ratio = f"{value / rows[0][1]:.2f}" if rows[0][1] else "-"
        lines.append(
            f"{trial.placement:<21}{trial.cores_flag:<9}{value:>16,.0f}{ratio:>9}"
        )
    return lines
