"""Which placements `pin sweep` tries and how it ranks them, with a stand-in benchmark."""

import unittest

from .made_up_host import Host, Outcome


def sweep(host: Host, figures: dict[str, int], scenario: str, *flags: str) -> Outcome:
    """The benchmark gives the figure for its `--cores`, and fails where there is none."""
    cases = "".join(f"{cores}) n={figure};; " for cores, figure in figures.items())
    host.write(
        "bench",
        "#!/bin/sh\n"
        'echo "$*" >> "$0.log"\n'
        f"case $5 in {cases}*) exit 3;; esac\n"
        """printf '{"p50_ns": %s, "bytes_per_s": %s}\\n' $n $n""",
    )
    (host.root / "bench").chmod(0o755)
    return host.pin("sweep", scenario, "--bench", str(host.root / "bench"), *flags)


def ranked(outcome: Outcome) -> list[str]:
    return [line.split("  ")[0] for line in outcome.out.splitlines()[1:]]


class Sweep(unittest.TestCase):
    def test_latency_ranks_lowest_first_and_throughput_highest(self) -> None:
        host = Host.two_sockets(self)
        figures = {"none": 40, "1,1": 50, "1,9": 10, "1,2": 20, "1,4": 30}
        order = [
            "SMT siblings",
            "separate cores",
            "separate NUMA nodes",
            "unpinned",
            "same CPU",
        ]
        latency = sweep(host, figures, "pingpong")
        self.assertEqual(ranked(latency), order)
        self.assertRegex(latency.out, r"separate cores +1,2 +20 +2.00\n")
        self.assertEqual(ranked(sweep(host, figures, "bulk")), order[::-1])

    def test_placements_that_the_host_lacks_are_named(self) -> None:
        host = Host(self, sockets=1, cores=2, threads=1)
        swept = sweep(host, {"none": 1, "1,1": 2, "1,0": 3}, "bulk")
        self.assertEqual(swept.status, 0)
        self.assertIn("CPUs: SMT siblings, separate NUMA nodes\n", swept.out)

    def test_other_flags_go_to_the_benchmark(self) -> None:
        host = Host(self, sockets=1, cores=1, threads=1)
        sweep(host, {"none": 1, "0,0": 2}, "bulk", "--size", "64")
        self.assertIn(
            "bulk --backends uring --cores 0,0 --json --wait block --size 64",
            host.read("bench.log")[0],
        )

    def test_a_failed_run_fails_the_sweep_but_the_rest_are_ranked(self) -> None:
        host = Host(self, sockets=1, cores=2, threads=1)
        swept = sweep(host, {"none": 1, "1,0": 3}, "bulk")
        self.assertEqual(swept.status, 1)
        self.assertIn("same CPU: the benchmark exited with status 3", swept.err)
        self.assertEqual(ranked(swept)[:2], ["separate cores", "unpinned"])

    def test_a_missing_figure_is_an_error(self) -> None:
        host = Host(self, sockets=1, cores=1, threads=1)
        swept = sweep(host, {"none": 1, "0,0": 2}, "records")
        self.assertIn("did not print one records_per_s", swept.err)

    def test_a_missing_benchmark_says_how_to_build_it(self) -> None:
        host = Host(self, sockets=1, cores=1, threads=1)
        swept = host.pin("sweep", "bulk", "--bench", str(host.root / "absent"))
        self.assertEqual(swept.status, 1)
        self.assertIn("cargo build --release", swept.err)
