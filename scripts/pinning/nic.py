"""Reads a network interface: its queues, their interrupts and its NUMA node."""

import re
from dataclasses import dataclass
from pathlib import Path

from . import PinError
from .topology import read_attribute

NET_DIR = "sys/class/net"

# eth0-TxRx-3 (Intel), eth0-Tx-Rx-3 (ENA), eth0-fp-3 (QLogic), mlx5_comp3, virtio0-input.3
QUEUE_IN_NAME = re.compile(r"[-_](?:txrx|rx|tx|fp|comp|input|output)[-.]?(\d+)", re.I)


@dataclass(frozen=True)
class Interrupt:
    number: int
    queue: int


@dataclass(frozen=True)
class Nic:
    name: str
    numa_node: int | None
    rx_queues: int
    tx_queues: int
    interrupts: list[Interrupt]


def nic_names(root: Path) -> list[str]:
    return sorted(queues.parent.name for queues in root.glob(f"{NET_DIR}/*/queues"))


def read_nic(root: Path, name: str) -> Nic:
    if name not in (names := nic_names(root)):
        raise PinError(
            f"there is no interface {name!r}. Give --nic one of: {', '.join(names)}."
        )
    folder = root / NET_DIR / name
    device = (folder / "device").resolve()
    if device.name.startswith("virtio"):
        # The PCI function above it owns the interrupts.
        device = device.parent
    numa_node = int(read_attribute(device / "numa_node") or -1)
    return Nic(
        name=name,
        numa_node=numa_node if numa_node >= 0 else None,
        rx_queues=len(list(folder.glob("queues/rx-*"))),
        tx_queues=len(list(folder.glob("queues/tx-*"))),
        interrupts=_interrupts(root, device),
    )


def _interrupts(root: Path, device: Path) -> list[Interrupt]:
    """The queues' interrupts, or all of the device's where the names do not tell."""
    owned = {vector.name for vector in device.glob("msi_irqs/*")}
    if not owned and (legacy := read_attribute(device / "irq")) not in (None, "0"):
        owned = {str(legacy)}
    names = {}
    for line in (read_attribute(root / "proc/interrupts") or "").splitlines():
        number, _, rest = line.strip().partition(":")
        if number in owned:
            names[int(number)] = rest.split()[-1]
    queues = [
        Interrupt(number, int(match[1]))
        for number, name in names.items()
        if (match := QUEUE_IN_NAME.search(name))
    ]
    return queues or [Interrupt(number, queue) for queue, number in enumerate(names)]


def irqbalance_runs(root: Path) -> bool:
    for comm in root.glob("proc/[0-9]*/comm"):
        try:
            if read_attribute(comm) == "irqbalance":
                return True
        except PermissionError:
            continue
    return False
