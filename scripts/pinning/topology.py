"""Reads a host's CPUs: which are ours, which share a core, and where their memory is."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from . import PinError
from .cpusets import parse_list

CPU_DIR = "sys/devices/system/cpu"


@dataclass(frozen=True)
class Cpu:
    number: int
    numa_node: int
    threads: frozenset[int]
    """This CPU and its SMT siblings."""
    isolated: bool
    allowed: bool


def read_attribute(path: Path) -> str | None:
    """None where the kernel lacks the attribute, which some show only when read."""
    try:
        return path.read_text(errors="replace").strip()
    except (FileNotFoundError, ProcessLookupError):
        return None


def read_cpus(root: Path) -> list[Cpu]:
    """The online CPUs, in order."""
    online = _read_list(root / CPU_DIR / "online")
    if not online:
        raise PinError(
            f"{root / CPU_DIR / 'online'} lists no CPU. Mount sysfs, or check --root."
        )
    isolated = _read_list(root / CPU_DIR / "isolated")
    # `isolcpus` takes CPUs out of every inherited affinity, yet threads may pin to them.
    allowed = (_cpuset(root) or online) & ((_affinity(root) or online) | isolated)
    numa_nodes = {
        cpu: int(node.name.removeprefix("node"))
        for node in root.glob("sys/devices/system/node/node[0-9]*")
        for cpu in _read_list(node / "cpulist")
    }
    return [
        Cpu(
            number=cpu,
            numa_node=numa_nodes.get(cpu, 0),
            threads=_siblings(root, cpu) & online | {cpu},
            isolated=cpu in isolated,
            allowed=cpu in allowed,
        )
        for cpu in sorted(online)
    ]


def _read_list(path: Path) -> frozenset[int]:
    try:
        return parse_list(read_attribute(path) or "")
    except ValueError as error:
        raise PinError(f"{path} is not a list of CPUs: {error}") from error


def _siblings(root: Path, cpu: int) -> frozenset[int]:
    return _read_list(root / CPU_DIR / f"cpu{cpu}/topology/thread_siblings_list")


def _affinity(root: Path) -> frozenset[int]:
    for line in (read_attribute(root / "proc/self/status") or "").splitlines():
        key, _, value = line.partition(":")
        if key == "Cpus_allowed_list":
            return parse_list(value)
    return frozenset()


def _cpuset(root: Path) -> frozenset[int]:
    """The nearest cpuset up the cgroup tree: not every group has the controller."""
    for line in (read_attribute(root / "proc/self/cgroup") or "").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, name = "sys/fs/cgroup", "cpuset.cpus.effective"
        elif "cpuset" in controllers.split(","):
            mount, name = "sys/fs/cgroup/cpuset", "cpuset.effective_cpus"
        else:
            continue
        leaf = PurePosixPath(group.lstrip("/"))
        for folder in (leaf, *leaf.parents):
            if cpus := _read_list(root / mount / folder / name):
                return cpus
    return frozenset()
