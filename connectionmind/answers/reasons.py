"""Clauses as a sentence or two, which name what the user knows, and no other user but a friend."""

from functools import partial

from connectionmind.answers.clause_nodes import BY_SIMILAR_USER, OWN_RECORD, SHAPE, relations_in
from connectionmind.answers.clauses import BEST_KNOWN, OBSCURE
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.names import is_label, name_of, shortened
from connectionmind.graphs.nodes import Column, Remembered
from connectionmind.graphs.privacy import FEWEST_PEOPLE
from connectionmind.graphs.schema import Relation, is_reversed
from connectionmind.support.arrays import NONE
from connectionmind.support.wording import ShapeSentences, Wording

LONGEST_REASON = 160
Clause = list[int]
"""A row of `clauses_of`."""
Said = tuple[str, tuple[int, ...], tuple[int, ...]]
"""Some text, the nodes that it names, and the paths that show it to be true."""


class Phrasebook:
    """The words for one wording's nodes and shapes. It lasts until a title changes."""

    def __init__(self, graph: Graph, wording: Wording) -> None:
        nodes = graph.nodes
        self._wording = wording
        self._names = Remembered(partial(_name, wording, nodes.names, nodes.titles))
        self._descriptions = Remembered(partial(_description, wording, nodes.names, nodes.titles))
        self._sentences = Remembered(partial(_sentences, wording, graph.hop_names))
        self._popular: Said = wording.say("popular_now" if graph.clock else "popular"), (), ()
        self._two_names = wording.word("and").format
        self._two_sentences = wording.word("two_sentences").format

    @staticmethod
    def of(graph: Graph, wording: Wording) -> "Phrasebook":
        books = graph.nodes.phrasebooks
        if wording not in books:
            books[wording] = Phrasebook(graph, wording)
        return books[wording]

    def reason(self, item: int, first: Clause, second: Clause, fame: int) -> Said | None:
        """None for an item that has no clause and is not popular."""
        said = self._said(item, first) if first[SHAPE] != NONE else None
        if said is None:
            return None if fame == OBSCURE else self._popular
        # The best-known items rank high with any evidence at all, and the paths alone would hide that.
        if fame == BEST_KNOWN and first[SHAPE] != OWN_RECORD:
            return self._joined(self._popular, said) or said
        more = self._said(item, second) if second[SHAPE] != NONE else None
        return (more and self._joined(said, more)) or said

    def without_a_clause(self, users: int, has_paths: bool, is_filler: bool) -> Said:
        if has_paths:
            return self._wording.say("private_paths"), (), ()
        is_liked = users >= FEWEST_PEOPLE and not is_filler
        return self._wording.say("no_path" if is_liked else "filler", count=f"{users:,}"), (), ()

    def _said(self, item: int, clause: Clause) -> Said | None:
        """The first sentence for its shape whose names are all known, and that is short enough."""
        shape, path, other_path, first, second, last, other_first, stand_in, follows_on = clause
        names = self._names
        of_one, of_two, also, relation = self._sentences[shape]
        name = names[first] if stand_in == NONE else None
        if name and name == names[item] and other_first == NONE:
            name = self._wording.say("namesake", name=name)
        both_paths = (path,) if other_path == NONE else (path, other_path)

        if other_first != NONE and name != names[other_first]:
            both = self._two_names % {"first": name, "second": names[other_first]}
            for sentence in of_one[:1] if shape == BY_SIMILAR_USER else of_two[:1]:
                text = sentence.format % {
                    "first": both,
                    "shared": both,
                    "second": "",
                    "last": "",
                    "relation": "",
                }
                if len(text) <= LONGEST_REASON:
                    return text, (first, other_first) if sentence.needs else (), both_paths

        described = name or (self._descriptions[stand_in] if stand_in != NONE else None)
        words = {
            "first": described,
            "shared": described,
            "second": names[second],
            "last": names[last],
            "relation": relation,
        }
        nodes = {"first": first, "shared": first, "second": second, "last": last}
        is_of_several = other_path != NONE and not described and of_two
        for sentence in also if follows_on != NONE else of_two if is_of_several else of_one:
            # An item is not described by a label where the sentence names one too.
            if all(map(words.__getitem__, sentence.needs)) and (
                name or not sentence.names_two_nodes
            ):
                text = sentence.format % words
                if len(text) <= LONGEST_REASON:
                    named = tuple([nodes[need] for need in sentence.nodes])
                    return (
                        text,
                        named,
                        both_paths if is_of_several or shape == BY_SIMILAR_USER else (path,),
                    )
        return None

    def _joined(self, first: Said, second: Said) -> Said | None:
        text = self._two_sentences % {"first": first[0], "second": second[0]}
        return (
            (text, first[1] + second[1], first[2] + second[2])
            if len(text) <= LONGEST_REASON
            else None
        )


def _name(wording: Wording, names: Column, titles: Column, node: int) -> str | None:
    if node == NONE:
        return None
    name = shortened(name_of(names[node], titles[node]))
    return wording.say("label", name=name) if is_label(names[node]) else name


def _description(wording: Wording, names: Column, titles: Column, label: int) -> str:
    """Of an item that has no name, by this category or tag."""
    word = "item_with_tag" if names[label].startswith("tag:") else "item_in_category"
    return wording.say(word, name=shortened(name_of(names[label], titles[label])))


def _sentences(wording: Wording, hop_names: dict[int, str], shape: int) -> ShapeSentences:
    relations = relations_in(shape)
    steps = tuple("~" * is_reversed(code) + hop_names[code] for code in relations)
    general = tuple(
        "*" if code >= Relation.OTHER else step for code, step in zip(relations, steps, strict=True)
    )
    return wording.sentences(steps, general)
