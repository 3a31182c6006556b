"""Rank: DTIN, which is DIN with the trigger in its attention and on its wide side."""

import torch
from torch import Tensor, nn

from connectionmind.tasks.lists import CandidateLists, Standardise
from connectionmind.tasks.viewing.catalogue import MOMENTS, Catalogue, ItemEmbedding
from connectionmind.tasks.viewing.habits import FEATURES, PLAIN_FEATURES

WIDTH, ATTENTION_WIDTH, HIDDEN, HISTORY_READ = 12, 8, 96, 32


class ActivationUnit(nn.Module):
    """DIN's attention: a weight in (0, 1) for each pair of query and visit, with no softmax across visits."""

    def __init__(self, query_width: int) -> None:
        super().__init__()
        self.query, self.visit = (
            nn.Linear(query_width, ATTENTION_WIDTH),
            nn.Linear(WIDTH, ATTENTION_WIDTH),
        )
        self.product, self.output = nn.Linear(query_width, WIDTH), nn.Linear(ATTENTION_WIDTH, 1)
        self.same_item = nn.Parameter(torch.ones(()))

    def forward(self, queries: Tensor, history: Tensor, same_item: Tensor) -> Tensor:
        """[batch, queries, ·] and [batch, visits, WIDTH] give [batch, queries, visits]."""
        hidden = (self.query(queries)[:, :, None] + self.visit(history)[:, None]).relu()
        return (
            self.output(hidden)[..., 0]
            + self.product(queries) @ history.mT
            + self.same_item * same_item
        ).sigmoid()


class Dtin(nn.Module):
    """Without the trigger it is the DIN parent. Items have no vectors of their own: the counts tell them apart."""

    def __init__(self, catalogue: Catalogue, with_trigger: bool = True) -> None:
        super().__init__()
        self._catalogue, self._features = (
            catalogue,
            len(FEATURES if with_trigger else PLAIN_FEATURES),
        )
        self.standardise = Standardise(len(FEATURES))
        self.embed, self.embed_moment = (
            ItemEmbedding(catalogue, WIDTH, own_vectors=False),
            nn.Embedding(MOMENTS, WIDTH),
        )
        nn.init.normal_(self.embed_moment.weight, std=0.1)
        self.by_candidate = ActivationUnit(WIDTH * (1 + with_trigger))
        self.by_trigger = ActivationUnit(WIDTH) if with_trigger else None
        self.wide = nn.Linear(self._features + WIDTH * with_trigger, 1)
        self.deep = nn.Sequential(
            nn.Linear(self._features + WIDTH * (3 + with_trigger), HIDDEN),
            nn.SiLU(),
            nn.Linear(HIDDEN, HIDDEN // 2),
            nn.SiLU(),
            nn.Linear(HIDDEN // 2, 1),
        )

    def forward(self, lists: CandidateLists) -> Tensor:
        slots = torch.from_numpy(self._catalogue.slots(lists.items.numpy()))
        visited, trigger_slot = (
            lists.request["history"][:, -HISTORY_READ:],
            lists.request["trigger"][:, None],
        )
        candidates, history = self.embed(slots), self.embed(visited)
        wide, queries = self.standardise(lists.features)[..., : self._features], candidates
        weights = (visited > 0)[:, None].float()
        if self.by_trigger:
            trigger = self.embed(trigger_slot)
            weights = weights * self.by_trigger(
                trigger, history, trigger_slot[..., None] == visited[:, None]
            )
            queries = torch.cat([candidates, trigger.expand_as(candidates)], dim=2)
            wide = torch.cat([wide, candidates * trigger], dim=2)
        weights = weights * self.by_candidate(
            queries, history, slots[..., None] == visited[:, None]
        )
        interest = weights @ history / HISTORY_READ**0.5
        moment = self.embed_moment(lists.request["moment"])[:, None]
        deep = torch.cat([wide, candidates, interest * candidates, moment * candidates], dim=2)
        return (self.wide(wide) + self.deep(deep))[..., 0]
