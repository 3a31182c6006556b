"""The trained graph language model, as it is stored and served. Nothing here needs torch."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import polars as pl
import safetensors.numpy

from connectionmind.exploration import Ranker
from connectionmind.exploration.vectors import ItemVectors
from connectionmind.graphs.graph import Graph
from connectionmind.policies.graph.forward import LlamaReader
from connectionmind.policies.graph.vocabulary import Vocabulary
from connectionmind.students.guided import Guided
from connectionmind.students.inference import ExpansionHead
from connectionmind.support.compiled import Array

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
WORDS_FILE = "words.parquet"
WORD_VECTORS_KEY = "model.embed_tokens.weight"
GATE_KEYS = ("item_gate", "list_gate", "shortlist.weights", "shortlist.size")


@dataclass(frozen=True, eq=False)
class GraphPolicy(Guided):
    """It chooses the lists and orders the items, with those that have no path last."""

    reader: LlamaReader
    vocabulary: Vocabulary
    needs_paths: ClassVar[bool] = True

    @classmethod
    def of(
        cls,
        config: Mapping[str, Any],
        weights: Mapping[str, Array],
        vocabulary: Vocabulary,
        ranker: Ranker,
    ) -> GraphPolicy:
        """`weights` are a GraphLanguageModel's state dict, and perhaps a shortlist's."""
        head = {
            name.removeprefix("head."): values
            for name, values in weights.items()
            if name.startswith("head.")
        }
        body = {name: values for name, values in weights.items() if name.startswith("model.")}
        gates = {name: weights[name] for name in GATE_KEYS if name in weights}
        return cls(ranker, ExpansionHead(head), LlamaReader(config, body), gates, vocabulary)

    @classmethod
    def load(cls, folder: Path, ranker: Ranker) -> GraphPolicy:
        config = json.loads((folder / CONFIG_FILE).read_text(encoding="utf-8"))
        vocabulary = Vocabulary(pl.read_parquet(folder / WORDS_FILE, glob=False))
        weights = safetensors.numpy.load_file(folder / WEIGHTS_FILE)
        return cls.of(config, weights, vocabulary, ranker)

    def save(self, folder: Path) -> None:
        folder.mkdir()
        config = json.dumps(self.reader.config, indent=2)
        (folder / CONFIG_FILE).write_text(config, encoding="utf-8")
        safetensors.numpy.save_file(self.weights, folder / WEIGHTS_FILE)
        self.vocabulary.table.write_parquet(folder / WORDS_FILE)

    @property
    def weights(self) -> dict[str, Array]:
        head = {f"head.{name}": values for name, values in self.head.weights.items()}
        return {**self.reader.weights, **head, **self.gates}

    @property
    def ranks_with(self) -> Ranker:
        return self

    @property
    def _word_vectors(self) -> Array:
        """[words + 1, width]"""
        return self.reader.weights[WORD_VECTORS_KEY]

    def item_vectors(self, graph: Graph) -> ItemVectors:
        return self.vocabulary.item_vectors(graph, self._word_vectors)

    def vectors_of(self, graph: Graph, items: Array) -> Array:
        """[items, width], from the words that they have in this graph."""
        return self.vocabulary.spelling(graph, items).vectors(self._word_vectors)

    def with_vocabulary(self, vocabulary: Vocabulary) -> GraphPolicy:
        word_vectors = vocabulary.carried_over(self.vocabulary, self._word_vectors)
        config = {**self.reader.config, "vocab_size": len(word_vectors)}
        reader = LlamaReader(config, {**self.reader.weights, WORD_VECTORS_KEY: word_vectors})
        return replace(self, reader=reader, vocabulary=vocabulary)

    def on_the_rules_lists(self) -> GraphPolicy:
        """The same, but reading the rule's lists. It still orders the items."""
        silenced = {name: 0 * self.head.weights[name] for name in ("output.weight", "output.bias")}
        head = ExpansionHead({**self.head.weights, **silenced})
        gates = {**self.gates, "list_gate": 0 * self.gates["list_gate"]}
        return replace(self, head=head, gates=gates)
