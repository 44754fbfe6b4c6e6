"""The command line of `plot`."""

import argparse
import sys
from pathlib import Path

from . import PlotError, svg
from .pictures import PICTURES
from .results import Result, parse


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="plot",
        description="Draws each picture that the results have the runs for. "
        "Of two runs with the same settings, the later is drawn.",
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
    options = parser.parse_args(arguments)
    try:
        draw([result for file in options.files for result in read(file)], options.out)
    except (PlotError, OSError) as error:
        print(f"plot: {error}", file=sys.stderr)
        return 1
    return 0


def read(file: str) -> list[Result]:
    if file == "-":
        return parse("standard input", sys.stdin.buffer.read())
    return parse(file, Path(file).read_bytes())


def draw(results: list[Result], out: Path) -> None:
    drawn = {name: panels for name, f in PICTURES.items() if (panels := f(results))}
    if not drawn:
        raise PlotError("nothing to draw: `plot --help` lists the scenarios it takes")
    out.mkdir(parents=True, exist_ok=True)
    for name, panels in drawn.items():
        path = out / f"{name}.svg"
        path.write_text(svg.document(panels), encoding="utf-8")
        print(path)
