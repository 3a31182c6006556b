"""The student's networks, as they are trained. None has parameters of any user or item.

The names of their layers are the keys of the stored weights.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import scatter

from connectionmind.exploration.evidence import LIST_FEATURES, Evidence
from connectionmind.exploration.frontier import ACTION_FEATURES, Frontier
from connectionmind.students.forward import CHANNELS, LARGEST_LOG_GATE, POWERS, SUM_FLOOR
from connectionmind.support.compiled import Array

ACTION_WIDTH = 48
ITEM_WIDTH = 48
LEAST_DEVIATION = 1e-4
"""An item feature whose standard deviation is no more than this counts as constant."""
INITIAL_FADES = (0.3, 1.5, 5.0)
"""Before training, each of the reader's means weighs an item by (1 + its steps back)^-fade."""


class Schema(Protocol):
    """A graph, or a record of the names of its relations and node types."""

    @property
    def relations(self) -> list[str]: ...
    @property
    def types(self) -> list[str]: ...


class ActionEncoder(nn.Module):
    """h = relu(W₂ relu(W₁ features + E[relation] + E[arrival] + E[kind]))

    `relation` is the list's, `arrival` is the relation by which its node was reached, and `kind` is
    that node's type.
    """

    def __init__(self, graph: Schema, features: int) -> None:
        super().__init__()
        self.features = nn.Linear(features, ACTION_WIDTH)  # W₁
        self.mix = nn.Linear(ACTION_WIDTH, ACTION_WIDTH)  # W₂
        self.relation = nn.Embedding(len(graph.relations), ACTION_WIDTH)
        self.arrival = nn.Embedding(len(graph.relations), ACTION_WIDTH)
        self.kind = nn.Embedding(len(graph.types), ACTION_WIDTH)
        for table in (self.relation, self.arrival, self.kind):
            nn.init.normal_(table.weight, std=0.3)

    def forward(self, actions: Frontier) -> Tensor:
        """[actions, ACTION_WIDTH]"""
        device = self.mix.weight.device

        def indices(codes: Array) -> Tensor:
            return torch.from_numpy(codes.astype(np.int64)).to(device)

        features = torch.from_numpy(actions.features).to(device)  # [actions, features]
        states = self.features(6 * features - 3)  # stretched from 0…1 to -3…3
        states = states + self.relation(indices(actions.relation))
        states = states + self.arrival(indices(actions.arrival))
        states = states + self.kind(indices(actions.kind))
        return self.mix(states.relu()).relu()


class RankerNetwork(MessagePassing):
    """Each list that was read sends a message along each of its edges, on several channels:

        gate = exp(W h(list))
        message = gate · strength^POWERS
        score = MLP(log(SUM_FLOOR + Σ messages into the item), the item's features)

    A list's gate knows its relation and direction, and how its node was reached, so a message
    stands for a whole path. POWERS has an exponent from 0 to 4 for each channel.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, graph: Schema, item_features: Array) -> None:
        """`item_features` is a sample of [items, features], by which they are standardised."""
        super().__init__(aggr="sum")
        # This is h, which encodes a list. Stored weights go by the attribute's name.
        self.lines = ActionEncoder(graph, len(LIST_FEATURES))
        self.gate = nn.Linear(ACTION_WIDTH, CHANNELS)
        self.from_messages = nn.Linear(CHANNELS, ITEM_WIDTH)
        self.from_features = nn.Linear(item_features.shape[1], ITEM_WIDTH, bias=False)
        self.hidden = nn.Linear(ITEM_WIDTH, ITEM_WIDTH // 2)
        self.output = nn.Linear(ITEM_WIDTH // 2, 1)

        mean = item_features.mean(axis=0, dtype=np.float64)
        deviation = item_features.std(axis=0, dtype=np.float64)
        # A feature that never varied has untrained weights, so it stays switched off.
        scale = np.where(deviation > LEAST_DEVIATION, 1 / (deviation + LEAST_DEVIATION), 0)
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float32))
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32))

    def forward(self, walks: Sequence[Evidence]) -> Tensor:
        """[candidates] a score for every candidate of every walk, in order."""
        lists = Frontier.join([walk.lists for walk in walks])
        features = _joined([walk.features for walk in walks])  # [candidates, item features]
        strengths = _joined([walk.strength for walk in walks])  # [edges]

        log_gates = self.gate(self.lines(lists)).clamp(max=LARGEST_LOG_GATE)  # [lists, CHANNELS]
        # [candidates, CHANNELS]
        sums = self.propagate(
            _edge_index(walks),
            gates=(log_gates.exp(), None),
            strength=strengths,
            size=(lists.size, len(features)),
        )

        from_messages = self.from_messages((SUM_FLOOR + sums).log())  # [candidates, ITEM_WIDTH]
        standardised = (features - self.mean) * self.scale
        from_features = self.from_features(standardised)  # [candidates, ITEM_WIDTH]
        mixed = (from_messages + from_features).relu()
        hidden = self.hidden(mixed).relu()  # [candidates, ITEM_WIDTH / 2]
        return self.output(hidden)[:, 0]

    def message(self, gates_j: Tensor, strength: Tensor) -> Tensor:
        """[edges, CHANNELS]. By the suffix `_j`, PyG knows to pass the gate of each edge's list."""
        raised = (strength.log()[:, None] * torch.from_numpy(POWERS)).exp()  # strength^POWERS
        return gates_j * raised


