"""Every stage on generated data, with what came of it."""

from pathlib import Path

from connectionmind.cli.text import answer_text, report_text
from connectionmind.datasets import split_dataset
from connectionmind.datasets.demo import generate_demo
from connectionmind.evaluation.metrics import mean_metrics, ranking_metrics
from connectionmind.evaluation.scoring import evaluate, scorable
from connectionmind.recommender import Recommender
from connectionmind.storage.folder import check_destination
from connectionmind.training.settings import Settings

DEMO_SETTINGS = Settings(folds=5, grpo_steps=10)


def run_demo(out: Path | None) -> None:
    if out:
        check_destination(out)
    print("The data is generated: a film club whose members, films and viewings are all made up.", flush=True)
    split = split_dataset(generate_demo())
    model = Recommender.train(split.train, settings=DEMO_SETTINGS)
    print(f"\n{report_text(model.report)}")

    graph = model.graph
    by_activity = model.router.ranks.argsort()
    for user in (by_activity[0], by_activity[len(by_activity) // 2]):
        print(f"\n{answer_text(model.recommend(graph.nodes.own_id(user), k=3), graph.nodes.title_of)}")

    popular = []
    for user, wanted in scorable(graph, split.test).items():
        met = graph.met_items(graph.nodes.number(f"user:{user}"))
        popular.append(ranking_metrics([graph.nodes.own_id(item) for item in graph.popular if item not in met], wanted))
    results = {
        "popularity": mean_metrics(popular),
        "student": evaluate(model, split.test, "student"),
        "policy": evaluate(model, split.test, "policy"),
        "routed (default)": evaluate(model, split.test),
    }
    print(f"\nOn the last fifth of the generated log, which training never saw:\n  {'':18}NDCG@10  Recall@10")
    for name, scores in results.items():
        print(f"  {name:18}{scores['ndcg@10']:7.4f}{scores['recall@10']:11.4f}")
    if out:
        model.save(out)
        print(f"\nSaved to {out}. Try: connectionmind serve {out}")
