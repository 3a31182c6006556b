"""The query ranker, and the three places where the semantic features can enter it."""

from typing import get_args

import torch
from torch import Tensor, nn

from connectionmind.tasks.lists import CandidateLists, Standardise
from connectionmind.tasks.query.matching import CROSS_COUNTS, FEATURES, SEMANTIC
from connectionmind.training.stage_settings import Injection

INJECTIONS: tuple[Injection, ...] = get_args(Injection)
BUCKETS, BUCKET_WIDTH, HIDDEN = 10, 12, 64
COSINE, HAS_VECTOR = FEATURES.index("cosine"), FEATURES.index("has_vector")
LEAST_COVERAGE = 0.001


class BucketedCosine(nn.Module):
    """Buckets of equal count, each a learned vector, and one more for a missing vector."""

    bounds: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("bounds", torch.zeros(BUCKETS - 1))
        self.embed = nn.Embedding(BUCKETS + 1, BUCKET_WIDTH)
        nn.init.normal_(self.embed.weight, std=0.1)

    def fit(self, lists: CandidateLists) -> None:
        cosines = (
            lists.features[..., COSINE][lists.features[..., HAS_VECTOR] > 0].float().sort().values
        )
        if len(cosines):
            self.bounds = cosines[torch.arange(1, BUCKETS) * len(cosines) // BUCKETS]

    def buckets(self, features: Tensor) -> Tensor:
        buckets = torch.bucketize(
            features[..., COSINE].float().contiguous(), self.bounds, right=True
        )
        return buckets.masked_fill(features[..., HAS_VECTOR] == 0, BUCKETS)

    def forward(self, features: Tensor) -> Tensor:
        return self.embed(self.buckets(features))


class QueryRanker(nn.Module):
    """With "gate", PEPNet's way, the semantic and cross-count features scale each hidden layer by 0 to 2.

    The raw cosine also enters at the top. "none" is the ranker that knows no vector.
    """

    def __init__(self, injection: Injection) -> None:
        super().__init__()
        self.injection = injection
        self.standardise, self.bucketed = Standardise(len(FEATURES)), BucketedCosine()
        semantic = BUCKET_WIDTH + len(SEMANTIC)
        inputs = len(FEATURES) - len(SEMANTIC) + semantic * (injection == "input")
        self.layers = nn.ModuleList([nn.Linear(inputs, HIDDEN), nn.Linear(HIDDEN, HIDDEN)])
        self.gates = nn.ModuleList(
            nn.Sequential(
                nn.Linear(semantic + len(CROSS_COUNTS), HIDDEN // 2),
                nn.SiLU(),
                nn.Linear(HIDDEN // 2, HIDDEN),
            )
            for _ in (self.layers if injection == "gate" else ())
        )
        self.top = nn.Linear(HIDDEN + {"output": semantic, "none": 0}.get(injection, 1), 1)

    def fit_inputs(self, lists: CandidateLists) -> None:
        self.standardise.fit(lists)
        self.bucketed.fit(lists)
        for name, share in cross_count_coverage(lists).items():
            if share < LEAST_COVERAGE:
                self.standardise.deviation[FEATURES.index(name)] = torch.inf

    def forward(self, lists: CandidateLists) -> Tensor:
        features = self.standardise(lists.features)
        semantic = torch.cat([features[..., : len(SEMANTIC)], self.bucketed(lists.features)], dim=2)
        hidden = features[..., len(SEMANTIC) :]
        steering = torch.cat([semantic, hidden[..., : len(CROSS_COUNTS)]], dim=2)
        if self.injection == "input":
            hidden = torch.cat([hidden, semantic], dim=2)
        for number, layer in enumerate(self.layers):
            hidden = nn.functional.silu(layer(hidden))
            if self.injection == "gate":
                hidden = 2 * self.gates[number](steering).sigmoid() * hidden
        at_top = {"output": semantic, "none": semantic[..., :0]}.get(
            self.injection, semantic[..., COSINE, None]
        )
        return self.top(torch.cat([hidden, at_top], dim=2))[..., 0]


def cross_count_coverage(lists: CandidateLists) -> dict[str, float]:
    """The share of the rows in which each cross count is present."""
    rows = int((lists.items >= 0).sum())
    return {
        name: int((lists.features[..., FEATURES.index(name)] > 0).sum()) / rows
        for name in CROSS_COUNTS
    }
