"""Chooses the CPUs for Ringweir's cores and for a NIC's interrupts. Does no I/O."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from . import PinError
from .cpusets import format_list
from .nic import Nic
from .topology import Cpu


@dataclass(frozen=True)
class Placement:
    cores: list[Cpu]
    idle_siblings: frozenset[int]
    interrupts: list[int]
    warnings: list[str]

    @property
    def cores_flag(self) -> str:
        return ",".join(str(cpu.number) for cpu in self.cores)


def best_first(cpus: list[Cpu], nic: Nic | None) -> list[Cpu]:
    """The allowed CPUs: one thread of each physical core, and only then the siblings."""
    home = _home_node(cpus, nic)
    ranked = sorted(
        (cpu for cpu in cpus if cpu.allowed),
        # CPU 0 takes the interrupts and housekeeping that cannot be moved.
        key=lambda cpu: (cpu.numa_node != home, not cpu.isolated, 0 in cpu.threads),
    )
    firsts = _one_per_physical_core(ranked)
    return firsts + [cpu for cpu in ranked if cpu not in firsts]


def place(cpus: list[Cpu], nic: Nic | None, count: int) -> Placement:
    candidates = best_first(cpus, nic)
    if not 1 <= count <= len(candidates):
        raise PinError(
            f"cannot place {count} cores on the allowed CPUs "
            f"({format_list(cpu.number for cpu in candidates)}). "
            f"Give a --count from 1 to {len(candidates)}, or widen the cpuset."
        )
    cores = candidates[:count]
    taken = {cpu.number for cpu in cores}
    siblings = frozenset(thread for cpu in cores for thread in cpu.threads) - taken
    interrupts = _interrupt_cpus(cpus, cores, nic) if nic else []

    warnings = []
    if len(_one_per_physical_core(cores)) < count:
        warnings.append("some cores are SMT siblings: there are too few physical cores")
    if nic and nic.numa_node is not None:
        if any(cpu.numa_node != nic.numa_node for cpu in cores):
            warnings.append(f"some cores are not on the NUMA node of {nic.name}")
    elif len({cpu.numa_node for cpu in cores}) > 1:
        warnings.append("the cores span NUMA nodes")
    if taken.intersection(interrupts):
        warnings.append("interrupts share the cores' CPUs: no other CPU is near")
    return Placement(cores, siblings.difference(interrupts), interrupts, warnings)


def _home_node(cpus: list[Cpu], nic: Nic | None) -> int:
    """The NIC's node if we may run there; else the one with most isolated, then most CPUs."""
    allowed = Counter(cpu.numa_node for cpu in cpus if cpu.allowed)
    if nic and nic.numa_node is not None and allowed[nic.numa_node]:
        return nic.numa_node
    isolated = Counter(cpu.numa_node for cpu in cpus if cpu.allowed and cpu.isolated)
    return max(allowed, key=lambda node: (isolated[node], allowed[node]), default=0)


def _interrupt_cpus(cpus: list[Cpu], cores: list[Cpu], nic: Nic) -> list[int]:
    """Near the cores, so packets reach them through a shared cache, but not on them.

    A cpuset does not bind interrupts. An isolated CPU that we did not take is
    somebody else's quiet place.
    """
    nodes = {cpu.numa_node for cpu in cores}
    if nic.numa_node in nodes:
        nodes = {nic.numa_node}
    busy = {thread for cpu in cores for thread in cpu.threads}
    near = [cpu for cpu in cpus if cpu.numa_node in nodes and cpu not in cores]
    quiet = {thread for cpu in cpus if cpu.isolated for thread in cpu.threads}
    apart = [cpu for cpu in near if cpu.number not in busy | quiet]
    apart.sort(key=lambda cpu: 0 in cpu.threads)
    siblings = [cpu for cpu in near if cpu.number in busy]
    chosen = _one_per_physical_core(apart) or siblings or cores
    # With RPS, one queue's work can use a CPU for each core.
    return [cpu.number for cpu in chosen[: max(nic.rx_queues, len(cores))]]


def _one_per_physical_core(cpus: Iterable[Cpu]) -> list[Cpu]:
    firsts: dict[frozenset[int], Cpu] = {}
    for cpu in cpus:
        firsts.setdefault(cpu.threads, cpu)
    return list(firsts.values())
