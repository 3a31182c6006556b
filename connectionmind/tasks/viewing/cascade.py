"""The three trained stages in a row."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn

from connectionmind.answers.options import Restrictions
from connectionmind.datasets.dataset import Dataset
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.privacy import tells_of_one_stranger
from connectionmind.graphs.schema import PRIVATE
from connectionmind.graphs.visits import History, Visits
from connectionmind.support.arrays import relabel, strongest
from connectionmind.support.compiled import Array
from connectionmind.tasks.lists import CandidateLists, Candidates, scores_of
from connectionmind.tasks.viewing.cidm import Cidm
from connectionmind.tasks.viewing.dtin import Dtin
from connectionmind.tasks.viewing.habits import Habits, graph_candidates
from connectionmind.tasks.viewing.towers import Towers
from connectionmind.tasks.viewing.vocabulary import ItemVocabulary, Requests

RECALLED = 64
PRERANKED = 128


class Cascade(nn.Module):
    def __init__(self, habits: Habits, recall: Cidm, prerank: Towers, rank: Dtin) -> None:
        super().__init__()
        self.habits = habits
        self.recall = recall
        self.prerank = prerank
        self.rank = rank
        self.eval()

    def ranked(
        self,
        graph: Graph,
        user: int,
        history: History,
        trigger: int,
        time: float,
        k: int,
        restrictions: Restrictions,
        reached: Array,
    ) -> tuple[Array, Array]:
        """The best `k` items, and each one's probability of being next among all that were ranked.

        `reached` are the leading items of the walks from the user and from the trigger.
        """
        # All that the networks have learned of such a trigger is one person's habits, so they are
        # shown an unknown item in its place.
        discreet = tells_of_one_stranger(graph, user, trigger)
        shown_trigger = -1 if discreet else trigger
        request = self.habits.vocabulary.requests(
            [history.items], np.array([shown_trigger]), np.array([time])
        )

        if restrictions.only is None:
            linked = graph_candidates(graph, history, trigger, discreet)
            recalled = self._recalled(graph, user, request, restrictions, max(RECALLED, 2 * k))
            by_filters = restrictions.candidates(graph, user)
            items = np.concatenate([linked, recalled, reached, by_filters])
        else:
            items = np.array(restrictions.only, np.int32)
        items, _ = relabel(items)
        items = items[restrictions.allows(graph, user, items) & (items != trigger)]

        items = self._preranked(request, items, max(PRERANKED, k))

        features = self.habits.describe(graph, history, trigger, time, items, discreet)
        lists = CandidateLists.of([Candidates(items, features)], request)
        scores = scores_of(self.rank, lists)[0, : len(items)]
        probabilities = scores.softmax(dim=0).numpy()
        best = restrictions.best(items, probabilities, k)
        return items[best], probabilities[best]

    def _recalled(
        self, graph: Graph, user: int, request: Requests, restrictions: Restrictions, count: int
    ) -> Array:
        """CIDM's best items among those that are allowed."""
        # It is asked for as many more as may be thrown out for being seen, excluded or private.
        seen = graph.seen_items(user, with_liked=not restrictions.repeats)
        private_count = int(np.count_nonzero(graph.flags & PRIVATE))
        spare = len(seen) + len(restrictions.excluded) + private_count
        slots = self.recall.top(request, count + spare + 1)[0]
        # In a small catalogue, even the padding slot is among the best.
        items = self.habits.vocabulary.items(slots[slots > 0])
        return items[restrictions.allows(graph, user, items)][: count + 1]

    def _preranked(self, request: Requests, items: Array, count: int) -> Array:
        slots = self.habits.vocabulary.slots(items)
        scores = self.prerank.scores(request, torch.from_numpy(slots)[None])[0].numpy()
        # The towers know nothing of an item posted after training, so it always goes on.
        is_posted = slots == 0
        scores = np.where(is_posted, np.inf, scores)
        return items[strongest(scores, count + int(is_posted.sum()))]

    def write_part(self, folder: Path) -> None:
        folder.mkdir()
        safetensors.torch.save_file(self.state_dict(), folder / "networks.safetensors")
        facts = {"within": self.habits.within, "additions": list(self.recall.additions)}
        (folder / "cascade.json").write_text(json.dumps(facts), encoding="utf-8")

    @classmethod
    def read_part(cls, folder: Path, dataset: Dataset, graph: Graph, visits: Visits) -> Cascade:
        facts = json.loads((folder / "cascade.json").read_text(encoding="utf-8"))
        vocabulary = ItemVocabulary.of(dataset, graph)
        cascade = cls(
            habits=Habits(visits, vocabulary, facts["within"]),
            recall=Cidm(vocabulary, facts["additions"]),
            prerank=Towers(vocabulary),
            rank=Dtin(vocabulary),
        )
        cascade.load_state_dict(safetensors.torch.load_file(folder / "networks.safetensors"))
        return cascade
