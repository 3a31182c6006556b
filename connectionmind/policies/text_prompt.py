"""A pretrained model's language: titles, tags and relation names, with the evidence as digits.

You choose what to recommend by walking a graph. [...] The user likes "Muse" "Blur".
 friend 975? yes
item "Radiohead" "rock" via interacted 9878562? yes
"""

import unicodedata
from collections.abc import Sequence
from dataclasses import astuple
from functools import lru_cache
from typing import Any

import numpy as np

from connectionmind.compiled import Array
from connectionmind.errors import ModelError
from connectionmind.evidence.fields import ITEM_FIELDS, LEVELS, STEP_FIELDS
from connectionmind.evidence.scene import Role, Scene
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation, fan_out
from connectionmind.policies.episode import Budget, Offer

INSTRUCTION = "Walk a graph to recommend items. Digits rate the evidence. Keep each line, yes or no. The user likes"
ITEM_DIGITS = [
    ITEM_FIELDS.index(name) for name in ("degree", "tag_overlap", "friends", "rare_walk", "factors", "rank", "prior")
]
STEP_DIGITS = [STEP_FIELDS.index(name) for name in ("similarity", "items_reached", "carried")]
HISTORY_TITLES = 5
HISTORY = fan_out({Kind.USER: {Relation.INTERACTED: HISTORY_TITLES}})
DESCRIPTIONS = fan_out({Kind.ITEM: {Relation.TAGGED: 1, Relation.IN_CATEGORY: 1}})
TEXT_TOKENS = 8
"""A title, tag or relation name is cut to this length, which bounds the length of an episode."""


class TextPrompt:
    def __init__(self, tokenizer: Any, titles: bool = True) -> None:
        """Without `titles` the lines hold no text from the data, only relation names and digits."""
        self._tokenizer, self.titles = tokenizer, titles
        self._encode = lru_cache(maxsize=100_000)(self._encode_plainly)
        self.yes, self.no, self.blank, self._ask = (self._encode(word)[-1] for word in (" yes", " no", " -", "?"))
        if len({self.yes, self.no, self.blank, self._ask}) < 4:
            raise ModelError("this model's tokenizer cannot tell yes, no, - and ? apart")
        self._forbidden = {self._ask, *tokenizer.all_special_ids}

    def opening(self, graph: Graph, scene: Scene) -> Array:
        tokens = [] if self._tokenizer.bos_token_id is None else [self._tokenizer.bos_token_id]
        tokens += self._encode(INSTRUCTION)
        for item in graph.stored_edges(scene.nodes[:1], HISTORY).target:
            tokens += self._quoted(graph.nodes.titles[item])
        return np.array(tokens)

    def lines(self, graph: Graph, scene: Scene, offer: Offer) -> Sequence[Array]:
        return [np.array(self._line(graph, scene, row, via)) for row, via in zip(offer.rows, offer.via, strict=True)]

    def is_slot(self, tokens: Array) -> Array:
        after_ask = np.pad(tokens == self._ask, ((0, 0), (2, 0)))
        # A sampled answer may itself be a question mark; what follows it is the next line.
        return after_ask[:, 1:-1] & ~after_ask[:, :-2]

    def longest_episode(self, budget: Budget) -> int:
        first, _, second, _, items, third, popular = astuple(budget)
        quoted = TEXT_TOKENS + len(self._encode(' "')) + len(self._encode('"'))
        plain = len(self._encode("\npopular item via 9999999")) + 2
        opening = 1 + len(self._encode(INSTRUCTION)) + HISTORY_TITLES * quoted
        steps = (first + second) * (plain + quoted + TEXT_TOKENS)
        return opening + steps + (items + third + popular) * (plain + 3 * quoted + TEXT_TOKENS)

    def _line(self, graph: Graph, scene: Scene, row: int, via: int) -> list[int]:
        node, is_item = scene.nodes[row], scene.roles[row] == Role.ITEM
        tokens = list(self._encode("\n" if not is_item else "\nitem" if via >= 0 else "\npopular item"))
        if is_item:
            tokens += self._quoted(graph.nodes.titles[node])
            for description in graph.stored_edges(np.array([node]), DESCRIPTIONS).target:
                tokens += self._quoted(graph.nodes.label(description))
        if via >= 0:
            tokens += self._encode(" via") if is_item else ()
            tokens += self._as_data(" " + graph.relations[scene.edges.relation[via]].replace("_", " "))
        if not is_item and scene.kinds[row] != Kind.USER:
            tokens += self._quoted(
                graph.nodes.titles[node] if scene.kinds[row] == Kind.ITEM else graph.nodes.label(node)
            )
        # Squared, because what is offered lies mostly in the top levels.
        digits = (10 * (scene.levels[row, ITEM_DIGITS if is_item else STEP_DIGITS] / LEVELS) ** 2).astype(int)
        return [*tokens, *self._encode(" " + "".join(map(str, digits))), self._ask, self.blank]

    def _quoted(self, text: str | None) -> list[int]:
        if not text or not self.titles:
            return []
        return [*self._encode(' "'), *self._as_data(text), *self._encode('"')]

    def _as_data(self, text: str) -> list[int]:
        """Users' text can start no line, close no quotation, ask nothing and be no special token."""
        folded = unicodedata.normalize("NFKC", text[: 20 * TEXT_TOKENS])
        plain = "".join(c if c.isprintable() and c not in '"?' else " " for c in folded)
        return [token for token in self._encode(plain) if token not in self._forbidden][:TEXT_TOKENS]

    def _encode_plainly(self, text: str) -> tuple[int, ...]:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))
