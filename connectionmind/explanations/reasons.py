"""Paths as a sentence or two, which name what the user knows, and no other user but a friend."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from connectionmind.compiled import among
from connectionmind.graphs.graph import POPULAR_RANKS, SHARED_ITEMS_SEARCHED, Graph
from connectionmind.graphs.names import LABEL_KINDS, display_name, shortened
from connectionmind.graphs.paths import Path
from connectionmind.graphs.privacy import FEWEST_PEOPLE
from connectionmind.graphs.schema import REQUEST_RELATIONS, Kind, Relation, Stat, is_reversed
from connectionmind.wording import Sentence, Sentences, Wording

USER, ITEM, FRIEND, OWN = Kind.USER.value, Kind.ITEM.value, Relation.FRIEND.value, Relation.OTHER.value
RELATION_OF = attrgetter("relation")
BY_SIMILAR_USER = (Relation.SIMILAR_USER.value, Relation.INTERACTED.value)
LONGEST_REASON, PATHS_CITED, BEST_KNOWN_RANKS, LIKES_COMPARED = 160, 3, 5, 2000
MATTERS = 0.1
"""A sentence is said only if its paths add this share of what the strongest sentence's paths add."""


Attempt = tuple[list[Sentence], dict, tuple[int, ...]]
"""Sentences to try, the nodes of each placeholder, and the paths."""


class Clause(NamedTuple):
    text: str
    named: tuple[int, ...]
    paths: tuple[int, ...]
    """The numbers of the paths that show it to be true."""
    is_vague: bool = False


