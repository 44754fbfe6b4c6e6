"""What `plot` draws of the benchmark's lines."""

import io
import json
import re
import tempfile
import unittest
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from xml.etree import ElementTree

from plotting.command import main
from plotting.tables import TABLES


def line(scenario: str, backend: str = "uring", **fields: object) -> str:
    usual = {"channels": 1, "size": 64, "wait": "spin"}
    return json.dumps({"scenario": scenario, "backend": backend, **usual, **fields})


def marked(name: str, table: str = "| old |\n") -> str:
    return f"<!-- table: {name} -->\n{table}<!-- end of table -->\n"


class Plot(unittest.TestCase):
    def setUp(self) -> None:
        self.out = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.err = io.StringIO()

    def plot(self, *lines: str, page: Path | None = None) -> int:
        source = self.out / "results.jsonl"
        source.write_text("\n".join(lines), encoding="utf-8")
        with redirect_stdout(io.StringIO()), redirect_stderr(self.err):
            pages = ["--page", str(page)] if page else []
            return main([str(source), "--out", str(self.out), *pages])

    def publish(self, text: str, *lines: str) -> tuple[int, str]:
        page = self.out / "page.md"
        page.write_text(text, encoding="utf-8")
        return self.plot(*lines, page=page), page.read_text(encoding="utf-8")

    def drawn(self, picture: str, tag: str) -> list[ElementTree.Element]:
        return ElementTree.parse(self.out / f"{picture}.svg").findall(f".//{{*}}{tag}")

    def points(self, picture: str) -> list[tuple[float, float]]:
        circles = self.drawn(picture, "circle")
        return [(float(c.attrib["cx"]), float(c.attrib["cy"])) for c in circles]

    def test_sizes_are_spaced_by_ratio_and_rates_by_difference(self) -> None:
        self.plot(
            line("bulk", size=16384, bytes_per_s=4e9),
            line("records", size=64, bytes_per_s=1e9),
            line("records", size=1024, bytes_per_s=2e9),
        )
        (x0, y0), (x1, y1), (x2, y2) = self.points("throughput")
        self.assertAlmostEqual((x2 - x1) / (x1 - x0), 1, places=2)
        self.assertAlmostEqual((y2 - y1) / (y1 - y0), 2, places=2)
        self.assertLess(y2, y0)

    def test_latencies_are_spaced_by_ratio(self) -> None:
        self.plot(line("pingpong", p50_ns=1e3, p90_ns=1e4, p99_ns=1e5))
        y0, y1, y2 = (y for _, y in self.points("latency"))
        self.assertAlmostEqual((y2 - y1) / (y1 - y0), 1, places=2)

    def test_bars_are_in_proportion_and_a_declined_backend_has_none(self) -> None:
        self.plot(
            line("stall", bytes_per_s=2e9, healthy_ratio=0.98),
            line("stall", "h2", bytes_per_s=5e8),
            line("stall", "epoll-mux", bytes_per_s=0),
            line("stall", "tcp-floor", unsupported="it has no channels"),
        )
        _, *bars = (float(r.attrib["width"]) for r in self.drawn("stall", "rect"))
        self.assertEqual([bar / bars[0] for bar in bars], [1, 0.25, 0])
        texts = [text.text for text in self.drawn("stall", "text")]
        self.assertIn("2 GB/s (98% of its rate with no stall)", texts)

    def test_runs_under_different_conditions_are_not_joined(self) -> None:
        self.plot(
            line("bulk", bytes_per_s=1e9),
            line("bulk", size=128, channels=100, bytes_per_s=1e9),
        )
        self.assertEqual(len(self.drawn("throughput", "polyline")), 2)

    def test_a_name_stays_text_and_a_bom_and_crlf_are_taken(self) -> None:
        self.plot("\ufeff" + line("stall", "<a&b>", bytes_per_s=1) + "\r", "\r")
        self.assertIn("<a&b>", [text.text for text in self.drawn("stall", "text")])

    def test_a_table_given_by_mistake_is_named(self) -> None:
        self.assertEqual(self.plot(line("bulk"), "bulk: 32768 B on 1 channel"), 1)
        self.assertIn("results.jsonl, line 2", self.err.getvalue())

    def test_results_with_no_picture_are_an_error(self) -> None:
        self.assertEqual(self.plot(line("idle")), 1)
        self.assertIn("nothing to draw", self.err.getvalue())

    def test_a_sweep_of_rates_is_drawn_by_rate_and_not_by_percentile(self) -> None:
        self.plot(*(line("load", rate=rate, p50_ns=rate) for rate in (1e3, 1e4, 1e5)))
        (x0, y0), (x1, y1), (x2, y2) = self.points("load")
        self.assertAlmostEqual((x2 - x1) / (x1 - x0), 1, places=2)
        self.assertAlmostEqual((y2 - y1) / (y1 - y0), 1, places=2)
        self.assertFalse((self.out / "latency.svg").exists())

    def test_a_cell_takes_the_last_run_with_exactly_its_settings(self) -> None:
        def load(p50: float, **other: object) -> str:
            ratios = {"epoll-mux": {"p50_ns": 1.234}}
            usual = {"channels": 100, "rate": 5e6, "p50_ns": p50, "ratios": ratios}
            return line("load", "uring", **(usual | other))

        status, page = self.publish(
            f"before\n{marked('load')}between\n{marked('churn')}after\n",
            load(1),
            load(15_300),
            load(2, path_rtt_ns=1e6),
            load(3, wait="block"),
            load(4, size=128),
            load(5, payload=False),
        )

        self.assertEqual(status, 0)
        self.assertIn("| 100 channels, 5 M/s | 15.3 µs | 1.23 | \N{EN DASH} |", page)
        self.assertTrue(page.startswith("before\n<!-- table: load -->\n\n| `load` |"))
        self.assertTrue(page.endswith(f"between\n{marked('churn')}after\n"))
        self.assertIn("no results for load, row 1 channel, 1 M/s", self.err.getvalue())
        self.assertIn("no results for churn, which stays", self.err.getvalue())

    def test_a_row_with_no_results_keeps_its_figures(self) -> None:
        _, page = self.publish(marked("load"), line("load", rate=1e6, p50_ns=7e3))
        _, page = self.publish(page, line("load", rate=5e6, p50_ns=9e3))

        self.assertIn("| 1 channel, 1 M/s | 7 µs |", page)
        self.assertIn("| 1 channel, 5 M/s | 9 µs |", page)

    def test_a_target_against_the_peers_is_judged_by_the_faster(self) -> None:
        def against(figure: str, iceoryx2: float, aeron: float) -> dict[str, object]:
            return {"iceoryx2": {figure: iceoryx2}, "aeron-ipc": {figure: aeron}}

        source = self.out / "results.jsonl"
        rate = "records_per_s"
        lines = (
            line("pingpong", "ipc", ratios=against("p50_ns", 0.5, 1.2)),
            line("records", "ipc", ratios=against(rate, 30, 2.5)),
            line("records", "ipc", flush_every=1, ratios=against(rate, 9, 0.9)),
            line("records", "ipc", channels=100, ratios={"iceoryx2": {rate: 30}}),
        )
        source.write_text("\n".join(lines), encoding="utf-8")
        with redirect_stdout(io.StringIO()) as out:
            self.assertEqual(main([str(source), "--targets"]), 0)

        verdicts = re.findall(r"^(.*?) +ipc: .* aeron-ipc$", out.getvalue(), re.M)
        self.assertEqual(
            [" ".join(verdict.split()) for verdict in verdicts],
            ["MISSED 1.20", "met 2.50", "MISSED 0.90", "absent", "absent"],
        )

    def test_a_badly_marked_page_is_named_and_nothing_is_written(self) -> None:
        for text in ("no table", marked("load", "prose\n"), marked("unknown")):
            result = self.publish(text, line("stall", bytes_per_s=1))
            self.assertEqual(result, (1, text))
        self.assertEqual(self.err.getvalue().count("page.md: "), 3)
        self.assertFalse((self.out / "stall.svg").exists())

    def test_each_table_is_marked_once_in_the_manual(self) -> None:
        root = Path(__file__).parents[2]
        pages = (root / "README.md", root / "docs/performance.md")
        text = "".join(page.read_text(encoding="utf-8") for page in pages)
        self.assertCountEqual(re.findall(r"<!-- table: (\S+) -->", text), TABLES)
