"""The trained query stage."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

from connectionmind.compiled import Array, strongest
from connectionmind.datasets.dataset import Dataset
from connectionmind.exploration import Walk
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation, fan_out
from connectionmind.options import Restrictions
from connectionmind.tasks.lists import Lists, scores_of
from connectionmind.tasks.query.encoder import Encoder
from connectionmind.tasks.query.index import Index, Term, numbered
from connectionmind.tasks.query.matching import Matching, Query, understand
from connectionmind.tasks.query.ranker import QueryRanker
from connectionmind.tasks.query.semantic import LEAST_COSINE, PER_ITEM
from connectionmind.tasks.query.texts import LABELS_IN_TEXT, item_text, normalised, query_log

LABELS = fan_out({Kind.ITEM: {Relation.TAGGED: LABELS_IN_TEXT, Relation.IN_CATEGORY: 1}})


@dataclass(frozen=True)
class Search:
    encoder: Encoder
    index: Index
    ranker: QueryRanker
    matching_cosine: float
    """From here up an item's text counts as matching a query: half of the chosen items were this close."""
    synonym_cosine: float
    """Above this a tag or category counts as matching: only one pair of terms in a hundred is so close."""

    def matched_terms(self, query: Query) -> list[Term]:
        itself, *others = query.terms
        return [itself, *(term for term in others if term.cosine > self.synonym_cosine)]

    def understand(self, graph: Graph, text: str, k: int) -> Query:
        text = normalised(text)
        return understand(self.index, graph, text, self.encoder.encode([text], "query")[0], k)

    def ranked(self, walk: Walk, restrictions: Restrictions, query: Query, k: int) -> tuple[Array, Array]:
        """The best `k` items, and the probability of each being chosen among those that were ranked."""
        candidates = Matching(walk, self.index, restrictions).candidates(query, k)
        scores = scores_of(self.ranker, Lists.of([candidates]))[0, : len(candidates.items)]
        # A title typed in full asks for that item. A log of tags has no such searches to learn this from.
        is_titled = torch.from_numpy(np.isin(candidates.items, query.titled))
        if is_titled.any():
            scores = scores + is_titled * (scores.max() - scores[is_titled].min() + 1)
        probabilities = scores.softmax(dim=0).numpy()
        best = strongest(probabilities, k)
        return candidates.items[best], probabilities[best]

    def embed_item(self, graph: Graph, item: int, text: str | None) -> tuple[Array, Array]:
        """Give a posted item its vector. Returns its semantic neighbours and their cosines."""
        labels = map(graph.nodes.own_id, graph.stored_edges(np.array([item]), LABELS).target[::-1].tolist())
        vector = self.encoder.encode([item_text(graph.nodes.titles[item], labels, text)], "item")[0]
        self.index.put(item, graph.nodes.titles[item], vector)
        items, cosines = self.index.nearest_items(vector, PER_ITEM + 1)
        close = (items != item) & graph.has(items) & (cosines >= LEAST_COSINE)
        return items[close], cosines[close]

    def write_part(self, folder: Path) -> None:
        self.encoder.save(folder / "encoder")
        safetensors.torch.save_file(self.ranker.state_dict(), folder / "ranker.safetensors")
        vectors = {"items": self.index.trained_vectors, "terms": self.index.term_vectors}
        safetensors.numpy.save_file(vectors, folder / "vectors.safetensors")
        facts = {
            "injection": self.ranker.injection,
            "cosines": [self.matching_cosine, self.synonym_cosine],
            "terms": self.index.terms,
        }
        (folder / "search.json").write_text(json.dumps(facts), encoding="utf-8")

    @classmethod
    def read_part(cls, folder: Path, dataset: Dataset, graph: Graph) -> Search:
        facts = json.loads((folder / "search.json").read_text(encoding="utf-8"))
        vectors, ranker = safetensors.numpy.load_file(folder / "vectors.safetensors"), QueryRanker(facts["injection"])
        ranker.load_state_dict(safetensors.torch.load_file(folder / "ranker.safetensors"))
        index = Index(graph, numbered(query_log(dataset)[1], graph), vectors["items"], facts["terms"], vectors["terms"])
        return cls(Encoder.load(folder / "encoder"), index, ranker.eval(), *facts["cosines"])
