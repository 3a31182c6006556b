"""What a training tells the person who runs it."""

import html
import io
import logging
import re
import sys
from importlib.metadata import version

from connectionmind import Recommender
from connectionmind.cli.text import report_text
from connectionmind.support import progress
from tests.support import QUICK


def test_the_summary_names_the_labels_the_examples_and_the_intervals(model):
    said = report_text(model.report)
    assert "what users chose after a cutoff in time" in said and "time limit" not in said
    assert f"validated on {model.report['examples']['validation']} examples" in said
    mean, low, high = map(
        float, re.search(r"  rule +([\d.]+) +([\d.]+) to ([\d.]+)", said).groups()
    )
    assert low < mean == round(model.report["validation_ndcg@10"]["rule"], 4) < high


def test_the_summary_names_the_phases_that_a_time_limit_cut_short(split):
    report = Recommender.train(split.train, settings=QUICK, minutes=1e-4).report
    assert {"examples", "ranker", "pretraining", "grpo"} <= set(report["cut_short"])
    assert "The time limit cut these phases short: examples, ranker" in report_text(report)


def test_the_report_is_one_page_that_needs_nothing_else(city_folder, city_model, cli, tmp_path):
    assert cli("report", city_folder, "--out", tmp_path / "report.html")[0] == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.findall("<h2>(.*)</h2>", page) == [
        "The data",
        "The protocol",
        "The phases",
        "The curves",
        "Sample answers",
    ]
    assert page.count("<polyline") >= 3 and "<script" not in page and "http" not in page
    samples = re.findall(r"3 items for user (member-\d+)", page)
    assert len(samples) == 3 and set(re.findall(r"member-\d+", page)) == set(samples)
    assert html.escape(city_model.recommend(samples[0])[0].reason) in page


def test_a_terminal_gets_a_bar_and_a_log_gets_lines(monkeypatch, caplog):
    monkeypatch.setattr(progress, "SECONDS_BEFORE_A_BAR", 0)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    caplog.set_level(logging.INFO, "connectionmind")
    for is_terminal in (True, False):
        monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
        stream.isatty = lambda is_terminal=is_terminal: is_terminal
        assert list(progress.track(range(3), "walks", 3)) == [0, 1, 2]
        assert (
            ("walks:   0%|" in stream.getvalue())
            == is_terminal
            == ("walks: 2 of 3" not in caplog.text)
        )


def test_the_version_is_printed(cli):
    assert cli("--version")[:2] == (0, f"connectionmind {version('connectionmind')}\n")
