"""Turns a placement into the kernel settings that it needs. Writes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .cpusets import format_mask
from .nic import NET_DIR, Nic
from .placement import Placement
from .topology import CPU_DIR, Cpu, read_attribute

GOVERNOR = "performance"


@dataclass(frozen=True)
class Change:
    path: str
    """Relative to the root."""
    old: str
    new: str

    def __str__(self) -> str:
        return f"/{self.path}: {self.old} -> {self.new}"


def changes_for(
    root: Path, cpus: list[Cpu], nic: Nic | None, placement: Placement
) -> tuple[list[Change], list[str]]:
    """The settings that differ, and a warning for each kind that the host lacks."""
    wanted = {f"the {GOVERNOR} governor": _governors(root, placement)}
    if nic:
        wanted[f"interrupt affinity on {nic.name}"] = _affinities(nic, placement)
        wanted[f"RPS on {nic.name}"] = _receive_steering(nic, placement)
        wanted[f"XPS on {nic.name}"] = _transmit_steering(cpus, nic, placement)

    changes, warnings = [], []
    for kind, settings in wanted.items():
        present = [
            Change(path, old, new)
            for path, new in dict(settings).items()
            if (old := read_attribute(root / path)) is not None
        ]
        if not present:
            warnings.append(f"this host does not offer {kind}")
        # The kernel pads masks with zeros.
        changes += [c for c in present if c.old.lstrip("0,") != c.new.lstrip("0,")]
    return changes, warnings


def _affinities(nic: Nic, placement: Placement) -> Iterator[tuple[str, str]]:
    for interrupt in nic.interrupts:
        cpu = placement.interrupts[interrupt.queue % len(placement.interrupts)]
        yield f"proc/irq/{interrupt.number}/smp_affinity_list", str(cpu)


def _receive_steering(nic: Nic, placement: Placement) -> Iterator[tuple[str, str]]:
    """RPS costs a second interrupt, which pays only where queues are too few."""
    cpus = placement.interrupts if nic.rx_queues < len(placement.interrupts) else []
    for queue in range(nic.rx_queues):
        yield f"{NET_DIR}/{nic.name}/queues/rx-{queue}/rps_cpus", format_mask(cpus)


def _transmit_steering(
    cpus: list[Cpu], nic: Nic, placement: Placement
) -> Iterator[tuple[str, str]]:
    """Each core gets a queue, and so its lock, to itself while queues last."""
    cores = [cpu.number for cpu in placement.cores]
    others = [cpu.number for cpu in cpus if cpu.number not in cores]
    spare = nic.tx_queues - len(cores)
    if spare > 0:
        groups = [[cpu] for cpu in cores] + [others[n::spare] for n in range(spare)]
    else:
        groups = [(cores + others)[n :: nic.tx_queues] for n in range(nic.tx_queues)]
    for queue, group in enumerate(groups):
        yield f"{NET_DIR}/{nic.name}/queues/tx-{queue}/xps_cpus", format_mask(group)


def _governors(root: Path, placement: Placement) -> Iterator[tuple[str, str]]:
    for cpu in [cpu.number for cpu in placement.cores] + placement.interrupts:
        # CPUs on one clock link to one policy, which must be changed once.
        policy = (root / CPU_DIR / f"cpu{cpu}/cpufreq").resolve()
        offered = read_attribute(policy / "scaling_available_governors") or ""
        if GOVERNOR in offered.split():
            yield str(policy.relative_to(root) / "scaling_governor"), GOVERNOR
