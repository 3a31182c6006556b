"""Rank: DTIN, a Deep Interest Network (DIN) with the trigger in its attention and its wide side."""

import torch
from torch import Tensor, nn

from connectionmind.tasks.lists import CandidateLists, Standardise
from connectionmind.tasks.viewing.embedding import ItemEmbedding
from connectionmind.tasks.viewing.habits import FEATURES, PLAIN_FEATURES
from connectionmind.tasks.viewing.vocabulary import MOMENTS, ItemVocabulary

WIDTH = 12
ATTENTION_WIDTH = 8
HIDDEN_WIDTH = 96
VISITS_READ = 32


class ActivationUnit(nn.Module):
    """DIN's attention: a weight in (0, 1) for each pair of query and visit, with no softmax."""

    def __init__(self, query_width: int) -> None:
        super().__init__()
        self.query = nn.Linear(query_width, ATTENTION_WIDTH)
        self.visit = nn.Linear(WIDTH, ATTENTION_WIDTH)
        self.product = nn.Linear(query_width, WIDTH)
        self.output = nn.Linear(ATTENTION_WIDTH, 1)
        self.same_item = nn.Parameter(torch.ones(()))

    def forward(self, queries: Tensor, history: Tensor, same_item: Tensor) -> Tensor:
        """[batch, queries, width] and [batch, visits, WIDTH] give [batch, queries, visits]."""
        of_queries = self.query(queries)[:, :, None]  # [batch, queries, 1, ATTENTION_WIDTH]
        of_visits = self.visit(history)[:, None]  # [batch, 1, visits, ATTENTION_WIDTH]
        additive = self.output((of_queries + of_visits).relu())[..., 0]
        bilinear = self.product(queries) @ history.mT
        return (additive + bilinear + self.same_item * same_item).sigmoid()


class Dtin(nn.Module):
    """Without the trigger it is DIN. Items have no vectors of their own: counts tell them apart."""

    def __init__(self, vocabulary: ItemVocabulary, with_trigger: bool = True) -> None:
        super().__init__()
        self._vocabulary = vocabulary
        self._feature_count = len(FEATURES if with_trigger else PLAIN_FEATURES)
        trigger_width = WIDTH if with_trigger else 0
        wide_width = self._feature_count + trigger_width

        self.standardise = Standardise(len(FEATURES))
        self.embed = ItemEmbedding(vocabulary, WIDTH, own_vectors=False)
        self.embed_moment = nn.Embedding(MOMENTS, WIDTH)
        nn.init.normal_(self.embed_moment.weight, std=0.1)
        self.by_candidate = ActivationUnit(WIDTH + trigger_width)
        self.by_trigger = ActivationUnit(WIDTH) if with_trigger else None
        self.wide = nn.Linear(wide_width, 1)
        self.deep = nn.Sequential(
            nn.Linear(wide_width + 3 * WIDTH, HIDDEN_WIDTH),
            nn.SiLU(),
            nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH // 2),
            nn.SiLU(),
            nn.Linear(HIDDEN_WIDTH // 2, 1),
        )

    def forward(self, lists: CandidateLists) -> Tensor:
        """[batch, candidates]"""
        candidate_slots = torch.from_numpy(self._vocabulary.slots(lists.items.numpy()))
        history_slots = lists.request["history"][:, -VISITS_READ:]  # [batch, visits]
        trigger_slots = lists.request["trigger"][:, None]  # [batch, 1]
        candidates = self.embed(candidate_slots)  # [batch, candidates, WIDTH]
        history = self.embed(history_slots)  # [batch, visits, WIDTH]
        wide = self.standardise(lists.features)[..., : self._feature_count]

        # A visit's weight is the product of two attentions: the trigger's and the candidate's.
        weights = (history_slots > 0)[:, None].float()  # [batch, 1, visits]
        queries = candidates
        if self.by_trigger is not None:
            trigger = self.embed(trigger_slots)  # [batch, 1, WIDTH]
            is_trigger = trigger_slots[..., None] == history_slots[:, None]
            weights = weights * self.by_trigger(trigger, history, is_trigger)
            queries = torch.cat([candidates, trigger.expand_as(candidates)], dim=2)
            wide = torch.cat([wide, candidates * trigger], dim=2)
        is_candidate = candidate_slots[..., None] == history_slots[:, None]
        weights = weights * self.by_candidate(queries, history, is_candidate)
        interest = weights @ history / VISITS_READ**0.5  # [batch, candidates, WIDTH]

        moment = self.embed_moment(lists.request["moment"])[:, None]  # [batch, 1, WIDTH]
        deep = torch.cat([wide, candidates, interest * candidates, moment * candidates], dim=2)
        return (self.wide(wide) + self.deep(deep))[..., 0]
