"""What `plot` draws of the benchmark's lines."""

import io
import json
import tempfile
import unittest
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from xml.etree import ElementTree

from plotting.command import main


def line(scenario: str, backend: str = "uring", **fields: object) -> str:
    usual = {"channels": 1, "size": 64, "wait": "spin"}
    return json.dumps({"scenario": scenario, "backend": backend, **usual, **fields})


class Plot(unittest.TestCase):
    def setUp(self) -> None:
        self.out = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.err = io.StringIO()

    def plot(self, *lines: str) -> int:
        source = self.out / "results.jsonl"
        source.write_text("\n".join(lines), encoding="utf-8")
        with redirect_stdout(io.StringIO()), redirect_stderr(self.err):
            return main([str(source), "--out", str(self.out)])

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
