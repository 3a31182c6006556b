"""Clauses as a sentence or two, which name what the user knows, and no other user but a friend."""

import weakref
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from connectionmind.answers.clauses import (
    BEST_KNOWN,
    BY_SIMILAR_USER,
    FIRST,
    OBSCURE,
    OWN_RECORD,
    PATH,
    SECOND,
    SHAPE,
    relations_in,
)
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.names import display_name, is_label, name_of, shortened
from connectionmind.graphs.nodes import Column, Remembered
from connectionmind.graphs.schema import Kind, Relation, is_reversed
from connectionmind.support.arrays import NONE
from connectionmind.support.wording import Sentence, Sentences, Wording

LONGEST_REASON = 160
PATHS_CITED = 3
TAGS_TRIED = 8
Clause = list[int]
"""A row of `clauses_of`."""
Said = tuple[str, tuple[int, ...], tuple[int, ...], bool]
"""Some text, the nodes that it names, the paths that show it to be true, and whether it is vague."""


class Phrasebook:
    """The words for one wording's nodes and shapes. It lasts until a title changes."""

    def __init__(self, graph: Graph, wording: Wording) -> None:
        self.names = Remembered(partial(_name, wording, graph.nodes.names, graph.nodes.titles))
        self.sentences = Remembered(partial(_sentences, wording, graph.hop_names))
        self.popular: Said = wording.say("popular_now" if graph.clock else "popular"), (), (), False
        self.two_names = wording.word("and")
        self.two_sentences = wording.word("two_sentences")


def _name(wording: Wording, names: Column, titles: Column, node: int) -> str | None:
    if node == NONE or not (name := name_of(names[node], titles[node])):
        return None
    return wording.say("label", name=shortened(name)) if is_label(names[node]) else shortened(name)


def _sentences(wording: Wording, hop_names: dict[int, str], shape: int) -> Sentences:
    relations = relations_in(shape)
    steps = tuple("~" * is_reversed(code) + hop_names[code] for code in relations)
    general = tuple("*" if code >= Relation.OTHER else step for code, step in zip(relations, steps, strict=True))
    return wording.sentences(steps, general)


