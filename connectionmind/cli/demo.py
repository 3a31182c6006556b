"""Every stage on generated data, with what came of it."""

from collections.abc import Sequence
from pathlib import Path

from connectionmind.cli.text import answer_text, explanation_text, report_text
from connectionmind.datasets import Split, split_dataset
from connectionmind.datasets.demo import generate_demo
from connectionmind.evaluation.scoring import evaluate, scorable
from connectionmind.graphs.changes import NewItem
from connectionmind.recommender import Recommender
from connectionmind.support.folders import check_destination
from connectionmind.support.metrics import mean_metrics, ranking_metrics
from connectionmind.training.settings import Settings
from connectionmind.training.stage_settings import QuerySettings

DEMO_SETTINGS = Settings(
    folds=5,
    grpo_steps=10,
    grpo_groups=8,
    sft_examples=600,
    teacher_examples=600,
    query=QuerySettings(encoder_steps=30, ranking_cases=2000),
)
PREMIERE = NewItem(
    item="premiere", title="The Silent Starship", text="Science fiction, space, slow"
)
PREMIERE_QUERY = "starship"


def run_demo(out: Path | None, stages: Sequence[str]) -> None:
    if out:
        check_destination(out)
    print(
        "The data is generated: a film club whose members, films and viewings are all made up.",
        flush=True,
    )
    split = split_dataset(generate_demo())
    model = Recommender.train(split.train, settings=DEMO_SETTINGS, stages=stages)
    print(f"\n{report_text(model.report)}")

    nodes = model.graph.nodes
    by_activity = model.model.activity_ranks.argsort()
    most_active = nodes.own_id(by_activity[0])
    typical = nodes.own_id(by_activity[len(by_activity) // 2])
    for user in (most_active, typical):
        answer = model.recommend(user, k=3)
        print(f"\n{answer_text(answer, nodes.title_of)}")

    _show_scores(model, split)
    if "viewing" in stages:
        _show_viewing(model, most_active)
    if "query" in stages:
        _show_premiere(model)
    if out:
        model.save(out)
        print(f"\nSaved to {out}. Try: connectionmind serve {out}")


def _show_scores(model: Recommender, split: Split) -> None:
    graph = model.graph
    popularity_scores = []
    for user, wanted in scorable(graph, split.test).relevant.items():
        seen = graph.seen_items(graph.nodes.number(f"user:{user}"))
        ranked = [graph.nodes.own_id(item) for item in graph.popular if item not in seen]
        popularity_scores.append(ranking_metrics(ranked, wanted))
    results = {
        "popularity": mean_metrics(popularity_scores),
        "student": evaluate(model, split.test, "student"),
        "policy": evaluate(model, split.test, "policy"),
        "routed (default)": evaluate(model, split.test),
    }
    print("\nOn the last fifth of the generated log, which training never saw:")
    print(f"  {'':18}NDCG@10  Recall@10")
    for name, scores in results.items():
        print(f"  {name:18}{scores['ndcg@10']:7.4f}{scores['recall@10']:11.4f}")


def _show_viewing(model: Recommender, user: str) -> None:
    graph = model.graph
    film = graph.nodes.own_id(graph.popular[0])
    answer = model.recommend(user, k=3, viewing=film)
    print(f"\nWhile viewing {film}:\n{answer_text(answer, graph.nodes.title_of)}")


def _show_premiere(model: Recommender) -> None:
    model.post(PREMIERE)
    print(
        f"\nNobody has watched {PREMIERE.title}, and it has no tag or category: "
        "only its text links it to the graph."
    )
    # The answers are for someone who likes the film whose text is closest.
    _, premiere_edges = model.neighbours(f"item:{PREMIERE.item}")
    _, closest_edges = model.neighbours(premiere_edges[0].target)
    liking = next(hop for hop in closest_edges if hop.relation == "interacted")
    fan = liking.target.partition(":")[2]

    titles = model.graph.nodes.title_of
    explanation = model.explain(fan, PREMIERE.item, "student")
    print(explanation_text(explanation, titles))
    answer = model.recommend(fan, k=3, query=PREMIERE_QUERY)
    print(f"\nSearching for {PREMIERE_QUERY!r}:\n{answer_text(answer, titles)}")
