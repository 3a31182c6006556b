"""Pre-rank: three towers, which put the candidates of every recall source on one scale."""

import torch
from torch import Tensor, nn

from connectionmind.tasks.viewing.embedding import ItemEmbedding, masked_mean
from connectionmind.tasks.viewing.inner_product import InnerProductNetwork
from connectionmind.tasks.viewing.vocabulary import MOMENTS, ItemVocabulary, Requests

WIDTH = 64
HISTORY_SCALE = 3
"""The mean of many items' vectors is shorter than one of them, so it is scaled up."""


class Tower(nn.Sequential):
    """x + MLP(x)"""

    def __init__(self) -> None:
        super().__init__(
            nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Dropout(0.2), nn.Linear(WIDTH, WIDTH)
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class Towers(InnerProductNetwork):
    """logit = user·item + trigger·item. Without the trigger's tower it is a two-tower model."""

    def __init__(self, vocabulary: ItemVocabulary, with_trigger: bool = True) -> None:
        super().__init__(vocabulary)
        self.embed = ItemEmbedding(vocabulary, WIDTH)
        self.embed_moment = nn.Embedding(MOMENTS, WIDTH)
        nn.init.zeros_(self.embed_moment.weight)
        self.user = Tower()
        self.item = Tower()
        self.trigger = Tower() if with_trigger else None
        self.dropout = nn.Dropout(0.2)

    def item_vectors(self, slots: Tensor) -> Tensor:
        return self.item(self.embed(slots))

    def request_vectors(self, requests: Requests) -> tuple[Tensor, Tensor]:
        history = self.embed(requests["history"])  # [batch, visits, WIDTH]
        history_mean = masked_mean(history, requests["history"] > 0)  # [batch, WIDTH]
        profile = self.dropout(HISTORY_SCALE * history_mean)
        vectors = self.user(profile + self.embed_moment(requests["moment"]))
        if self.trigger is not None:
            trigger = self.dropout(self.embed(requests["trigger"]))
            vectors = vectors + self.trigger(trigger)
        return vectors, torch.zeros(())
