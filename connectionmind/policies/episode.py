"""One walk from a user: at each hop the frontier is offered, and what is kept opens the next."""

from dataclasses import dataclass

import numpy as np

from connectionmind.compiled import Array, strongest
from connectionmind.errors import OptionError
from connectionmind.evidence.scene import Role, Scene
from connectionmind.graphs.paths import Path

MAX_DEPTH = 3


@dataclass(frozen=True)
class Budget:
    """How many rows may be offered and kept."""

    first_offered: int = 32
    first_kept: int = 16
    second_offered: int = 8
    second_kept: int = 4
    items: int = 64
    third_hop_items: int = 8
    popular: int = 12

    def __post_init__(self) -> None:
        if not all(isinstance(count, int) and count >= 0 for count in vars(self).values()) or not self.first_offered:
            raise OptionError(f"a budget takes whole numbers, with first_offered at least 1: {self}")


@dataclass(frozen=True)
class Offer:
    """One hop's frontier, a line for each row."""

    rows: Array
    via: Array
    """The strongest edge into each row from a kept node; -1 for a popular item offered without one."""
    kept_paths: Array
    """How many such edges there are."""
    kept_share: Array
    """The share of the row's evidence that they carry."""


class Episode:
    def __init__(self, scene: Scene, budget: Budget) -> None:
        self.scene, self.budget = scene, budget
        self.offers: list[Offer] = []
        self.kept = scene.roles == Role.USER
        self.probabilities = np.full(len(scene.nodes), np.nan)
        """Of yes, for each row that was offered."""

    def next_offer(self) -> Offer:
        """The next hop's frontier, which may be empty. Call `decide` before asking again."""
        scene, budget, edges = self.scene, self.budget, self.scene.edges
        count = len(scene.nodes)
        live = np.flatnonzero(self.kept[edges.source])
        paths = np.bincount(edges.target[live], minlength=count)
        fresh = np.isnan(self.probabilities)

        def reached(role: Role, limit: int, through: Array = paths) -> Array:
            return np.flatnonzero((scene.roles == role) & fresh & (through > 0))[:limit]

        if len(self.offers) == 0:
            rows = reached(Role.FIRST_HOP, budget.first_offered)
        elif len(self.offers) == 1:
            rows = np.concatenate([reached(Role.SECOND_HOP, budget.second_offered), reached(Role.ITEM, budget.items)])
        else:
            deep = live[scene.roles[edges.source[live]] == Role.SECOND_HOP]
            rows = reached(Role.ITEM, budget.third_hop_items, np.bincount(edges.target[deep], minlength=count))
            rows = np.union1d(rows, scene.popular[fresh[scene.popular]][: budget.popular])
        via = np.full(count, -1)
        weakest_first = live[np.argsort(edges.strength[live], kind="stable")]
        via[edges.target[weakest_first]] = weakest_first
        share = np.bincount(edges.target[live], edges.strength[live], count)
        self.offers.append(Offer(rows, via[rows], paths[rows], share[rows]))
        return self.offers[-1]

    def decide(self, probabilities: Array, yes: Array | None = None) -> None:
        """Keep the likeliest rows within the budget, of those answered `yes` if answers were sampled."""
        rows = self.offers[-1].rows
        self.probabilities[rows] = probabilities
        limits = {
            Role.FIRST_HOP: self.budget.first_kept,
            Role.SECOND_HOP: self.budget.second_kept,
            Role.ITEM: len(rows),
        }
        for role, limit in limits.items():
            wanted = self.scene.roles[rows] == role
            lines = np.flatnonzero(wanted if yes is None else wanted & yes)
            self.kept[rows[lines[strongest(probabilities[lines], limit)]]] = True

    def ranked_items(self) -> Array:
        """The rows of the kept items, likeliest first."""
        rows = np.flatnonzero(self.kept & (self.scene.roles == Role.ITEM))
        return rows[strongest(self.probabilities[rows], len(rows))]

    def paths(self, items: Array, limit: int) -> list[list[tuple[Path, float]]]:
        edges = self.scene.edges
        return self.scene.paths(items, edges.strength * (self.kept[edges.source] & self.kept[edges.target]), limit)
