"""Pre-rank: three towers, which put the candidates of every recall source on one scale."""

import torch
from torch import Tensor, nn

from connectionmind.tasks.viewing.catalogue import (
    MOMENTS,
    Catalogue,
    ItemEmbedding,
    Requests,
    masked_mean,
)
from connectionmind.tasks.viewing.matching import Matcher

WIDTH = 64


class Tower(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(
            nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Dropout(0.2), nn.Linear(WIDTH, WIDTH)
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class Towers(Matcher):
    """logit = user·item + trigger·item. Without the trigger's tower it is the two-tower parent."""

    def __init__(self, catalogue: Catalogue, with_trigger: bool = True) -> None:
        super().__init__(catalogue)
        self.embed, self.embed_moment = (
            ItemEmbedding(catalogue, WIDTH),
            nn.Embedding(MOMENTS, WIDTH),
        )
        nn.init.zeros_(self.embed_moment.weight)
        self.user, self.item, self.trigger = Tower(), Tower(), Tower() if with_trigger else None
        self.dropout = nn.Dropout(0.2)

    def item_vectors(self, slots: Tensor) -> Tensor:
        return self.item(self.embed(slots))

    def request_vectors(self, requests: Requests) -> tuple[Tensor, Tensor]:
        habit = masked_mean(self.embed(requests["history"]), requests["history"] > 0)
        vectors = self.user(self.dropout(3 * habit) + self.embed_moment(requests["moment"]))
        if self.trigger:
            vectors = vectors + self.trigger(self.dropout(self.embed(requests["trigger"])))
        return vectors, torch.zeros(())
