"""Where `pin plan` puts cores and interrupts."""

import unittest

from pinning.cpusets import format_list, format_mask, parse_list

from .made_up_host import CPU, Host


class Plan(unittest.TestCase):
    def setUp(self) -> None:
        self.host = Host.two_sockets(self)

    def test_cores_get_whole_physical_cores_beside_the_nic(self) -> None:
        plan = self.host.pin("plan", "--nic", "eth0", "--count", "2")
        self.assertEqual((plan.status, plan.cores, plan.err), (0, "4,5", ""))
        self.assertRegex(plan.out, r"leave idle +12-13\n")
        self.assertRegex(plan.out, r"interrupts on +6-7\n")

    def test_the_core_of_cpu_0_is_taken_last(self) -> None:
        self.assertEqual(self.host.pin("plan", "--count", "4").cores, "1,2,3,0")

    def test_isolated_cpus_come_first_though_the_affinity_omits_them(self) -> None:
        self.host.write(f"{CPU}/isolated", "6-7,14-15")
        self.host.set_affinity("0-5,8-13")
        self.assertEqual(self.host.pin("plan", "--count", "2").cores, "6,7")

    def test_interrupts_stay_off_isolated_cpus(self) -> None:
        self.host.write(f"{CPU}/isolated", "6-7,14-15")
        plan = self.host.pin("plan", "--nic", "eth0")
        self.assertRegex(plan.out, r"interrupts on +4-5\n")

    def test_a_full_node_puts_interrupts_on_siblings(self) -> None:
        plan = self.host.pin("plan", "--nic", "eth0", "--count", "4")
        self.assertRegex(plan.out, r"interrupts on +12-15\n")
        self.assertRegex(plan.out, r"leave idle +none\n")

    def test_the_far_node_is_used_before_siblings_with_a_warning(self) -> None:
        plan = self.host.pin("plan", "--nic", "eth0", "--count", "5")
        self.assertEqual(plan.cores, "4,5,6,7,1")
        self.assertIn("not on the NUMA node of eth0", plan.err)
        self.assertIn("SMT siblings", self.host.pin("plan", "--count", "9").err)

    def test_a_cpuset_binds_even_isolated_cpus(self) -> None:
        for cgroup, cpuset in [
            ("0::/pods/ours", "pods/cpuset.cpus.effective"),
            ("4:cpu:/\n3:cpuset:/ours", "cpuset/ours/cpuset.effective_cpus"),
        ]:
            with self.subTest(cgroup):
                host = Host.two_sockets(self)
                host.write(f"{CPU}/isolated", "7")
                host.write("proc/self/cgroup", cgroup)
                host.write(f"sys/fs/cgroup/{cpuset}", "10-11")
                self.assertEqual(host.pin("plan", "--count", "2").cores, "10,11")

    def test_offline_cpus_are_left_out(self) -> None:
        self.host.write(f"{CPU}/online", "0-3,5-7")
        plan = self.host.pin("plan", "--nic", "eth0")
        self.assertEqual(plan.cores, "5")
        self.assertRegex(plan.out, r"leave idle +none\n")

    def test_a_single_cpu_shares_with_interrupts_and_says_so(self) -> None:
        host = Host(self, sockets=1, cores=1, threads=1)
        host.add_nic(["eth0"], queues=1)
        plan = host.pin("plan", "--nic", "eth0")
        self.assertEqual(plan.cores, "0")
        self.assertIn("interrupts share", plan.err)

    def test_a_count_that_cannot_fit_names_the_allowed_cpus(self) -> None:
        self.host.set_affinity("2-3")
        for count in ("0", "3"):
            plan = self.host.pin("plan", "--count", count)
            self.assertEqual(plan.status, 1)
            self.assertIn("allowed CPUs (2-3)", plan.err)

    def test_an_unknown_interface_names_the_known_ones(self) -> None:
        plan = self.host.pin("plan", "--nic", "eth9")
        self.assertEqual(plan.status, 1)
        self.assertIn("one of: eth0", plan.err)

    def test_a_tree_without_cpus_is_an_error(self) -> None:
        for text in ("", "many"):
            self.host.write(f"{CPU}/online", text)
            plan = self.host.pin("plan")
            self.assertEqual(plan.status, 1)
            self.assertIn("cpu/online", plan.err)


class Spelling(unittest.TestCase):
    def test_lists_round_trip(self) -> None:
        self.assertEqual(parse_list("0-2,8\n"), {0, 1, 2, 8})
        for text in ("", "0", "0-1", "1,3-5,64-127"):
            self.assertEqual(format_list(parse_list(text)), text)

    def test_masks_break_every_32_bits(self) -> None:
        self.assertEqual(format_mask([]), "0")
        self.assertEqual(format_mask([31]), "80000000")
        self.assertEqual(format_mask([0, 33, 64]), "1,00000002,00000001")
