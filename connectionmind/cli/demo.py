"""Every stage on generated data, with what came of it."""

from collections.abc import Sequence
from pathlib import Path

from connectionmind.cli.text import answer_text, explanation_text, report_text
from connectionmind.datasets import split_dataset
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


def _show_premiere(model: Recommender) -> None:
    model.post(PREMIERE)
    print(
        f"\nNobody has watched {PREMIERE.title}, and it has no tag or category: only its text links it to the graph."
    )
    neighbour = model.neighbours(f"item:{PREMIERE.item}")[1][0].target
    fan = next(
        hop.target for hop in model.neighbours(neighbour)[1] if hop.relation == "interacted"
    ).partition(":")[2]
    titles = model.graph.nodes.title_of
    print(explanation_text(model.explain(fan, PREMIERE.item, "student"), titles))
    print(
        f"\nSearching for {PREMIERE_QUERY!r}:\n{answer_text(model.recommend(fan, k=3, query=PREMIERE_QUERY), titles)}"
    )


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

    graph = model.graph
    by_activity = model.model.activity_ranks.argsort()
    for user in (by_activity[0], by_activity[len(by_activity) // 2]):
        print(
            f"\n{answer_text(model.recommend(graph.nodes.own_id(user), k=3), graph.nodes.title_of)}"
        )

    popular = []
    for user, wanted in scorable(graph, split.test).relevant.items():
        seen = graph.seen_items(graph.nodes.number(f"user:{user}"))
        popular.append(
            ranking_metrics(
                [graph.nodes.own_id(item) for item in graph.popular if item not in seen], wanted
            )
        )
    results = {
        "popularity": mean_metrics(popular),
        "student": evaluate(model, split.test, "student"),
        "policy": evaluate(model, split.test, "policy"),
        "routed (default)": evaluate(model, split.test),
    }
    print(
        f"\nOn the last fifth of the generated log, which training never saw:\n  {'':18}NDCG@10  Recall@10"
    )
    for name, scores in results.items():
        print(f"  {name:18}{scores['ndcg@10']:7.4f}{scores['recall@10']:11.4f}")
    user = graph.nodes.own_id(by_activity[0])
    if "viewing" in stages:
        film = graph.nodes.own_id(graph.popular[0])
        print(
            f"\nWhile viewing {film}:\n{answer_text(model.recommend(user, k=3, viewing=film), graph.nodes.title_of)}"
        )
    if "query" in stages:
        _show_premiere(model)
    if out:
        model.save(out)
        print(f"\nSaved to {out}. Try: connectionmind serve {out}")
