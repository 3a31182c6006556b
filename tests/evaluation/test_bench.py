import json
import os
import sys
from functools import partial
from itertools import islice

import numpy as np
import polars as pl
import pytest

from connectionmind import Dataset, Hop, split_dataset
from connectionmind.errors import ModelError
from connectionmind.evaluation import baselines
from connectionmind.evaluation.audit import Audit
from connectionmind.evaluation.benchmarks import runner
from connectionmind.evaluation.benchmarks.hybrid import mixes
from connectionmind.evaluation.benchmarks.quality import paired_difference
from connectionmind.evaluation.benchmarks.rankings import HeldOut, tuned_baseline
from connectionmind.evaluation.sasrec import sasrec
from connectionmind.graphs import build_graph
from connectionmind.support import cache
from connectionmind.support.metrics import ranking_metrics
from tests.chat_server import chat_server
from tests.support import QUICK_TOML, pairs, rich_dataset


def test_metrics_of_a_worked_example():
    metrics = ranking_metrics(list("xayb"), set("abc"))
    assert metrics["ndcg@10"] == pytest.approx((0.63093 + 0.43068) / (1 + 0.63093 + 0.5), abs=1e-5)
    assert (metrics["recall@5"], metrics["precision@5"]) == (2 / 3, 2 / 5)


@pytest.mark.parametrize("shape", [(12, 30), (30, 12)])
def test_ease_is_the_published_closed_form_on_either_side(shape):
    users, items = np.nonzero(np.random.default_rng(0).random(shape) < 0.4)
    graph = build_graph(Dataset.from_frames({"user": users, "item": items}))
    likes = baselines.binary_likes(graph).toarray().astype(float)
    ((settings, fit),) = islice(baselines.ease(graph), 1)
    inverse = np.linalg.inv(likes.T @ likes + settings["regularisation"] * np.eye(likes.shape[1]))
    expected = likes @ (np.eye(len(inverse)) - inverse / inverse.diagonal())
    assert fit()(np.arange(len(likes)))[likes == 0] == pytest.approx(expected[likes == 0])


def test_the_bootstrap_is_paired():
    noisy = np.random.default_rng(0).random(200)
    assert paired_difference(noisy + 0.01, noisy)["low"] == pytest.approx(0.01)
    assert paired_difference(noisy[::-1] + 0.01, noisy)["low"] < 0


def test_mixes_send_the_heaviest_users_first():
    costs = {
        "policy": {
            "ndcg@10": list(range(20)),
            "seconds": [0.03] * 20,
            "edges": [50] * 20,
            "tokens": [100] * 20,
        },
        "student": {
            "ndcg@10": [0] * 20,
            "seconds": [0.01] * 20,
            "edges": [40] * 20,
            "tokens": [0] * 20,
        },
    }
    row = mixes(costs, activity=np.linspace(1, 0.05, 20))[2]
    assert [
        row[name] for name in ("share", "ndcg@10", "tokens", "edges", "mean_ms")
    ] == pytest.approx([0.1, 37 / 20, 10, 41, 12])


def test_the_audit_catches_false_paths():
    audit = Audit(Dataset.from_frames(pairs("ann:a bob:a,b cy:c")))
    true = [Hop("user:ann", "similar_user", "user:bob"), Hop("user:bob", "interacted", "item:b")]
    assert audit.is_true("ann", "b", true)
    assert not audit.is_true("ann", "b", true[1:])
    assert not audit.is_true("ann", "b", [true[0]._replace(relation="friend"), true[1]])
    assert not audit.is_true(
        "ann",
        "c",
        [Hop("user:ann", "similar_user", "user:cy"), Hop("user:cy", "interacted", "item:c")],
    )