class Reasons:
    """For one user."""

    def __init__(self, graph: Graph, user: int, wording: Wording) -> None:
        self._graph = graph
        self._user = user
        self._wording = wording
        if wording not in graph.nodes.phrasebooks:
            graph.nodes.phrasebooks[wording] = Phrasebook(graph, wording)
        self._book: Phrasebook = graph.nodes.phrasebooks[wording]
        if wording not in graph.descriptions:
            graph.descriptions[wording] = Remembered(partial(_descriptions, weakref.proxy(graph), wording))
        self._descriptions = graph.descriptions[wording]

    def of(self, clauses: Sequence[Clause], is_measured: bool, fame: int, otherwise: str) -> Said:
        """Of one item. `otherwise` names the wording for one that has no clause and is not popular."""
        choices = self._sayable(clauses, is_measured)
        first, first_clause = next(choices, (None, []))
        if first is None:
            return (self._wording.say(otherwise), (), (), False) if fame == OBSCURE else self._book.popular
        if first_clause[SHAPE] == OWN_RECORD:  # the user needs no reason for what is theirs
            return first
        # The best-known items rank high with any evidence at all, and the paths alone would hide that.
        if fame == BEST_KNOWN:
            return self._joined(self._book.popular, first) or first
        if len({0, *first[2]}) < PATHS_CITED:
            for said, clause in choices:
                second = self._as_second(first, first_clause, said, clause)
                if both := second and self._joined(first, second):
                    return both
        return first

    def _sayable(self, clauses: Sequence[Clause], is_measured: bool) -> Iterator[tuple[Said, Clause]]:
        """Strongest first, but those that name all that they speak of before the vaguer ones."""
        vague = []
        for clause in clauses:
            if said := self._said(clause):
                if said[3] and is_measured:
                    vague.append((said, clause))
                else:
                    yield said, clause
        yield from sorted(vague, key=lambda each: not each[0][1])

    def _said(self, clause: Clause) -> Said | None:
        """The first sentence that names something, or else the first that can be said."""
        _, shape, path, other_path, first, second, last, other_first = clause
        of_one, of_two, _ = self._book.sentences[shape]
        both_paths = (path,) if other_path == NONE else (path, other_path)
        if shape == BY_SIMILAR_USER:
            fuller = self._first_said(of_one, {"shared": (first, other_first)}, both_paths)
            if fuller and fuller[1]:
                return fuller
            plainer = self._first_said(of_one, {"shared": (first,)}, both_paths)
        else:
            has_two = of_two and other_path != NONE
            fuller = self._first_said(of_two, {"first": (first, other_first)}, both_paths) if has_two else None
            if fuller and fuller[1]:
                return fuller
            plainer = self._first_said(of_one, {"first": (first,), "second": (second,), "last": (last,)}, (path,))
        return plainer if plainer and plainer[1] else fuller or plainer

    def _first_said(
        self, sentences: Sequence[Sentence], nodes: dict[str, tuple[int, ...]], paths: tuple[int, ...]
    ) -> Said | None:
        """The first of the sentences whose placeholders all have `nodes` with names, and that is short enough."""
        for choice, sentence in enumerate(sentences):
            names = {}
            named: tuple[int, ...] = ()
            for need in sentence.needs:
                names[need] = need in nodes and self._listed(nodes[need], sentence)
                if not names[need]:
                    break
                named += nodes[need]
            else:
                text = sentence.format % names
                if len(text) <= LONGEST_REASON:
                    return text, named, paths, choice > 0 or not named
        return None

    def _listed(self, nodes: tuple[int, ...], sentence: Sentence) -> str | None:
        first = self._book.names[nodes[0]]
        if len(nodes) == 1:
            # An item is not described by a label where the sentence names one too.
            return first or (None if "second" in sentence.needs else self._described(nodes[0]))
        second = self._book.names[nodes[1]]
        if first and second and first != second:
            return self._book.two_names.format % {"first": first, "second": second}
        return None

    def _as_second(self, first: Said, first_clause: Clause, said: Said, clause: Clause) -> Said | None:
        """What was said, as it can follow the first without naming anything again."""
        _, named, _, is_vague = said
        if set(named).isdisjoint(first[1]):
            return said if named and not is_vague else None
        if first[1] != (clause[FIRST],) or BY_SIMILAR_USER in (first_clause[SHAPE], clause[SHAPE]):
            return None
        if first_clause[FIRST] != clause[FIRST]:
            return None
        return self._first_said(
            self._book.sentences[clause[SHAPE]].also, {"second": (clause[SECOND],)}, (clause[PATH],)
        )

    def _joined(self, first: Said, second: Said) -> Said | None:
        text = self._book.two_sentences.format % {"first": first[0], "second": second[0]}
        paths = first[2] + second[2]
        if len(text) > LONGEST_REASON or len({0, *paths}) > PATHS_CITED:
            return None
        return text, first[1] + second[1], paths, False

    def _described(self, item: int) -> str | None:
        """An item without a name, by its category or by a tag that the user uses."""
        for tag, description in self._descriptions[item] if item != NONE else ():
            if tag == NONE or tag in self._own_tags:
                return description
        return None

    @cached_property
    def _own_tags(self) -> set[int]:
        return set(self._graph.neighbours(np.array([self._user]), Relation.USES_TAG)[1].tolist())


def _descriptions(graph: Graph, wording: Wording, item: int) -> list[tuple[int, str]]:
    """By its category, and then by each of its tags. Each comes with its tag, or with NONE."""
    if graph.kinds.item(item) != Kind.ITEM:
        return []
    relations = np.array([Relation.IN_CATEGORY.value, Relation.TAGGED.value])
    descriptions = []
    for label in graph.read(np.full(2, item), relations, np.array([1, TAGS_TRIED]))[1].target.tolist():
        if name := display_name(graph, label):
            is_tag = graph.kinds.item(label) == Kind.TAG
            word = "item_with_tag" if is_tag else "item_in_category"
            descriptions.append((label if is_tag else NONE, wording.say(word, name=shortened(name))))
    return descriptions
