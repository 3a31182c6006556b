"""A user's ranked list, from the policy's or the student's view of their scene."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, repeat
from typing import NamedTuple

import numpy as np

from connectionmind.answers.reasons import reason
from connectionmind.answers.types import Hop, Recommendation
from connectionmind.compiled import Array, strongest
from connectionmind.evidence.layout import SHORTLIST
from connectionmind.evidence.pool import Pool, Restrictions
from connectionmind.evidence.scene import Role, Scene
from connectionmind.evidence.surveyor import Surveyor
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.paths import Path
from connectionmind.graphs.schema import NO_TIME, Stat
from connectionmind.graphs.visits import LEAST_DATE
from connectionmind.policies.episode import Episode
from connectionmind.students.inference import Student, Verdict

PATHS_CITED = 3


@dataclass(frozen=True)
class Case:
    """One user's request, as far as it goes before a model is asked."""

    surveyor: Surveyor
    user: int
    restrictions: Restrictions
    pool: Pool
    scene: Scene

    @classmethod
    def of(cls, surveyor: Surveyor, user: int, restrictions: Restrictions) -> "Case":
        pool = surveyor.pool(user, restrictions)
        return cls(surveyor, user, restrictions, pool, surveyor.scene(pool))

    def evidence_paths(self, pool_indices: Array) -> list[list[tuple[Path, float]]]:
        """The strongest paths to any items of the pool, shortlisted or not."""
        scene = self.surveyor.scene(self.pool, pool_indices)
        return scene.paths(scene.rows(Role.ITEM), scene.edges.strength, PATHS_CITED)


class Entry(NamedTuple):
    item: int
    score: float
    cited: list[tuple[Path, float]]
    ranked_by: str


def top_entries(case: Case, view: Episode | Verdict, student: Student, k: int) -> list[Entry]:
    """The first `k` items. Where one source runs out the next carries on, and scores never rise."""
    entries: list[Entry] = []
    for entry in islice(_entries(case, view, student, k), k):
        rises = bool(entries) and entry.score > entries[-1].score
        entries.append(entry._replace(score=entries[-1].score) if rises else entry)
    return entries


def _entries(case: Case, view: Episode | Verdict, student: Student, k: int) -> Iterator[Entry]:
    scene, pool, graph = case.scene, case.pool, case.surveyor.graph

    def judged(by: Episode | Verdict, rows: Array) -> Iterator[Entry]:
        name = "policy" if isinstance(by, Episode) else "student"
        columns = scene.nodes[rows].tolist(), by.probabilities[rows].tolist(), by.paths(rows, PATHS_CITED)
        return map(Entry, *columns, repeat(name))

    first = view.ranked_items()
    yield from judged(view, first[:k])
    if isinstance(view, Episode):
        verdict = student.judge(scene)
        rows = verdict.ranked_items()
        yield from judged(verdict, rows[~np.isin(rows, first)][: k - len(first)])

    rest = np.flatnonzero(~np.isin(pool.items, scene.nodes[scene.rows(Role.ITEM)]))
    rest = rest[strongest(pool.prior(case.surveyor.blend)[rest], len(rest))]
    for start in range(0, len(rest), SHORTLIST):
        chunk = rest[start : start + SHORTLIST]
        for item, cited in zip(pool.items[chunk].tolist(), case.evidence_paths(chunk), strict=True):
            yield Entry(item, 0.0, cited, "evidence")

    only = case.restrictions.only
    others = graph.popular if only is None else np.unique(np.array(only, np.int32))
    others = others[~np.isin(others, np.concatenate([pool.items, case.restrictions.barred(graph, case.user)]))]
    others = others[graph.has(others)]
    for item in others[strongest(graph.stats[others, Stat.RECENT], k)].tolist():
        yield Entry(item, 0.0, [], "popularity")


def to_recommendation(graph: Graph, entry: Entry) -> Recommendation:
    paths = [path for path, _ in entry.cited]
    return Recommendation(
        item=graph.nodes.own_id(entry.item),
        title=graph.nodes.titles[entry.item],
        score=round(entry.score, 6),
        reason=reason(graph, entry.item, paths),
        paths=to_hops(graph, paths),
        path_shares=[share for _, share in entry.cited],
        ranked_by=entry.ranked_by,
    )


def to_hops(graph: Graph, paths: Sequence[Path]) -> list[list[Hop]]:
    names, relations, new = graph.nodes.names, graph.hop_names, tuple.__new__
    return [
        [
            new(Hop, (names[source], relations[relation], names[target], _rounded(weight), iso_time(time)))
            for source, relation, target, weight, time in path
        ]
        for path in paths
    ]


def _rounded(weight: float) -> float | None:
    return weight if weight.is_integer() else None if math.isnan(weight) else round(weight, 3)


def iso_time(milliseconds: int) -> str | None:
    if milliseconds == NO_TIME or abs(milliseconds) < LEAST_DATE:
        return None
    return str(np.datetime64(milliseconds // 1000, "s"))
