"""The command line of `plot`."""

import argparse
import sys
from pathlib import Path

from . import PlotError, pages, svg
from .pictures import PICTURES
from .results import Result, parse
from .targets import TARGETS


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="plot",
        description="Draws each picture that the results have the runs for. "
        "Of two runs with the same settings, the later counts. "
        "Runs on a shaped path go in tables only.",
        epilog=" ".join(f"{name}.svg: {d.__doc__}" for name, d in PICTURES.items()),
    )
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="the output of `ringweir-bench --json`; - is standard input",
    )
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="where to write"
    )
    parser.add_argument(
        "--page",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="also rewrite the marked tables of this Markdown page; may be repeated",
    )
    parser.add_argument(
        "--targets",
        action="store_true",
        help="also print each of Ringweir's targets, as met, missed or absent",
    )
    options = parser.parse_args(arguments)
    try:
        results = [result for file in options.files for result in read(file)]
        # Everything is made before anything is written, so bad input changes no file.
        files = pictures(results, options.out)
        files |= {page: pages.rewritten(page, results) for page in options.page}
        if not files and not options.targets:
            raise PlotError(
                "nothing to draw: `plot --help` lists the scenarios it takes"
            )
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
            print(path)
        if options.targets:
            print(*(target.line(results) for target in TARGETS), sep="\n")
    except (PlotError, OSError, UnicodeError) as error:
        print(f"plot: {error}", file=sys.stderr)
        return 1
    return 0


def read(file: str) -> list[Result]:
    if file == "-":
        return parse("standard input", sys.stdin.buffer.read())
    return parse(file, Path(file).read_bytes())


def pictures(results: list[Result], out: Path) -> dict[Path, str]:
    unshaped = [result for result in results if "path_rtt_ns" not in result.numbers]
    drawn = {name: panels for name, f in PICTURES.items() if (panels := f(unshaped))}
    return {out / f"{name}.svg": svg.document(panels) for name, panels in drawn.items()}
