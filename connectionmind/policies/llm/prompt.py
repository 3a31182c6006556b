"""A pretrained model's language: the frontier as text, with each node named once and a question for each list.

Choose which lists to read, to find items for this user. [...] The user likes "Muse" "Blur"
interacted "Muse" 07: co item 86? semantic 54?
similar user 03: interacted 97?
"""

import unicodedata
from functools import lru_cache
from typing import Any

import numpy as np

from connectionmind.errors import ModelError
from connectionmind.exploration import LINE_FEATURES, Frontier, Taste
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.privacy import off_limits
from connectionmind.graphs.schema import Kind, is_reversed
from connectionmind.policies.learning import Prompt

INSTRUCTION = "Choose which lists to read, to find items for this user. Digits rate each. Yes or no. The user likes"
NODE_DIGITS = [LINE_FEATURES.index(name) for name in ("position", "affinity")]
LIST_DIGITS = [LINE_FEATURES.index(name) for name in ("length", "best")]
HISTORY_TITLES, TEXT_TOKENS = 5, 8
"""A title, tag or relation name is cut to this length."""


class TextPrompt:
    def __init__(self, tokenizer: Any, context: int, titles: bool = True) -> None:
        """Lines that do not fit in `context` tokens are left to the rule. Without `titles` no title or tag is shown."""
        self.tokenizer, self.context, self.titles = tokenizer, context, titles
        self._encode = lru_cache(maxsize=100_000)(self._encode_plainly)
        self.yes, self.no, self._ask = (self._encode(word)[-1] for word in (" yes", " no", "?"))
        if len({self.yes, self.no, self._ask}) < 3:
            raise ModelError("this model's tokenizer cannot tell yes, no and ? apart")
        if context < 2 * len(self._encode(INSTRUCTION)) + 2 * HISTORY_TITLES * TEXT_TOKENS:
            raise ModelError(f"a context of {context} tokens is too short for a frontier")
        self._forbidden = {self._ask, *tokenizer.all_special_ids}

    def __call__(self, taste: Taste, frontier: Frontier) -> Prompt:
        """A line that was left out ends at -1."""
        graph, history = taste.graph, taste.history.target
        tokens = [] if self.tokenizer.bos_token_id is None else [self.tokenizer.bos_token_id]
        tokens += self._encode(INSTRUCTION)
        for item in history[~off_limits(graph, taste.user, history)][:HISTORY_TITLES]:
            tokens += self._quoted(graph.nodes.titles[item])
        ends, digits = np.full(frontier.size, -1), (frontier.features * 9.99).astype(int).astype(str)
        for way in dict.fromkeys(frontier.way.tolist()):
            lines = np.flatnonzero(frontier.way == way)
            row = [*self._encode("\n"), *self._relation(graph, frontier.arrival[lines[0]])]
            row += self._quoted(_name_of(graph, frontier.node[lines[0]]))
            row += self._encode(f" {''.join(digits[lines[0], NODE_DIGITS])}:")
            asked = []
            for line in lines:
                row += self._relation(graph, frontier.relation[line])
                row += [*self._encode(" " + "".join(digits[line, LIST_DIGITS])), self._ask]
                asked.append(len(tokens) + len(row) - 1)
            if len(tokens) + len(row) < self.context:
                tokens, ends[lines] = tokens + row, asked
        return Prompt(np.array(tokens), ends, frontier.prior)

    def _relation(self, graph: Graph, code: int) -> list[int]:
        name = self._as_data(" " + graph.relations[code].replace("_", " "))
        return [*name, *self._encode(" reversed")] if is_reversed(code) else name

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
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))


def _name_of(graph: Graph, node: int) -> str | None:
    """Never a user's or an item's id."""
    if graph.kinds[node] == Kind.USER:
        return None
    return graph.nodes.titles[node] if graph.kinds[node] == Kind.ITEM else graph.nodes.label(node)