class ExpansionNetwork(nn.Module):
    """The head that chooses lists:

        logit = the rule's + output(relu(own(h) + context(the mean h of the frontier)))

    The weights of `output` start at zero, so it starts by reading the rule's lists.
    """

    def __init__(self, graph: Schema) -> None:
        super().__init__()
        self.lines = ActionEncoder(graph, len(ACTION_FEATURES))  # h, of each action
        self.own = nn.Linear(ACTION_WIDTH, ACTION_WIDTH)
        self.context = nn.Linear(ACTION_WIDTH, ACTION_WIDTH)
        self.output = nn.Linear(ACTION_WIDTH, 1)
        nn.init.zeros_(self.output.weight)

    def forward(self, frontiers: Sequence[Frontier]) -> Tensor:
        """[actions] a logit for every action of every frontier, in order."""
        actions = Frontier.join(frontiers)
        states = self.lines(actions)  # [actions, ACTION_WIDTH]

        sizes = torch.tensor([frontier.size for frontier in frontiers])
        frontier_of = torch.repeat_interleave(sizes).to(states.device)  # [actions]
        means = scatter(states, frontier_of, reduce="mean")  # [frontiers, ACTION_WIDTH]
        context = self.context(means).index_select(0, frontier_of)  # [actions, ACTION_WIDTH]

        hidden = (self.own(states) + context).relu()
        of_rule = torch.from_numpy(actions.prior).to(states)
        return of_rule + self.output(hidden)[:, 0]


class FadingMeans(nn.Module):
    """The student's reader, which has weighted means of the history in place of attention:

    mean_m = Σ softmax(log_fades[m])[steps back] · the vector of the item so many steps back
    h = mix(all the means, side by side)
    state = h + down(relu(up(h)))
    """

    def __init__(self, width: int, window: int) -> None:
        super().__init__()
        fades = torch.tensor(INITIAL_FADES)[:, None]
        log_distances = torch.arange(1, window + 1).log()
        self.log_fades = nn.Parameter(-fades * log_distances)  # [means, window]
        self.mix = nn.Linear(len(INITIAL_FADES) * width, width, bias=False)
        self.up = nn.Linear(width, 2 * width, bias=False)
        self.down = nn.Linear(2 * width, width, bias=False)

    def forward(self, vectors: Tensor) -> Tensor:
        """[sentences, positions, width] normalised vectors of items give the state after each."""
        positions = torch.arange(vectors.shape[1], device=vectors.device)
        steps_back = positions[:, None] - positions  # [positions, positions]
        is_ahead = steps_back < 0
        log_shares = self.log_fades[:, steps_back.clamp(min=0)]  # [means, positions, positions]
        shares = log_shares.masked_fill(is_ahead, -torch.inf).softmax(dim=2)

        # [sentences, positions, means, width]
        means = torch.einsum("mqp,spw->sqmw", shares, vectors)
        states = self.mix(means.flatten(2))  # [sentences, positions, width]
        return states + self.down(self.up(states).relu())


def weights_of(network: nn.Module) -> dict[str, Array]:
    """A copy of its state dict, in NumPy."""
    return {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}


def _edge_index(walks: Sequence[Evidence]) -> Tensor:
    """[2, edges] each edge's list and candidate, with the walks numbered on as one graph."""
    edges = []
    first_list = 0
    first_candidate = 0
    for walk in walks:
        offsets = np.array([first_list, first_candidate])
        edges.append(np.column_stack([walk.source, walk.target]) + offsets)
        first_list += walk.lists.size
        first_candidate += len(walk.features)
    return _joined(edges).T.contiguous()


def _joined(arrays: Sequence[Array]) -> Tensor:
    return torch.from_numpy(np.concatenate(arrays))
