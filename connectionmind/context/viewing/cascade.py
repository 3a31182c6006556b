"""The three trained stages in a row."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn

from connectionmind.compiled import Array, relabel, strongest
from connectionmind.context.lists import Candidates, Lists, scores_of
from connectionmind.context.viewing.catalogue import Catalogue
from connectionmind.context.viewing.cidm import Cidm
from connectionmind.context.viewing.dtin import Dtin
from connectionmind.context.viewing.habits import Habits, graph_candidates
from connectionmind.context.viewing.towers import Towers
from connectionmind.datasets.dataset import Dataset
from connectionmind.evidence.pool import Restrictions
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.visits import History, Visits

RECALLED, PRERANKED = 64, 128


class Cascade(nn.Module):
    def __init__(self, habits: Habits, recall: Cidm, prerank: Towers, rank: Dtin) -> None:
        super().__init__()
        self.habits, self.recall, self.prerank, self.rank = habits, recall, prerank, rank
        self.eval()

    def ranked(
        self, graph: Graph, user: int, history: History, trigger: int, time: float, k: int, restrictions: Restrictions
    ) -> tuple[Array, Array]:
        """The best `k` items, and the probability of each being the next among those that were ranked."""
        catalogue = self.habits.catalogue
        request = catalogue.requests([history.items], np.array([trigger]), np.array([time]))
        barred = np.append(restrictions.barred(graph, user), trigger)
        if restrictions.only is None:
            recalled = catalogue.items(self.recall.top(request, max(RECALLED, 2 * k) + len(barred))[0])
            items = np.concatenate([graph_candidates(graph, history, trigger), recalled])
        else:
            items = np.array(restrictions.only, np.int32)
        items = relabel(items)[0]
        items = items[graph.has(items) & ~np.isin(items, barred)]
        slots = catalogue.slots(items)
        scores = self.prerank.scores(request, torch.from_numpy(slots)[None])[0].numpy()
        # The towers know nothing of an item posted after training, so the ranker has to judge it.
        items = items[strongest(np.where(slots > 0, scores, np.inf), max(PRERANKED, k) + int((slots == 0).sum()))]
        lists = Lists.of([Candidates(items, self.habits.describe(graph, history, trigger, time, items))], request)
        probabilities = scores_of(self.rank, lists)[0, : len(items)].softmax(dim=0).numpy()
        best = strongest(probabilities, k)
        return items[best], probabilities[best]

    def write_part(self, folder: Path) -> None:
        folder.mkdir()
        safetensors.torch.save_file(self.state_dict(), folder / "networks.safetensors")
        facts = {"within": self.habits.within, "additions": list(self.recall.additions)}
        (folder / "cascade.json").write_text(json.dumps(facts), encoding="utf-8")

    @classmethod
    def read_part(cls, folder: Path, dataset: Dataset, graph: Graph, visits: Visits) -> Cascade:
        facts, catalogue = (
            json.loads((folder / "cascade.json").read_text(encoding="utf-8")),
            Catalogue.of(dataset, graph),
        )
        habits = Habits(visits, catalogue, facts["within"])
        cascade = cls(habits, Cidm(catalogue, facts["additions"]), Towers(catalogue), Dtin(catalogue))
        cascade.load_state_dict(safetensors.torch.load_file(folder / "networks.safetensors"))
        return cascade
