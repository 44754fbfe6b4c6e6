"""What `pin apply` writes, and that `pin restore` takes all of it back."""

import errno
import os
import unittest
from contextlib import AbstractContextManager
from pathlib import Path
from unittest import mock

from pinning.journal import JOURNAL

from .made_up_host import CPU, Host

AFFINITIES = "proc/irq/*/smp_affinity_list"
RPS = "sys/class/net/eth0/queues/*/rps_cpus"
XPS = "sys/class/net/eth0/queues/*/xps_cpus"
TWO_CORES = ("--nic", "eth0", "--count", "2")


def failing(suffix: str, failure: BaseException) -> AbstractContextManager[object]:
    """Makes writes to one setting fail, which permissions cannot do to root."""
    real_open = os.open

    def open_or_fail(path: Path, flags: int) -> int:
        if str(path).endswith(suffix):
            raise failure
        return real_open(path, flags)

    return mock.patch("os.open", open_or_fail)


class Apply(unittest.TestCase):
    def test_a_two_socket_host_gets_every_setting(self) -> None:
        host = Host.two_sockets(self)
        host.write("sys/class/net/eth0/queues/rx-0/rps_cpus", "ffff")
        applied = host.pin("apply", *TWO_CORES)
        self.assertEqual((applied.status, applied.cores, applied.err), (0, "4,5", ""))
        self.assertEqual(host.read(AFFINITIES), ["0-15", "6", "7", "6", "7"])
        self.assertEqual(host.read(RPS), ["0", "0000", "0000", "0000"])
        self.assertEqual(host.read(XPS), ["10", "20", "5545", "aa8a"])
        fast = [
            cpu
            for cpu in range(16)
            if host.read(f"{CPU}/cpu{cpu}/cpufreq/scaling_governor") == ["performance"]
        ]
        self.assertEqual(fast, [4, 5, 6, 7])

    def test_a_virtio_nic_with_one_queue_gets_rps(self) -> None:
        host = Host(self, sockets=1, cores=6, threads=1)
        names = ["virtio0-config", "virtio0-input.0", "virtio0-output.0"]
        host.add_nic(names, queues=1, virtio=True)
        applied = host.pin("apply", *TWO_CORES)
        self.assertEqual(host.read(AFFINITIES), ["0-5", "3", "3"])
        self.assertEqual(host.read(RPS), ["18"])
        self.assertIn("does not offer the performance governor", applied.err)

    def test_each_drivers_queue_names_are_understood(self) -> None:
        for names, expected in [
            (["mlx5_async0@pci:0", "mlx5_comp1@pci:0", "mlx5_comp0@pci:0"], "0-3 3 2"),
            (["ena-mgmnt@pci:0", "eth0-Tx-Rx-0", "eth0-Tx-Rx-1"], "0-3 2 3"),
            (["eth0-a", "eth0-b"], "2 3"),
        ]:
            with self.subTest(names):
                host = Host(self, sockets=1, cores=4, threads=1)
                host.add_nic(names, queues=2)
                host.pin("apply", "--nic", "eth0")
                self.assertEqual(host.read(AFFINITIES), expected.split())

    def test_a_shared_clock_is_set_once(self) -> None:
        host = Host(self, sockets=1, cores=2, threads=1)
        host.add_governor(0, policy=0)
        host.add_governor(1, policy=0)
        applied = host.pin("apply", "--count", "2")
        self.assertEqual(applied.out.count("powersave -> performance"), 1)

    def test_irqbalance_is_pointed_out(self) -> None:
        host = Host.two_sockets(self)
        host.write("proc/812/comm", "irqbalance")
        self.assertIn("irqbalance is running", host.pin("apply", *TWO_CORES).err)

    def test_applying_again_changes_nothing(self) -> None:
        host = Host.two_sockets(self)
        host.pin("apply", *TWO_CORES)
        self.assertIn("nothing to change", host.pin("apply", *TWO_CORES).out)


class Undo(unittest.TestCase):
    def setUp(self) -> None:
        self.host = Host.two_sockets(self)
        self.before = self.host.snapshot()

    def assert_restores(self) -> None:
        self.assertNotEqual(self.host.snapshot(), self.before)
        self.assertEqual(self.host.pin("restore").status, 0)
        self.assertEqual(self.host.snapshot(), self.before)

    def test_a_dry_run_prints_the_same_changes_and_makes_none(self) -> None:
        for command in (["apply", *TWO_CORES], ["restore"]):
            before = self.host.snapshot()
            dry = self.host.pin(*command, "--dry-run")
            self.assertEqual(self.host.snapshot(), before)
            self.assertIn("would set /proc/irq/41/smp_affinity_list", dry.out)
            self.assertEqual(dry.out.replace("would ", ""), self.host.pin(*command).out)

    def test_restore_is_exact_after_two_different_placements(self) -> None:
        self.host.pin("apply", *TWO_CORES)
        self.host.pin("apply", "--nic", "eth0", "--count", "6")
        self.assert_restores()
        self.assertEqual(self.host.pin("restore").out, "nothing to change\n")

    def test_a_refused_write_leaves_the_host_as_it_was(self) -> None:
        with failing("43/smp_affinity_list", OSError(errno.EIO, "Input/output error")):
            applied = self.host.pin("apply", *TWO_CORES)
        self.assertEqual(applied.status, 1)
        self.assertIn("43/smp_affinity_list: Input/output error", applied.err)
        self.assertEqual(self.host.snapshot(), self.before)

    def test_an_interrupted_apply_can_be_restored(self) -> None:
        with (
            failing("tx-1/xps_cpus", KeyboardInterrupt()),
            self.assertRaises(KeyboardInterrupt),
        ):
            self.host.pin("apply", *TWO_CORES)
        self.assert_restores()

    def test_a_refused_restore_does_the_rest_and_can_be_repeated(self) -> None:
        self.host.pin("apply", *TWO_CORES)
        with failing("43/smp_affinity_list", OSError(errno.EIO, "Input/output error")):
            self.assertEqual(self.host.pin("restore").status, 1)
        self.assertEqual(self.host.read(AFFINITIES), ["0-15"] * 3 + ["6", "0-15"])
        self.assert_restores()

    def test_a_setting_that_vanished_is_reported_and_not_made_again(self) -> None:
        self.host.pin("apply", *TWO_CORES)
        gone = self.host.root / "proc/irq/41/smp_affinity_list"
        gone.unlink()
        del self.before[gone]
        self.assertIn("is gone; it was 0-15", self.host.pin("restore").err)
        self.assertEqual(self.host.snapshot(), self.before)

    def test_nothing_is_written_without_a_sound_journal(self) -> None:
        for text in ("{", "[]", '{"a": 1}'):
            self.host.write(JOURNAL, text)
            self.assertIn("is damaged", self.host.pin("apply", *TWO_CORES).err)
        (self.host.root / JOURNAL).unlink()
        (self.host.root / "run").rmdir()
        self.assertIn("cannot save", self.host.pin("apply", *TWO_CORES).err)
        self.assertEqual(self.host.snapshot(), self.before)
