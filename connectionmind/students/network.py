"""The student's networks, as they are trained. None has parameters of any user or item."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import scatter

from connectionmind.exploration.evidence import LIST_FEATURES, Evidence
from connectionmind.exploration.frontier import ACTION_FEATURES, Frontier
from connectionmind.students.forward import FLOOR, LARGEST_GATE, POWERS
from connectionmind.support.compiled import Array

ACTION_WIDTH, ITEM_WIDTH = 48, 48
FADES = (0.3, 1.5, 5.0)
"""At first each mean weighs an item by (1 + its steps back)^-fade."""


class Schema(Protocol):
    """A graph, or a record of its names."""

    @property
    def relations(self) -> list[str]: ...
    @property
    def types(self) -> list[str]: ...


class ActionEncoder(nn.Module):
    """h = relu(W₂ relu(W₁ features + E[relation] + E[arrival] + E[kind]))"""

    def __init__(self, graph: Schema, features: int) -> None:
        super().__init__()
        self.features, self.mix = (
            nn.Linear(features, ACTION_WIDTH),
            nn.Linear(ACTION_WIDTH, ACTION_WIDTH),
        )
        sizes = len(graph.relations), len(graph.relations), len(graph.types)
        self.relation, self.arrival, self.kind = (
            nn.Embedding(size, ACTION_WIDTH) for size in sizes
        )
        for table in (self.relation, self.arrival, self.kind):
            nn.init.normal_(table.weight, std=0.3)

    def forward(self, actions: Frontier) -> Tensor:
        device = self.mix.weight.device
        states = self.features(6 * torch.from_numpy(actions.features).to(device) - 3)
        named = (
            (self.relation, actions.relation),
            (self.arrival, actions.arrival),
            (self.kind, actions.kind),
        )
        for table, codes in named:
            states = states + table(torch.from_numpy(codes.astype(np.int64)).to(device))
        return self.mix(states.relu()).relu()


class RankerNetwork(MessagePassing):
    """Each list that was read sends a message along each of its edges, on several channels:

    message = exp(gate(list)) · strength^POWERS          score = head(log(FLOOR + Σ messages), item features)

    A list's gate knows its relation and direction, and how its node was reached, so a message stands for a whole path.
    POWERS has an exponent from 0 to 4 for each channel, and FLOOR is 0.1.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, graph: Schema, item_features: Array) -> None:
        """`item_features` is a sample, by which they are standardised."""
        super().__init__(aggr="sum")
        self.lines, self.gate = (
            ActionEncoder(graph, len(LIST_FEATURES)),
            nn.Linear(ACTION_WIDTH, len(POWERS)),
        )
        self.from_messages = nn.Linear(len(POWERS), ITEM_WIDTH)
        self.from_features = nn.Linear(item_features.shape[1], ITEM_WIDTH, bias=False)
        self.hidden, self.output = (
            nn.Linear(ITEM_WIDTH, ITEM_WIDTH // 2),
            nn.Linear(ITEM_WIDTH // 2, 1),
        )
        deviation = item_features.std(axis=0, dtype=np.float64)
        # A feature that never varied has untrained weights, so it stays switched off.
        self.register_buffer(
            "scale", torch.tensor((deviation > 1e-4) / (deviation + 1e-4), dtype=torch.float32)
        )
        self.register_buffer(
            "mean", torch.tensor(item_features.mean(axis=0, dtype=np.float64), dtype=torch.float32)
        )

    def forward(self, walks: Sequence[Evidence]) -> Tensor:
        """A score for every candidate of every walk, in order."""
        lists, features = (
            Frontier.join([walk.lists for walk in walks]),
            _joined([walk.features for walk in walks]),
        )
        offsets = np.cumsum(
            [(0, 0), *((walk.lists.size, len(walk.features)) for walk in walks)], axis=0
        )
        ends = [
            np.column_stack([walk.source, walk.target]) + offsets[number]
            for number, walk in enumerate(walks)
        ]
        sums = self.propagate(
            _joined(ends).T.contiguous(),
            gates=(self.gate(self.lines(lists)).clamp(max=LARGEST_GATE).exp(), None),
            strength=_joined([walk.strength for walk in walks]),
            size=(lists.size, len(features)),
        )
        mixed = self.from_messages((FLOOR + sums).log()) + self.from_features(
            (features - self.mean) * self.scale
        )
        return self.output(self.hidden(mixed.relu()).relu())[:, 0]

    def message(self, gates_j: Tensor, strength: Tensor) -> Tensor:
        return gates_j * (strength.log()[:, None] * torch.from_numpy(POWERS)).exp()


class ExpansionNetwork(nn.Module):
    """logit = the rule's + output(relu(W [h, the mean h of the frontier])). It starts as the rule."""

    def __init__(self, graph: Schema) -> None:
        super().__init__()
        self.lines = ActionEncoder(graph, len(ACTION_FEATURES))
        self.own, self.context = (
            nn.Linear(ACTION_WIDTH, ACTION_WIDTH),
            nn.Linear(ACTION_WIDTH, ACTION_WIDTH),
        )
        self.output = nn.Linear(ACTION_WIDTH, 1)
        nn.init.zeros_(self.output.weight)

    def forward(self, frontiers: Sequence[Frontier]) -> Tensor:
        """A logit for every action of every frontier, in order."""
        actions = Frontier.join(frontiers)
        states = self.lines(actions)
        owner = torch.repeat_interleave(torch.tensor([frontier.size for frontier in frontiers])).to(
            states.device
        )
        context = self.context(scatter(states, owner, reduce="mean")).index_select(0, owner)
        return (
            torch.from_numpy(actions.prior).to(states)
            + self.output((self.own(states) + context).relu())[:, 0]
        )


class FadingMeans(nn.Module):
    """The student's reader: state = h + down(relu(up(h))), where h = mix(some fading means of the history)."""

    def __init__(self, width: int, window: int) -> None:
        super().__init__()
        self.log_fades = nn.Parameter(
            -torch.tensor(FADES)[:, None] * torch.arange(1, window + 1).log()
        )
        self.mix = nn.Linear(len(FADES) * width, width, bias=False)
        self.up = nn.Linear(width, 2 * width, bias=False)
        self.down = nn.Linear(2 * width, width, bias=False)

    def forward(self, words: Tensor) -> Tensor:
        """[sentences, positions, width] normalised vectors of items give the state after each."""
        positions = torch.arange(words.shape[1], device=words.device)
        back = positions[:, None] - positions
        shares = (
            self.log_fades[:, back.clamp(min=0)].masked_fill(back < 0, -torch.inf).softmax(dim=2)
        )
        states = self.mix(torch.einsum("mqp,spw->sqmw", shares, words).flatten(2))
        return states + self.down(self.up(states).relu())


def weights_of(network: nn.Module) -> dict[str, Array]:
    return {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}


def _joined(arrays: Sequence[Array]) -> Tensor:
    return torch.from_numpy(np.concatenate(arrays))
