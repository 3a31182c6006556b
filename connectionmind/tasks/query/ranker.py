"""The query ranker, and the three places where the semantic features can enter it."""

from typing import get_args

import torch
from torch import Tensor, nn

from connectionmind.tasks.lists import CandidateLists, Standardise
from connectionmind.tasks.query.candidates import CROSS_COUNTS, FEATURES, SEMANTIC_FEATURES
from connectionmind.training.stage_settings import Injection

INJECTIONS: tuple[Injection, ...] = get_args(Injection)
BUCKETS = 10
BUCKET_WIDTH = 12
SEMANTIC_WIDTH = len(SEMANTIC_FEATURES) + BUCKET_WIDTH
HIDDEN_WIDTH = 64
LEAST_COVERAGE = 0.001
"""A cross count is switched off if a smaller share of the training candidates have it."""

# Columns of the features.
COSINE = FEATURES.index("cosine")
HAS_VECTOR = FEATURES.index("has_vector")


class BucketedCosine(nn.Module):
    """Buckets of equal count, each a learned vector, and one more for a missing vector."""

    bounds: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("bounds", torch.zeros(BUCKETS - 1))
        self.embed = nn.Embedding(BUCKETS + 1, BUCKET_WIDTH)
        nn.init.normal_(self.embed.weight, std=0.1)

    def fit(self, lists: CandidateLists) -> None:
        has_vector = lists.features[..., HAS_VECTOR] > 0
        cosines = lists.features[..., COSINE][has_vector].float().sort().values
        if len(cosines):
            quantile_ranks = torch.arange(1, BUCKETS) * len(cosines) // BUCKETS
            self.bounds = cosines[quantile_ranks]

    def buckets(self, features: Tensor) -> Tensor:
        cosines = features[..., COSINE].float().contiguous()
        buckets = torch.bucketize(cosines, self.bounds, right=True)
        return buckets.masked_fill(features[..., HAS_VECTOR] == 0, BUCKETS)

    def forward(self, features: Tensor) -> Tensor:
        """[..., features] to [..., BUCKET_WIDTH]"""
        return self.embed(self.buckets(features))


class QueryRanker(nn.Module):
    """An MLP of two hidden layers. The injection says where the semantic features enter it.

    - "input": beside the other features.
    - "gate": with the cross counts, they scale each hidden unit by 0 to 2, as in PEPNet.
    - "output": at the last layer.
    - "none": nowhere.

    With "input" and "gate", the cosine also enters the last layer.
    """

    def __init__(self, injection: Injection) -> None:
        super().__init__()
        self.injection = injection
        self.standardise = Standardise(len(FEATURES))
        self.bucketed = BucketedCosine()

        input_width = len(FEATURES) - len(SEMANTIC_FEATURES)
        if injection == "input":
            input_width += SEMANTIC_WIDTH
        self.layers = nn.ModuleList(
            [nn.Linear(input_width, HIDDEN_WIDTH), nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH)]
        )
        self.gates = nn.ModuleList()
        if injection == "gate":
            self.gates.extend([_new_gate() for _ in self.layers])

        width_at_top = {"input": 1, "gate": 1, "output": SEMANTIC_WIDTH, "none": 0}[injection]
        self.top = nn.Linear(HIDDEN_WIDTH + width_at_top, 1)

    def fit_inputs(self, lists: CandidateLists) -> None:
        self.standardise.fit(lists)
        self.bucketed.fit(lists)
        for name, share in cross_count_coverage(lists).items():
            if share < LEAST_COVERAGE:
                self.standardise.deviation[FEATURES.index(name)] = torch.inf

    def forward(self, lists: CandidateLists) -> Tensor:
        """[requests, candidates]. Every tensor within has those two dimensions, and a width."""
        features = self.standardise(lists.features)
        semantic = features[..., : len(SEMANTIC_FEATURES)]
        semantic = torch.cat([semantic, self.bucketed(lists.features)], dim=2)  # SEMANTIC_WIDTH
        others = features[..., len(SEMANTIC_FEATURES) :]
        gate_input = torch.cat([semantic, others[..., : len(CROSS_COUNTS)]], dim=2)

        hidden = torch.cat([others, semantic], dim=2) if self.injection == "input" else others
        for number, layer in enumerate(self.layers):
            hidden = nn.functional.silu(layer(hidden))  # HIDDEN_WIDTH
            if self.injection == "gate":
                hidden = 2 * self.gates[number](gate_input).sigmoid() * hidden

        if self.injection == "output":
            at_top = semantic
        elif self.injection == "none":
            at_top = semantic[..., :0]
        else:
            at_top = semantic[..., COSINE, None]
        return self.top(torch.cat([hidden, at_top], dim=2))[..., 0]


def _new_gate() -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(SEMANTIC_WIDTH + len(CROSS_COUNTS), HIDDEN_WIDTH // 2),
        nn.SiLU(),
        nn.Linear(HIDDEN_WIDTH // 2, HIDDEN_WIDTH),
    )


def cross_count_coverage(lists: CandidateLists) -> dict[str, float]:
    """The share of the candidates for which each cross count is above zero."""
    candidates = int((lists.items >= 0).sum())
    shares = {}
    for name in CROSS_COUNTS:
        counts = lists.features[..., FEATURES.index(name)]
        shares[name] = int((counts > 0).sum()) / candidates
    return shares
