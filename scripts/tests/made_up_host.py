"""Made-up sysfs and procfs trees, and the only way that the tests run `pin`."""

import io
import tempfile
import unittest
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from pinning.command import main
from pinning.cpusets import format_list

CPU = "sys/devices/system/cpu"


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str

    @property
    def cores(self) -> str:
        return self.out.splitlines()[-1].removeprefix("--cores ")


class Host:
    """Numbered as Intel's are: every core's first thread, then every core's second."""

    def __init__(
        self, test: unittest.TestCase, sockets: int, cores: int, threads: int
    ) -> None:
        self.root = Path(test.enterContext(tempfile.TemporaryDirectory())).resolve()
        (self.root / "run").mkdir()
        physical = sockets * cores
        count = physical * threads
        self.every_cpu = format_list(range(count))
        self.write(f"{CPU}/online", self.every_cpu)
        self.write(f"{CPU}/isolated", "")
        self.write("proc/self/cgroup", "0::/")
        self.set_affinity(self.every_cpu)
        for node in range(sockets):
            cpus = (cpu for cpu in range(count) if cpu % physical // cores == node)
            self.write(f"sys/devices/system/node/node{node}/cpulist", format_list(cpus))
        for cpu in range(count):
            siblings = format_list(range(cpu % physical, count, physical))
            self.write(f"{CPU}/cpu{cpu}/topology/thread_siblings_list", siblings)

    @classmethod
    def two_sockets(cls, test: unittest.TestCase) -> "Host":
        """Node 0 is 0-3,8-11. Node 1 is 4-7,12-15 and has eth0, with 4 queues."""
        host = cls(test, sockets=2, cores=4, threads=2)
        names = ["eth0", *(f"eth0-TxRx-{queue}" for queue in range(4))]
        host.add_nic(names, queues=4, numa_node=1)
        for cpu in range(16):
            host.add_governor(cpu, policy=cpu)
        return host

    def add_nic(
        self, names: list[str], queues: int, numa_node: int = -1, virtio: bool = False
    ) -> None:
        """Adds eth0, whose interrupts have these names and count up from 40."""
        pci = "sys/devices/pci0000:00/0000:00:03.0"
        self.write(f"{pci}/numa_node", str(numa_node))
        lines = ["      CPU0  CPU1", "  9:  0  0  IO-APIC  9-fasteoi  other-rx-0"]
        for number, name in enumerate(names, 40):
            self.write(f"{pci}/msi_irqs/{number}", "msix")
            self.write(f"proc/irq/{number}/smp_affinity_list", self.every_cpu)
            lines.append(f" {number}:  7  0  PCI-MSIX-0000:00:03.0  1-edge  {name}")
        self.write("proc/interrupts", "\n".join([*lines, "ERR:  0"]))
        for queue in range(queues):
            self.write(f"sys/class/net/eth0/queues/rx-{queue}/rps_cpus", "0000")
            self.write(f"sys/class/net/eth0/queues/tx-{queue}/xps_cpus", "0000")
        device = self.root / pci / ("virtio0" if virtio else "")
        device.mkdir(exist_ok=True)
        (self.root / "sys/class/net/eth0/device").symlink_to(device)

    def add_governor(self, cpu: int, policy: int) -> None:
        folder = f"{CPU}/cpufreq/policy{policy}"
        self.write(f"{folder}/scaling_governor", "powersave")
        self.write(f"{folder}/scaling_available_governors", "performance powersave")
        (self.root / CPU / f"cpu{cpu}/cpufreq").symlink_to(self.root / folder)

    def set_affinity(self, cpus: str) -> None:
        self.write("proc/self/status", f"Name:\tpin\nCpus_allowed_list:\t{cpus}")

    def write(self, path: str, text: str) -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text + "\n")

    def read(self, pattern: str) -> list[str]:
        return [path.read_text().strip() for path in sorted(self.root.glob(pattern))]

    def snapshot(self) -> dict[Path, bytes]:
        return {p: p.read_bytes() for p in self.root.rglob("*") if p.is_file()}

    def pin(self, command: str, *args: str) -> Outcome:
        out, err = io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err):
            status = main([command, "--root", str(self.root), *args])
        return Outcome(status, out.getvalue(), err.getvalue())
