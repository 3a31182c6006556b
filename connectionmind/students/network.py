"""The student: two rounds of message passing over a scene, with no parameters of any user or item."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import GraphConv

from connectionmind.compiled import Array
from connectionmind.evidence.embedding import LevelEmbedding
from connectionmind.evidence.fields import FIELDS
from connectionmind.evidence.scene import Role, Scene
from connectionmind.graphs.schema import Kind
from connectionmind.students.inference import Student

WIDTH = 48


class StudentNetwork(nn.Module):
    """With s the share of evidence on an edge, and x a row's embedded fields:

    h = x + relu(GraphConv(x; s))          g = sigmoid(gate(h))
    score = head(h + GraphConv(h; s·g))    where g is that of the edge's source
    """

    def __init__(self) -> None:
        super().__init__()
        self.embed_levels = LevelEmbedding(FIELDS, WIDTH)
        self.embed_kind = nn.Embedding(len(Role) * len(Kind), WIDTH)
        nn.init.normal_(self.embed_kind.weight, std=0.1)
        self.spread, self.gather = GraphConv(WIDTH, WIDTH), GraphConv(WIDTH, WIDTH)
        self.gate = nn.Linear(WIDTH, 1)
        self.head = nn.Sequential(nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, 1))

    def forward(self, scenes: Sequence[Scene]) -> Tensor:
        """A logit for every row of every scene, in order."""
        offsets = np.cumsum([0, *(len(scene.nodes) for scene in scenes)])
        ends = [np.stack([s.edges.source, s.edges.target]) + offset for s, offset in zip(scenes, offsets, strict=False)]
        edge_index, share = self._joined(ends, axis=1), self._joined([scene.edges.strength for scene in scenes])
        roles, kinds = self._joined([s.roles for s in scenes]).long(), self._joined([s.kinds for s in scenes])
        is_item = roles == int(Role.ITEM)

        rows = self.embed_levels(self._joined([scene.levels for scene in scenes]), is_item)
        rows = rows + self.embed_kind(roles * len(Kind) + kinds)
        rows = rows + self.spread(rows, edge_index, share).relu()
        gate = self.gate(rows)[:, 0]
        rows = rows + self.gather(rows, edge_index, share * gate.sigmoid().index_select(0, edge_index[0]))
        return torch.where(is_item, self.head(rows)[:, 0], gate)

    def frozen(self) -> Student:
        return Student({name: value.cpu().numpy().copy() for name, value in self.state_dict().items()})

    def _joined(self, arrays: Sequence[Array], axis: int = 0) -> Tensor:
        return torch.from_numpy(np.concatenate(arrays, axis)).to(self.gate.weight.device)
