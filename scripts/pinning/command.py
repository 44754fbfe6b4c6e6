"""The command line of `scripts/pin`: results to stdout, warnings and errors to stderr."""

import argparse
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from . import PinError, journal, sweep
from .cpusets import format_list
from .nic import Nic, irqbalance_runs, read_nic
from .placement import Placement, place
from .settings import Change, changes_for
from .topology import Cpu, read_cpus

BUILT_BENCH = Path(__file__).resolve().parents[2] / "target/release/ringweir-bench"


def main(argv: list[str]) -> int:
    parser = _parser()
    args, bench_flags = parser.parse_known_args(argv)
    args.bench_flags = bench_flags
    if args.bench_flags and args.run is not _sweep:
        parser.error(f"unrecognized arguments: {' '.join(args.bench_flags)}")
    try:
        args.run(args)
    except (PinError, OSError) as error:
        print(f"pin: {error}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pin", description="Place Ringweir's cores and a NIC's interrupts."
    )
    commands = parser.add_subparsers(required=True)
    plan, apply, restore, sweeper = (
        commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        for name, text in [
            ("plan", "print a placement and the matching --cores"),
            ("apply", "set interrupt affinity, RPS, XPS and the governor"),
            ("restore", "put back every setting that apply changed"),
            ("sweep", "rank placements by the benchmark, which gets any other flags"),
        ]
    )
    runs = {plan: _plan, apply: _apply, restore: _restore, sweeper: _sweep}
    for command, run in runs.items():
        command.set_defaults(run=run)
        command.add_argument(
            "--root",
            type=lambda text: Path(text).resolve(),
            default="/",
            help="the folder that holds sys, proc and run (default: /)",
        )
    for command in (plan, apply):
        command.add_argument(
            "--count", type=int, default=1, help="cores to place (default: 1)"
        )
        command.add_argument("--nic", help="the interface that carries the links")
    for command in (apply, restore):
        command.add_argument(
            "--dry-run", action="store_true", help="print the changes and make none"
        )
    sweeper.add_argument("scenario", choices=sweep.FIGURES)
    # Left to itself, the benchmark would block on one CPU and spin on two.
    sweeper.add_argument(
        "--wait",
        choices=["block", "spin"],
        default="block",
        help="how the ends wait, in every placement (default: block)",
    )
    sweeper.add_argument(
        "--bench", help="the benchmark (default: the release build, else from PATH)"
    )
    return parser


def _plan(args: argparse.Namespace) -> None:
    cpus, nic, placement = _place(args)
    rows = {}
    for node in sorted({cpu.numa_node for cpu in cpus}):
        rows[f"NUMA node {node}"] = _listed(c for c in cpus if c.numa_node == node)
    rows["allowed"] = _listed(cpu for cpu in cpus if cpu.allowed)
    rows["isolated"] = _listed(cpu for cpu in cpus if cpu.isolated)
    if nic:
        home = "" if nic.numa_node is None else f", NUMA node {nic.numa_node}"
        rows[nic.name] = (
            f"{nic.rx_queues} receive and {nic.tx_queues} transmit queues, "
            f"{len(nic.interrupts)} interrupts{home}"
        )
        rows["interrupts on"] = format_list(placement.interrupts)
    rows["cores on"] = _listed(placement.cores)
    rows["leave idle"] = format_list(placement.idle_siblings)
    for label, value in rows.items():
        print(f"{label:<15} {value or 'none'}")
    print(f"--cores {placement.cores_flag}")


def _apply(args: argparse.Namespace) -> None:
    cpus, nic, placement = _place(args)
    changes, warnings = changes_for(args.root, cpus, nic, placement)
    if not nic:
        warnings.append("without --nic, interrupts, RPS and XPS are left alone")
    elif irqbalance_runs(args.root):
        warnings.append("irqbalance is running and will move the interrupts: stop it")
    _warn(warnings)
    if not args.dry_run:
        journal.apply(args.root, changes)
    _report(changes, args.dry_run)
    print(f"--cores {placement.cores_flag}")


def _restore(args: argparse.Namespace) -> None:
    changes, warnings = journal.changes_to_undo(args.root)
    _warn(warnings)
    if not args.dry_run:
        journal.restore(args.root, changes)
    _report(changes, args.dry_run)


def _sweep(args: argparse.Namespace) -> None:
    names = [args.bench] if args.bench else [str(BUILT_BENCH), BUILT_BENCH.name]
    bench = next(filter(None, map(shutil.which, names)), None)
    if not bench:
        raise PinError(
            f"cannot find {' or '.join(names)}. Build it with "
            "`cargo build --release -p ringweir-bench`, or name it with --bench."
        )
    trials, lacking = sweep.trials(read_cpus(args.root))
    flags = ["--wait", args.wait, *args.bench_flags]
    results, failures = {}, []
    for trial in trials:
        print(f"measuring {trial.placement}", file=sys.stderr)
        try:
            results[trial] = sweep.measure(bench, args.scenario, trial, flags)
        except PinError as error:
            failures.append(f"{trial.placement}: {error}")
    if results:
        print(*sweep.ranking(sweep.FIGURES[args.scenario], results), sep="\n")
    if lacking:
        print(f"not among this host's allowed CPUs: {', '.join(lacking)}")
    if failures:
        raise PinError("; ".join(failures))


def _place(args: argparse.Namespace) -> tuple[list[Cpu], Nic | None, Placement]:
    cpus = read_cpus(args.root)
    nic = None if args.nic is None else read_nic(args.root, args.nic)
    placement = place(cpus, nic, args.count)
    _warn(placement.warnings)
    return cpus, nic, placement


def _listed(cpus: Iterable[Cpu]) -> str:
    return format_list(cpu.number for cpu in cpus)


def _report(changes: list[Change], dry_run: bool) -> None:
    for change in changes:
        print("would set" if dry_run else "set", change)
    if not changes:
        print("nothing to change")


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
