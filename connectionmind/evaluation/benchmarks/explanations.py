"""Whether cited paths are true, recent, varied, and what the ranking really rests on."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from connectionmind.answers.hops import Hop
from connectionmind.answers.results import Answer
from connectionmind.answers.router import Route
from connectionmind.evaluation.audit import Audit, Link
from connectionmind.policies import play
from connectionmind.recommender import Recommender
from connectionmind.support.progress import track
from connectionmind.support.wording import Wording

MOST_USERS = 1000
DELETION_USERS = 200
"""For this many of them, edges are deleted to see how far an item falls."""
LOWEST_RANK = 100
"""An item that falls further counts as being here."""


class RankDrops(NamedTuple):
    """The places that one item loses without its cited edges, and without as many others."""

    cited: int
    others: int
    """These edges are drawn from all that the walk read."""
    rivals: int
    """These are drawn from the paths that were cited for the user's other items."""


def measure_explanations(
    model: Recommender, audit: Audit, users: Sequence[str], route: Route
) -> dict[str, Any]:
    random = np.random.default_rng(0)
    sample = random.permutation(users)[:MOST_USERS].tolist()
    answers = list(model.recommend_many(sample, 10, route))
    entries = [entry for answer in answers for entry in answer]

    verdicts = []
    hops: list[Hop] = []
    for answer in answers:
        for entry in answer:
            for path in entry.paths:
                verdicts.append(audit.is_true(str(answer.user), entry.item, path))
                hops.extend(path)

    explained = [answer for answer in answers if any(entry.paths for entry in answer)]
    tracked = track(explained[:DELETION_USERS], "deletions", DELETION_USERS)
    drops = [_rank_drops(model, answer, route, random) for answer in tracked]
    return {
        "paths": len(verdicts),
        "false_paths": verdicts.count(False),
        "items_with_path": _mean([bool(entry.paths) for entry in entries]),
        **_wording(answers),
        "evidence_carried": _mean([sum(entry.path_shares) for entry in entries if entry.paths]),
        **_variety(explained),
        "recency": _recency(model, hops),
        "rank_drop": {
            "cited": _mean([drop.cited for drop in drops]),
            "others": _mean([drop.others for drop in drops]),
            "rivals": _mean([drop.rivals for drop in drops]),
        },
    }


def _wording(answers: Sequence[Answer]) -> dict[str, float | None]:
    """An item that is only called popular is not expected to name anything."""
    entries = [entry for answer in answers for entry in answer]
    wording = Wording()
    only_popular = {wording.say("popular"), wording.say("popular_now")}
    reason_counts = [len({entry.reason for entry in answer}) for answer in answers]
    has_a_name = [bool(entry.named) for entry in entries if entry.reason not in only_popular]
    return {
        "distinct_reasons": _mean(reason_counts),
        "longest_reason": max((len(entry.reason) for entry in entries), default=None),
        "reasons_with_a_name": _mean(has_a_name),
    }


def _variety(answers: Sequence[Answer]) -> dict[str, float | None]:
    """How much the leading paths of one answer's items differ from each other."""
    first_hop_counts = []
    shape_counts = []
    for answer in answers:
        leading = [entry.paths[0] for entry in answer if entry.paths]
        first_hop_counts.append(len({path[0].target for path in leading}))
        shapes = {tuple(hop.relation for hop in path) for path in leading}
        shape_counts.append(len(shapes))
    return {"distinct_first_hops": _mean(first_hop_counts), "distinct_shapes": _mean(shape_counts)}


def _rank_drops(
    model: Recommender, answer: Answer, route: Route, random: np.random.Generator
) -> RankDrops:
    """For one of the answer's explained items, drawn at random."""
    user = str(answer.user)
    rank = int(random.choice([rank for rank, entry in enumerate(answer) if entry.paths]))
    chosen = answer.items[rank]
    cited = _links_of(chosen.paths)
    others = _links_read(model, user, route, 4 * len(cited), random)
    rivals = sorted(_links_of([path for entry in answer for path in entry.paths]))
    rivals = [rivals[place] for place in random.permutation(len(rivals))]

    def as_many_uncited(links: Sequence[Link]) -> list[Link]:
        uncited = [link for link in links if link not in cited and link[::-1] not in cited]
        return uncited[: len(cited)]

    def drop_without(links: Collection[Link]) -> int:
        items = [entry.item for entry in model.recommend(user, LOWEST_RANK, route, without=links)]
        new_rank = items.index(chosen.item) if chosen.item in items else LOWEST_RANK
        return new_rank - rank

    return RankDrops(
        cited=drop_without(cited),
        others=drop_without(as_many_uncited(others)),
        rivals=drop_without(as_many_uncited(rivals)),
    )


def _links_of(paths: Sequence[Sequence[Hop]]) -> set[Link]:
    return {(hop.source, hop.relation, hop.target) for path in paths for hop in path}


def _links_read(
    model: Recommender, user: str, route: Route, count: int, random: np.random.Generator
) -> list[Link]:
    """A sample of the edges that the user's walk reads."""
    policy = model.load_policy() if route == "policy" else model.model.student
    (walk,) = play(policy, [model.environment.reset(user)])
    edges = walk.edges.take(random.permutation(len(walk.edges.target))[:count])
    names = model.graph.nodes.names
    relations = model.graph.relations
    return [
        (names[source], relations[relation], names[target])
        for source, relation, target in zip(edges.source, edges.relation, edges.target, strict=True)
    ]


def _recency(model: Recommender, hops: Sequence[Hop]) -> float | None:
    """Where the cited interactions lie among all of them: 0 is oldest, 0.5 typical, 1 newest."""
    all_times = np.sort(model.model.dataset.interactions["time"].drop_nulls().to_numpy())
    cited = [hop.time for hop in hops if hop.relation == "interacted" and hop.time]
    cited_times = np.array(cited, "datetime64[ms]").astype(np.int64)
    quantiles = np.searchsorted(all_times, cited_times) / max(len(all_times), 1)
    return _mean(quantiles.tolist())


def _mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if len(values) else None
