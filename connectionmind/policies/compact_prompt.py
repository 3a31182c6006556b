"""The compact model's language: lines of one width, made of evidence tokens."""

from collections.abc import Sequence

import numpy as np

from connectionmind.compiled import Array
from connectionmind.evidence.fields import FIELDS, LEVELS
from connectionmind.evidence.scene import Role, Scene
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind
from connectionmind.policies.episode import Offer

VOCABULARY = [
    *(f"q{level}" for level in range(LEVELS)),
    *("<blank>", "yes", "no", "<you>"),
    *(f"<{hop}-{kind.name.lower()}>" for hop in ("first", "second") for kind in Kind),
    *("<item>", "<popular-item>"),
]
BLANK, YES, NO, YOU, FIRST_STEP = range(LEVELS, LEVELS + 5)
ITEM, POPULAR_ITEM = len(VOCABULARY) - 2, len(VOCABULARY) - 1
# What the row is, its fields, the share and the number of its kept paths, and the answer.
LINE_WIDTH = 1 + FIELDS + 2 + 1


class CompactPrompt:
    yes, no, blank = YES, NO, BLANK

    def opening(self, graph: Graph, scene: Scene) -> Array:
        return np.concatenate([[YOU], scene.levels[0], [0, 0, BLANK]]).astype(np.uint8)

    def lines(self, graph: Graph, scene: Scene, offer: Offer) -> Sequence[Array]:
        roles = scene.roles[offer.rows]
        step = FIRST_STEP + (roles - Role.FIRST_HOP) * len(Kind) + scene.kinds[offer.rows]
        lines = np.empty((len(roles), LINE_WIDTH), np.uint8)
        lines[:, 0] = np.where(roles != Role.ITEM, step, np.where(offer.via < 0, POPULAR_ITEM, ITEM))
        lines[:, 1:-3] = scene.levels[offer.rows]
        lines[:, -3] = np.minimum(offer.kept_share * LEVELS, LEVELS - 1)
        lines[:, -2] = np.minimum(3 * offer.kept_paths, LEVELS - 1)
        lines[:, -1] = BLANK
        return list(lines)

    def is_slot(self, tokens: Array) -> Array:
        line, place = np.divmod(np.arange(tokens.shape[1]), LINE_WIDTH)
        return np.broadcast_to((line > 0) & (place == LINE_WIDTH - 1), tokens.shape)
