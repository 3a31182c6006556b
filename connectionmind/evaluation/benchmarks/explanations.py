"""Whether cited paths are true, recent, varied, and what the ranking really rests on."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from connectionmind.answers.results import Answer, Hop
from connectionmind.answers.router import Route
from connectionmind.evaluation.audit import Audit
from connectionmind.policies import play
from connectionmind.recommender import Recommender
from connectionmind.support.progress import track
from connectionmind.support.wording import Wording

USERS, DELETION_USERS, DEEPEST = 1000, 200, 100
Link = tuple[str, str, str]


def measure_explanations(
    model: Recommender, audit: Audit, users: Sequence[str], route: Route
) -> dict[str, Any]:
    random = np.random.default_rng(0)
    answers = list(model.recommend_many(random.permutation(users)[:USERS].tolist(), 10, route))
    entries = [(str(answer.user), entry) for answer in answers for entry in answer]
    verdicts = [
        audit.is_true(user, entry.item, path) for user, entry in entries for path in entry.paths
    ]
    explained = [answer for answer in answers if any(entry.paths for entry in answer)]
    leading = [[entry.paths[0] for entry in answer if entry.paths] for answer in explained]
    drops = np.array(
        [
            _drops(model, answer, route, random)
            for answer in track(explained[:DELETION_USERS], "deletions", DELETION_USERS)
        ]
    )
    return {
        "paths": len(verdicts),
        "false_paths": verdicts.count(False),
        "items_with_path": _mean([bool(entry.paths) for _, entry in entries]),
        **_wording(answers),
        "evidence_carried": _mean([sum(entry.path_shares) for _, entry in entries if entry.paths]),
        "distinct_first_hops": _mean(
            [len({path[0].target for path in paths}) for paths in leading]
        ),
        "distinct_shapes": _mean(
            [len({tuple(hop.relation for hop in path) for path in paths}) for paths in leading]
        ),
        "recency": _recency(
            model, [hop for _, entry in entries for path in entry.paths for hop in path]
        ),
        "rank_drop": {
            name: _mean(drops.reshape(-1, 3)[:, n].tolist())
            for n, name in enumerate(("cited", "others", "rivals"))
        },
    }


def _wording(answers: Sequence[Answer]) -> dict[str, float | None]:
    """An item that is only called popular is not expected to name anything."""
    entries = [entry for answer in answers for entry in answer]
    popular = set(map(Wording().say, ("popular", "popular_now")))
    return {
        "distinct_reasons": _mean([len({entry.reason for entry in answer}) for answer in answers]),
        "longest_reason": max((len(entry.reason) for entry in entries), default=None),
        "reasons_with_a_name": _mean(
            [bool(entry.named) for entry in entries if entry.reason not in popular]
        ),
    }


def _drops(
    model: Recommender, answer: Answer, route: Route, random: np.random.Generator
) -> list[int]:
    """How far one explained item falls without its cited edges, and without as many others.

    The others are drawn from all that the walk read, and then from the paths cited for the user's other items.
    """
    user, graph = str(answer.user), model.graph
    rank = random.choice([rank for rank, entry in enumerate(answer) if entry.paths])
    item = answer.items[rank].item
    cited = {hop[:3] for path in answer.items[rank].paths for hop in path}
    (walk,) = play(
        model.load_policy() if route == "policy" else model.model.student,
        [model.environment.reset(user)],
    )
    drawn, names = (
        walk.edges.take(random.permutation(len(walk.edges.target))[: 4 * len(cited)]),
        graph.nodes.names,
    )
    others = [(names[a], graph.relations[r], names[b]) for a, r, b in zip(*drawn[:3], strict=True)]
    rivals = sorted({hop[:3] for entry in answer for path in entry.paths for hop in path})

    def uncited(links: Sequence[Link]) -> list[Link]:
        return [link for link in links if link not in cited and link[::-1] not in cited][
            : len(cited)
        ]

    def drop(links: Collection[Link]) -> int:
        items = [entry.item for entry in model.recommend(user, DEEPEST, route, without=links)]
        return (items.index(item) if item in items else DEEPEST) - int(rank)

    return [
        drop(cited),
        drop(uncited(others)),
        drop(uncited([rivals[n] for n in random.permutation(len(rivals))])),
    ]


def _recency(model: Recommender, hops: Sequence[Hop]) -> float | None:
    """Where cited interactions lie among all interactions: 0 the oldest, 0.5 typical, 1 the newest."""
    every = np.sort(model.model.dataset.interactions["time"].drop_nulls().to_numpy())
    cited = np.array(
        [hop.time for hop in hops if hop.relation == "interacted" and hop.time], "datetime64[ms]"
    )
    return _mean((np.searchsorted(every, cited.astype(np.int64)) / max(len(every), 1)).tolist())


def _mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if len(values) else None
