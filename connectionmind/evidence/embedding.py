"""A row's quantile levels as one vector."""

import torch
from torch import Tensor, nn

from connectionmind.evidence.fields import KNOTS, level_ramps


class LevelEmbedding(nn.Module):
    """The sum, over a row's fields, of an embedding of each field's level.

    A field's embeddings lie on a line through a few learned knots, so that neighbouring levels share
    what they learn. Items and steps keep different things in their fields, and have knots of their own.
    """

    def __init__(self, fields: int, width: int) -> None:
        super().__init__()
        self.items = nn.Linear(fields * KNOTS, width)
        self.steps = nn.Linear(fields * KNOTS, width)

    def forward(self, levels: Tensor, is_item: Tensor) -> Tensor:
        """levels [..., fields] and is_item [...] give [..., width]."""
        ramps = torch.from_numpy(level_ramps()).to(self.items.weight)
        encoded = nn.functional.embedding(levels.long(), ramps).flatten(-2)
        return torch.where(is_item[..., None], self.items(encoded), self.steps(encoded))
