"""Items as vectors, for all three viewing networks."""

import torch
from torch import Tensor, nn

from connectionmind.tasks.viewing.vocabulary import ItemVocabulary

PLACE_SCALES_KM = (0.4, 1.5, 6.0)
WAVES_PER_SCALE = 8


class ItemEmbedding(nn.Module):
    """The sum of an item's own vector, its categories' vectors and its place's.

    A rare item is thus close to others of its category and neighbourhood.
    """

    waves: Tensor

    def __init__(self, vocabulary: ItemVocabulary, width: int, own_vectors: bool = True) -> None:
        super().__init__()
        self.leaf = torch.from_numpy(vocabulary.leaf)
        self.top = torch.from_numpy(vocabulary.top)
        self._places = torch.from_numpy(vocabulary.places)

        self.own = nn.Embedding(len(vocabulary), width, padding_idx=0) if own_vectors else None
        self.of_leaf = nn.Embedding(int(self.leaf.max()) + 1, width)
        self.of_top = nn.Embedding(int(self.top.max()) + 1, width)
        for table in (self.own, self.of_leaf, self.of_top):
            if table is not None:
                table.weight.data *= 0.1

        # Random Fourier features: the product of two places' features falls with their distance.
        scales = torch.tensor(PLACE_SCALES_KM).repeat_interleave(WAVES_PER_SCALE)
        self.register_buffer("waves", torch.randn(3, len(scales)) / scales)  # [3, waves]
        self.of_place = nn.Linear(2 * len(scales), width, bias=False)

    def forward(self, slots: Tensor) -> Tensor:
        """[...] to [..., width]. A slot that occurs many times is worked out once."""
        distinct, rows = slots.unique(return_inverse=True)
        phases = (self._places[distinct, :, None] * self.waves).sum(dim=1)  # [distinct, waves]
        # An item without a place has NaN there, and so gets no vector for it.
        fourier = torch.cat([phases.sin(), phases.cos()], dim=1).nan_to_num()

        vectors = self.of_place(0.3 * fourier)  # [distinct, width]
        vectors = vectors + self.of_leaf(self.leaf[distinct])
        vectors = vectors + self.of_top(self.top[distinct])
        if self.own is not None:
            vectors = vectors + self.own(distinct)
        return nn.functional.embedding(rows, vectors)


def masked_mean(vectors: Tensor, mask: Tensor) -> Tensor:
    """[batch, length, width] to [batch, width]; zero where the mask keeps nothing."""
    totals = (mask[:, None].float() @ vectors)[:, 0]  # [batch, width]
    counts = mask.sum(dim=1, keepdim=True).clamp(min=1)  # [batch, 1]
    return totals / counts
