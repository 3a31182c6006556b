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
        # The best-known items rank high with any evidence, and the paths alone would hide that.
        if fame == BEST_KNOWN and first[SHAPE] != OWN_RECORD:
            return self._joined(self._popular, said) or said
        more = self._said(item, second) if second[SHAPE] != NONE else None
        if more is None:
            return said
        return self._joined(said, more) or said

    def without_a_clause(self, users: int, has_paths: bool, is_filler: bool) -> Said:
        """The reason of an item for which `reason` has none. `users` is how many like it."""
        if has_paths:
            return self._wording.say("private_paths"), (), ()
        is_liked = users >= FEWEST_PEOPLE and not is_filler
        word = "no_path" if is_liked else "filler"
        return self._wording.say(word, count=f"{users:,}"), (), ()

    def _said(self, item: int, clause: Clause) -> Said | None:
        """The first sentence for its shape whose names are all known, and that is short enough."""
        shape, path, other_path, first, second, last, other_first, stand_in, follows_on = clause
        names = self._names
        of_one, of_two, also, relation = self._sentences[shape]
        name = names[first] if stand_in == NONE else None
        if name and other_first == NONE and name == names[item]:
            name = self._wording.say("namesake", name=name)
        both_paths = (path,) if other_path == NONE else (path, other_path)

        # A sentence that names two nodes, as in "You like Muse and Blur", is tried first.
        if other_first != NONE and name != names[other_first]:
            sentences = of_one if shape == BY_SIMILAR_USER else of_two
            if sentences:
                both = self._two_names % {"first": name, "second": names[other_first]}
                pair = {"first": both, "shared": both, "second": "", "last": "", "relation": ""}
                text = sentences[0].format % pair
                if len(text) <= LONGEST_REASON:
                    named = (first, other_first) if sentences[0].needs else ()
                    return text, named, both_paths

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
        shown = both_paths if is_of_several or shape == BY_SIMILAR_USER else (path,)
        if follows_on != NONE:
            sentences = also
        elif is_of_several:
            sentences = of_two
        else:
            sentences = of_one
        for sentence in sentences:
            if not all(map(words.__getitem__, sentence.needs)):
                continue
            # An item is not described by a label where the sentence names one too.
            if sentence.names_two_nodes and not name:
                continue
            text = sentence.format % words
            if len(text) <= LONGEST_REASON:
                return text, tuple([nodes[need] for need in sentence.nodes]), shown
        return None

    def _joined(self, first: Said, second: Said) -> Said | None:
        """Both as one reason, or None if that is too long."""
        first_text, first_nodes, first_paths = first
        second_text, second_nodes, second_paths = second
        text = self._two_sentences % {"first": first_text, "second": second_text}
        if len(text) > LONGEST_REASON:
            return None
        return text, first_nodes + second_nodes, first_paths + second_paths


def _name(wording: Wording, names: Column, titles: Column, node: int) -> str | None:
    if node == NONE:
        return None
    name = shortened(name_of(names[node], titles[node]))
    return wording.say("label", name=name) if is_label(names[node]) else name


def _description(wording: Wording, names: Column, titles: Column, label: int) -> str:
    """What an item without a name is called, after this category or tag."""
    word = "item_with_tag" if names[label].startswith("tag:") else "item_in_category"
    return wording.say(word, name=shortened(name_of(names[label], titles[label])))


def _sentences(wording: Wording, hop_names: dict[int, str], shape: int) -> ShapeSentences:
    steps = []
    general = []  # with * for each relation that is not built in
    for code in relations_in(shape):
        step = f"~{hop_names[code]}" if is_reversed(code) else hop_names[code]
        steps.append(step)
        general.append("*" if code >= Relation.OTHER else step)
    return wording.sentences(tuple(steps), tuple(general))