class Reasons:
    """For one user."""

    def __init__(self, graph: Graph, user: int, wording: Wording, paths: Collection[Path]) -> None:
        """`paths` are all that will be asked about, so that their similar users are looked up at once."""
        self._graph, self._user, self._wording = graph, user, wording
        self._similar = list({path[0].target for path in paths if path[0].relation == BY_SIMILAR_USER[0]})
        self._popular = Clause(wording.say("popular_now" if graph.clock else "popular"), (), ())
        self._names: dict[int, str | None] = {}
        self._sentences: dict[tuple[int, ...], Sentences] = {}

    def of(
        self,
        item: int,
        paths: Sequence[Path],
        shares: Sequence[float],
        allowed: Sequence[bool],
        pathless: str = "no_path",
    ) -> Clause:
        """From the `allowed` paths that matter. Without `shares`, all matter, in their order."""
        say, popular = self._wording.say, self._popular
        clauses = self._clauses(paths, shares, allowed)
        if not (first := next(clauses, None)):
            lacking = Clause(say("private_paths" if paths else pathless), (), ())
            return popular if is_popular(self._graph, item) else lacking
        if paths[first.paths[0]][0][1:3] == (Relation.INTERACTED, item):  # the user needs no reason for what is theirs
            return first
        # The best-known items rank high with any evidence at all, and the paths alone would hide that.
        if paths[0][0].relation not in REQUEST_RELATIONS and is_popular(self._graph, item, BEST_KNOWN_RANKS):
            return self._joined(popular, first) or first
        for clause in clauses if len({0, *first.paths}) < PATHS_CITED else ():
            second = self._as_second(first, clause, paths)
            if both := second and self._joined(first, second):
                return both
        return first

    def _as_second(self, first: Clause, clause: Clause, paths: Sequence[Path]) -> Clause | None:
        """The clause as it can follow the first, without naming anything again."""
        if not set(clause.named) & set(first.named):
            return clause if clause.named and not clause.is_vague else None
        path = paths[clause.paths[0]]
        if first.named != (path[0].target,) or paths[first.paths[0]][0].target != path[0].target:
            return None
        sentences = self._sentences_for(tuple(step.relation for step in path)).also
        return self._first_said([(sentences, {"second": (path[1].target,)}, clause.paths[:1])])

    def _joined(self, first: Clause, second: Clause) -> Clause | None:
        text, paths = (
            self._wording.say("two_sentences", first=first.text, second=second.text),
            first.paths + second.paths,
        )
        fits = len(text) <= LONGEST_REASON and len({0, *paths}) <= PATHS_CITED
        return Clause(text, first.named + second.named, paths) if fits else None

    def _clauses(self, paths: Sequence[Path], shares: Sequence[float], allowed: Sequence[bool]) -> Iterator[Clause]:
        """Strongest first, but those that name all that they speak of before the vaguer ones."""
        is_measured = bool(shares) and shares[0] > 0
        weights = shares if is_measured else [4.0**-number for number in range(len(paths))]
        groups: dict[tuple, list[int]] = defaultdict(list)
        totals: dict[tuple, float] = defaultdict(float)
        vague = []
        for number, path in enumerate(paths):
            kind = (allowed[number], *map(RELATION_OF, path))
            groups[kind].append(number)
            totals[kind] += weights[number]
        least = MATTERS * max(totals.values()) if is_measured else 0
        for kind in sorted((kind for kind in groups if kind[0] and totals[kind] >= least), key=lambda k: -totals[k]):
            shape, numbers = kind[1:], groups[kind]
            if is_measured and shape != BY_SIMILAR_USER:
                numbers = [number for number in numbers if weights[number] >= MATTERS * weights[numbers[0]]]
            clause = self._clause(shape, {number: paths[number] for number in numbers}, weights)
            if clause and (not clause.is_vague or not is_measured):
                yield clause
            elif clause:
                vague.append(clause)
        yield from sorted(vague, key=lambda clause: not clause.named)

    def _clause(self, shape: tuple[int, ...], paths: dict[int, Path], weights: Sequence[float]) -> Clause | None:
        (number, path), *others = paths.items()
        of_one, of_two, _ = self._sentences_for(shape)
        if shape == BY_SIMILAR_USER:
            shared, witnesses = self._shared(paths, weights)
            return self._first_said([(of_one, {"shared": shared[:count]}, witnesses) for count in (2, 1)])
        stops = [(step.target,) if self._may_be_named(path, place) else () for place, step in enumerate(path[:-1])]
        nodes = dict(zip(("first", "second"), stops, strict=False)) | ({"last": stops[-1]} if stops else {})
        attempts: list[Attempt] = [(of_one, nodes, (number,))]
        if of_two and (other := next((n for n, each in others if each[0].target != path[0].target), None)):
            attempts.insert(0, (of_two, {"first": (path[0].target, paths[other][0].target)}, (number, other)))
        return self._first_said(attempts)

    def _first_said(self, attempts: Sequence[Attempt]) -> Clause | None:
        """The first that names something, or else the first that can be said."""
        nameless = None
        for sentences, nodes, paths in attempts:
            for choice, sentence in enumerate(sentences):
                # An item is not described by a label where the sentence names one too.
                may_describe = "second" not in sentence.needs
                names = {need: self._listed(nodes.get(need, ()), may_describe) for need in sentence.needs}
                if all(names.values()) and len(text := sentence.filled(names)) <= LONGEST_REASON:
                    named = tuple(node for need in names for node in nodes[need])
                    if named:
                        return Clause(text, named, paths, is_vague=choice > 0)
                    nameless = nameless or Clause(text, (), paths, is_vague=True)
                    break
        return nameless

    def _listed(self, nodes: Sequence[int], may_describe: bool) -> str | None:
        """Two nodes need names of their own."""
        if len(nodes) == 1:
            return self._name(nodes[0]) or (self._described(nodes[0]) if may_describe else None)
        first, second = map(self._name, nodes) if nodes else (None, None)
        return self._wording.say("and", first=first, second=second) if first and second and first != second else None

    def _name(self, node: int) -> str | None:
        if node not in self._names:
            name = display_name(self._graph, node)
            is_label = self._graph.kinds.item(node) in LABEL_KINDS
            self._names[node] = name and (
                self._wording.say("label", name=shortened(name)) if is_label else shortened(name)
            )
        return self._names[node]

    def _described(self, item: int) -> str | None:
        """An item without a name, by its category or by a tag that the user uses."""
        graph = self._graph
        if graph.kinds.item(item) != ITEM:
            return None
        relations = np.array([Relation.IN_CATEGORY.value, Relation.TAGGED.value])
        for label in graph.read(np.full(2, item), relations, np.array([1, 8]))[1].target.tolist():
            is_tag = graph.kinds.item(label) == Kind.TAG.value
            if (not is_tag or label in self._own_tags) and (name := display_name(graph, label)):
                return self._wording.say("item_with_tag" if is_tag else "item_in_category", name=shortened(name))
        return None

    def _may_be_named(self, path: Path, place: int) -> bool:
        return self._graph.kinds.item(path[place].target) != USER or (place == 0 and path[0].relation == FRIEND)

    def _sentences_for(self, shape: tuple[int, ...]) -> Sentences:
        if shape not in self._sentences:
            steps = tuple("~" * is_reversed(code) + self._graph.hop_names[code] for code in shape)
            general = tuple("*" if code >= OWN else step for code, step in zip(shape, steps, strict=True))
            self._sentences[shape] = self._wording.sentences(steps, general)
        return self._sentences[shape]

    def _shared(self, paths: dict[int, Path], weights: Sequence[float]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The most telling of the user's items that two of these similar users both like, and those two paths."""
        sharing: dict[int, list[int]] = defaultdict(list)
        for number, path in paths.items():
            for item in self._shared_with[path[0].target]:
                sharing[item].append(number)
        pulls = {
            item: self._telling[item] * sum(weights[number] for number in numbers)
            for item, numbers in sharing.items()
            if len(numbers) >= FEWEST_PEOPLE
        }
        if not pulls:
            return (), tuple(paths)[:FEWEST_PEOPLE]
        best, *others = sorted(pulls, key=lambda item: -pulls[item])
        witnesses = sharing[best][:FEWEST_PEOPLE]
        also = next(((item,) for item in others if set(witnesses) <= set(sharing[item])), ())
        return (best, *also), tuple(witnesses)

    @cached_property
    def _telling(self) -> dict[int, float]:
        """Each item's pull in the likeness of two users. Homes and the like are left out."""
        likes = self._graph.likes(self._user, SHARED_ITEMS_SEARCHED)
        likes = likes.take(self._graph.stats[likes.target, Stat.PRIVATE.value] == 0)
        pulls = likes.strength / (self._graph.stats[likes.target, Stat.DEGREE.value] + 1) ** 0.25
        return dict(zip(likes.target.tolist(), pulls.tolist(), strict=True))

    @cached_property
    def _shared_with(self) -> dict[int, list[int]]:
        owner, items = self._graph.neighbours(np.array(self._similar), Relation.INTERACTED, LIKES_COMPARED)
        is_shared, shared = among(items, np.fromiter(self._telling, np.int32)), defaultdict(list)
        for place, item in zip(owner[is_shared].tolist(), items[is_shared].tolist(), strict=True):
            shared[self._similar[place]].append(item)
        return shared

    @cached_property
    def _own_tags(self) -> set[int]:
        return set(self._graph.follow(np.array([self._user]), Relation.USES_TAG)[1].target.tolist())


def is_popular(graph: Graph, item: int, ranks: int = POPULAR_RANKS) -> bool:
    return item in graph.best_known[:ranks] and bool(graph.stats[item, Stat.DEGREE] > 1)
