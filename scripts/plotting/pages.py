"""Rewrites the marked tables of a Markdown page."""

import re
import sys
from pathlib import Path

from . import PlotError
from .results import Result
from .tables import TABLES, Table

OPENING = "<!-- table: "
MARKED = re.compile(rf"({OPENING}([\w-]+) -->\n)(?:\|.*\n|\n)*(<!-- end of table -->)")
ABSENT = "\N{EN DASH}"


def rewritten(page: Path, results: list[Result]) -> str:
    """The page with new tables. A table or a row that has no results stays as it is."""
    text = page.read_text(encoding="utf-8")
    if not 0 < len(MARKED.findall(text)) == text.count(OPENING):
        raise PlotError(
            f"{page}: put each table, and nothing else, between a line "
            f"`{OPENING}NAME -->` and a line `<!-- end of table -->`"
        )

    def replace(marked: re.Match[str]) -> str:
        opening, name, closing = marked.groups()
        if name not in TABLES:
            raise PlotError(f"{page}: no table {name}; there are {', '.join(TABLES)}")
        table = TABLES[name]
        rows = [
            (label, [cell(results) for cell in cells]) for label, cells in table.rows
        ]
        empty = [label for label, cells in rows if not any(cells)]
        if len(empty) == len(rows):
            print(f"{page}: no results for {name}, which stays", file=sys.stderr)
            return marked[0]
        for label in empty:
            print(f"{page}: no results for {name}, row {label}", file=sys.stderr)
        return f"{opening}\n{_markdown(table, rows, marked[0])}\n{closing}"

    return MARKED.sub(replace, text)


def _markdown(table: Table, rows: list[tuple[str, list[str | None]]], old: str) -> str:
    def line(cells: list[str]) -> str:
        return f"| {' | '.join(cells)} |\n"

    def row(label: str, cells: list[str | None]) -> str:
        was = re.search(rf"^\| {re.escape(label)} \|.*\n", old, re.MULTILINE)
        if was and not any(cells) and line(table.titles) in old:
            return was[0]
        texts = [cell or ABSENT for cell in cells]
        return line([label, *texts, *[ABSENT] * (len(table.titles) - len(texts) - 1)])

    last = "---" if table.ends_in_text else "---:"
    rule = f"|---|{'---:|' * (len(table.titles) - 2)}{last}|\n"
    body = (row(label, cells) for label, cells in rows)
    return line(table.titles) + rule + "".join(body)
