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
from connectionmind.tasks.viewing.catalogue import Catalogue
from connectionmind.tasks.viewing.cidm import Cidm
from connectionmind.tasks.viewing.dtin import Dtin
from connectionmind.tasks.viewing.habits import Habits, graph_candidates
from connectionmind.tasks.viewing.towers import Towers

RECALLED, PRERANKED = 64, 128


class Cascade(nn.Module):
    def __init__(self, habits: Habits, recall: Cidm, prerank: Towers, rank: Dtin) -> None:
        super().__init__()
        self.habits, self.recall, self.prerank, self.rank = habits, recall, prerank, rank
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
        """The best `k` items, and the probability of each being the next among those that were ranked.

        `reached` are the leading items of the walks from the user and from the trigger.
        """
        catalogue = self.habits.catalogue
        # What the networks learned of such a trigger is one person's habits, so they are shown an unknown one.
        discreet = tells_of_one_stranger(graph, user, trigger)
        request = catalogue.requests(
            [history.items], np.array([-1 if discreet else trigger]), np.array([time])
        )
        if restrictions.only is None:
            wanted = max(RECALLED, 2 * k)
            disliked = graph.seen_items(user, with_liked=not restrictions.repeats)
            unwanted = (
                len(disliked)
                + len(restrictions.excluded)
                + int(np.count_nonzero(graph.flags & PRIVATE))
            )
            slots = self.recall.top(request, wanted + unwanted + 1)[0]
            recalled = catalogue.items(
                slots[slots > 0]
            )  # a small catalogue is recalled down to the padding
            recalled = recalled[restrictions.allows(graph, user, recalled)][: wanted + 1]
            items = np.concatenate(
                [graph_candidates(graph, history, trigger, discreet), recalled, reached]
            )
            items = np.append(items, restrictions.candidates(graph, user))
        else:
            items = np.array(restrictions.only, np.int32)
        items = relabel(items)[0]
        items = items[restrictions.allows(graph, user, items) & (items != trigger)]
        slots = catalogue.slots(items)
        scores = self.prerank.scores(request, torch.from_numpy(slots)[None])[0].numpy()
        # The towers know nothing of an item posted after training, so the ranker has to judge it.
        items = items[
            strongest(
                np.where(slots > 0, scores, np.inf), max(PRERANKED, k) + int((slots == 0).sum())
            )
        ]
        lists = CandidateLists.of(
            [
                Candidates(
                    items, self.habits.describe(graph, history, trigger, time, items, discreet)
                )
            ],
            request,
        )
        probabilities = scores_of(self.rank, lists)[0, : len(items)].softmax(dim=0).numpy()
        best = restrictions.best(items, probabilities, k)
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
        cascade = cls(
            habits, Cidm(catalogue, facts["additions"]), Towers(catalogue), Dtin(catalogue)
        )
        cascade.load_state_dict(safetensors.torch.load_file(folder / "networks.safetensors"))
        return cascade