def test_the_whole_benchmark_runs_and_then_resumes(cli, tmp_path, monkeypatch):
    rich_dataset(60).write_csv(tmp_path / "log")
    (tmp_path / "quick.toml").write_text(QUICK_TOML)
    command = [
        "bench",
        tmp_path / "log",
        "--out",
        tmp_path / "out",
        "--settings",
        tmp_path / "quick.toml",
    ]
    status, _, progress = cli(*command)
    assert status == 0, progress
    first = (tmp_path / "out/results.json").read_text()
    results = json.loads(first)
    methods = results["quality"]["methods"]
    assert set(methods) == {*baselines.BASELINES, "Student", "Policy", "Hybrid"}
    assert [
        row["ndcg@10"] for row in results["hybrid"] if (row["share"], row["budget"]) == (1, 64)
    ] == pytest.approx([methods["Policy"]["ndcg@10"]] * 2)
    assert results["ablations"]["The kept policy"]["test"] == pytest.approx(
        methods["Policy"]["ndcg@10"], abs=1e-3
    )
    assert results["ablations"]["Student distilled"]["test"] == pytest.approx(
        methods["Student"]["ndcg@10"], abs=1e-3
    )
    for route in results["explanations"].values():
        assert route["false_paths"] == 0 < route["paths"]
        assert route["rank_drop"]["cited"] > route["rank_drop"]["others"]
    report = (tmp_path / "out/report.html").read_text()
    assert (
        report.count("data:image/svg+xml") == 3 and f"{methods['EASE']['recall@20']:.4f}" in report
    )

    for work in (
        "Training",
        "tuned_baseline",
        "model_rankings",
        "measure_costs",
        "measure_explanations",
    ):
        monkeypatch.setattr(runner, work, lambda *_: pytest.fail("finished work was done again"))
    assert cli(*command)[0] == 0
    assert (tmp_path / "out/results.json").read_text() == first
    monkeypatch.setattr(cache, "_source_digest", lambda: "after an edit to a reward")
    with pytest.raises(pytest.fail.Exception, match="done again"):
        cli(*command)


def test_a_run_is_followed_until_validation_stops_improving(split):
    held_out, fitted = HeldOut(split, 50), []
    right = np.zeros((len(held_out.graph.kinds),) * 2)
    for user, wanted in zip(held_out.nodes, held_out.relevant.values(), strict=True):
        right[user, held_out.graph.nodes.known("item", list(wanted))] = 1
    right = right[:, held_out.graph.of_kind(1)]

    def peaking(graph):
        def fit(steps):
            fitted.append(steps)
            return lambda users: (
                right[users] * (np.arange(len(users)) < 50 - 5 * abs(steps - 7))[:, None]
            )

        return (({"steps": steps}, partial(fit, steps)) for steps in range(1000))

    assert tuned_baseline(peaking, held_out, held_out)["settings"] == {"steps": 7}
    assert fitted == [*range(10), 7]


def test_sasrec_learns_an_order_that_popularity_cannot():
    if "CONNECTIONMIND_RECTOOLS" not in os.environ:
        pytest.skip("CONNECTIONMIND_RECTOOLS names no Python with RecTools")
    rows = [(user, (user + turn) % 40, turn) for user in range(200) for turn in range(6)]
    log = Dataset.from_frames(pl.DataFrame(rows, ["user", "item", "time"], orient="row"))
    held_out = HeldOut(split_dataset(log, protocol="leave-one-out"), 200)
    (_, fit), *_ = islice(sasrec(os.environ["CONNECTIONMIND_RECTOOLS"], held_out.graph), 1, 2)
    firsts = held_out.graph.of_kind(1)[fit()(held_out.nodes).argmax(axis=1)]
    hits = [
        held_out.graph.nodes.own_id(item) in wanted
        for item, wanted in zip(firsts, held_out.relevant.values(), strict=True)
    ]
    assert np.mean(hits) > 0.8


def test_a_python_without_rectools_is_named(split):
    with pytest.raises(ModelError, match="must have RecTools"):
        next(sasrec(sys.executable, build_graph(split.train)))[1]()


def test_bench_takes_a_chat_model_and_a_baseline_of_ones_own(cli, tmp_path, monkeypatch):
    rich_dataset(60).write_csv(tmp_path / "log")
    (tmp_path / "quick.toml").write_text(QUICK_TOML)
    (tmp_path / "mine.py").write_text(
        "from connectionmind.evaluation.baselines import popular\n"
        "def mine(graph):\n    return popular(graph)\n"
    )
    monkeypatch.setattr(runner, "BASELINES", {})
    command = ["bench", tmp_path / "log", "--out", tmp_path, "--settings", tmp_path / "quick.toml"]
    command += [
        "--skip=ablations",
        "--skip=hybrid",
        "--skip=explanations",
        "--baseline",
        f"{tmp_path}/mine.py:mine",
    ]
    with chat_server(lambda prompt: "stop") as (url, requests):
        assert cli(*command, "--backend", url, "--backend-model", "any")[0] == 0
    results = json.loads((tmp_path / "results.json").read_text())
    methods = results["quality"]["methods"]
    assert len(requests) == results["test_users"] and results["quality"]["best_baseline"] == "mine"
    assert methods["Policy"]["ndcg@10"] < methods["Student"]["ndcg@10"]
