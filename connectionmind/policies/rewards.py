"""The three rule rewards of an episode whose answers were sampled.

    R = 0.2·format + 0.5·recommendation + 0.3·step

An episode with valid answers that surfaces two items, one of them the only positive, through one
first hop has format 1, recommendation 2/3 and step (0.5 + 0.5 + 0) / 4: R = 0.608.
"""

import numpy as np

from connectionmind.compiled import Array
from connectionmind.policies.episode import MAX_DEPTH, Episode
from connectionmind.policies.labels import Example

WEIGHTS = {"format": 0.2, "recommendation": 0.5, "step": 0.3}


def format_reward(episode: Episode, is_answer: Array) -> float:
    """The share of sampled tokens that are yes or no; zero if no item was surfaced."""
    return float(is_answer.mean()) if len(episode.ranked_items()) else 0.0


def recommendation_reward(episode: Episode, example: Example) -> float:
    """F1 of the surfaced items against the positives that the scene can reach."""
    surfaced = episode.ranked_items()
    return float(2 * example.positive[surfaced].sum() / max(len(surfaced) + example.positive.sum(), 1))


def step_reward(episode: Episode, example: Example) -> float:
    """Each hop's mean over its kept edges of 1 for a positive and 0.5 for a step towards one."""
    worth = np.where(example.positive, 1.0, 0.5 * example.leads_to_positive)
    kept = [offer.rows[episode.kept[offer.rows] & (offer.via >= 0)] for offer in episode.offers]
    return sum(float(worth[rows].mean()) for rows in kept if len(rows)) / (MAX_DEPTH + 1)


def all_rewards(episode: Episode, example: Example, is_answer: Array) -> dict[str, float]:
    return {
        "format": format_reward(episode, is_answer),
        "recommendation": recommendation_reward(episode, example),
        "step": step_reward(episode, example),
    }
