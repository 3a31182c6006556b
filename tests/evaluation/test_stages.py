import json
from dataclasses import replace

import polars as pl
import pytest

from connectionmind import PlanSettings, ViewingSettings
from connectionmind.datasets import ReadOptions
from connectionmind.datasets.dataset import write_csv
from connectionmind.datasets.demo import DAY, START
from connectionmind.evaluation.benchmarks import plans, queries, viewing
from connectionmind.evaluation.benchmarks.stage import StageBenchmark, write_results

CUTOFF = START + 38 * DAY


@pytest.fixture(scope="module")
def bench(city, staged_settings, tmp_path_factory):
    out = tmp_path_factory.mktemp("bench")
    settings = replace(
        staged_settings,
        viewing=ViewingSettings(
            recall_epochs=1, ranking_cases=400, validation_cases=50, fewest_steps=15
        ),
        plans=PlanSettings(examples=40, epochs=1, fewest_steps=0, learning_rate=1e-9),
    )

    def given(cases):
        write_csv(cases, out / "test.csv")
        return StageBenchmark(city.as_of(CUTOFF), out / "test.csv", ReadOptions(), out, settings)

    return given


@pytest.fixture(scope="module")
def later(city):
    return city.interactions.filter(pl.col("time") >= CUTOFF).select("user", "item", "time")


def test_the_viewing_benchmark_sets_each_stage_beside_its_parent(bench, later, tmp_path):
    cases = later.with_columns(viewing=pl.col("item").shift().over("user")).drop_nulls().head(60)
    results = viewing.run(bench(cases))
    assert {
        "plain sequence model",
        "CIDM with every addition",
        "two towers",
        "DIN",
    } < results.keys()
    whole = results["cascade, through recommend"]
    # Serving and the benchmark's own lists are two routes to one ranking.
    assert whole["ndcg@10"] == pytest.approx(results["DTIN"]["ndcg@10"], abs=0.02)
    assert whole["ndcg@10"] > results["own visits"]["ndcg@10"] > 0
    assert whole["false paths"] == 0 < whole["paths"]
    assert "DTIN: ndcg@10" in write_results(results, tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == results


def test_the_query_benchmark_compares_the_injections(bench):
    cases = pl.DataFrame(
        [(f"member-{n}", "PUB ", f"Pub-{(n + 1) % 4}-0") for n in range(8)],
        ["user", "query", "item"],
        orient="row",
    )
    results = queries.run(bench(cases))
    assert {name.partition(", ")[2] for name in results} >= {
        "gate",
        "input",
        "output",
        "none",
        "cosine alone",
    }
    assert results["exact match"]["cases"] == 8 and results["exact match"]["ndcg@10"] > 0.2
    assert results["through recommend"]["false paths"] == 0 < results["through recommend"]["paths"]


def test_the_plan_benchmark_runs_every_variant(bench, later):
    results = plans.on_check_ins(bench(later.head(60)), None)
    defaults = ["the default, step by step", "the default, as whole plans"]
    assert list(results) == [
        "real days",
        "Markov chain",
        *plans.SUPERVISED,
        *plans.PREFERENCES,
        *defaults,
    ]
    assert results["Markov chain"]["acc@1"] > 0.4
    # These models learn nothing, and the guard still gives each case a plan to score.
    assert [results["PICD"][name] for name in ("raw validity", "latent validity")] == [0, 0]
    assert (
        results["PICD"]["nes"] > 0 and results["PICD"]["acc@1"] < results["Markov chain"]["acc@1"]
    )
