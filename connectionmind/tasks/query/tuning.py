"""Tune the encoder on the query log: contrastive and triplet losses, at two levels and at several widths."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from connectionmind.support.arrays import strongest
from connectionmind.support.compiled import Array
from connectionmind.support.fitting import Checkpoints, Phase
from connectionmind.support.metrics import ndcg
from connectionmind.tasks.lists import ABSENT
from connectionmind.tasks.query.encoder import Encoder, cut
from connectionmind.tasks.query.index import Choice
from connectionmind.tasks.query.texts import ItemTexts
from connectionmind.training.stage_settings import QuerySettings

BATCH_SIZE, MARGIN, TEMPERATURE, GROUP_WEIGHT = 32, 0.5, 0.05, 0.5
USUAL_STEPS = 200
HARD_RANKS = (0.05, 0.3)
VALIDATION_QUERIES, VALIDATION_ITEMS = 2000, 1200
WIDTH_ALLOWANCE = 0.98
"""The narrowest vector is kept that scores this share of the best width's validation NDCG."""


def matryoshka_widths(width: int) -> list[int]:
    return [width, *(narrower for narrower in (256, 128, 64) if narrower < width)]


def embedding_loss(queries: Tensor, items: Tensor, also_right: Tensor) -> Tensor:
    """The mean over widths of a softmax across the batch, plus a triplet loss on each query's own hard negative.

    `items` holds the chosen ones and then those passed over. also_right [queries, items] marks those that
    are no negatives for a query.
    """
    own = torch.arange(len(queries), device=queries.device)
    left_out = also_right.to(queries.device).clone()
    left_out[own, own] = False
    losses = []
    for width in matryoshka_widths(queries.shape[1]):
        cosines = cut(queries, width) @ cut(items, width).T
        contrastive = torch.nn.functional.cross_entropy(
            (cosines / TEMPERATURE).masked_fill(left_out, ABSENT), own
        )
        triplet = (MARGIN + cosines[own, own + len(own)] - cosines[own, own]).relu() * ~left_out[
            own, own + len(own)
        ]
        losses.append(contrastive + triplet.mean())
    return torch.stack(losses).mean()


class Retrieval:
    """Held-out queries, each ranking a sample of the items by cosine alone."""

    def __init__(
        self, choices: Sequence[Choice], texts: ItemTexts, random: np.random.Generator
    ) -> None:
        shuffled = [choices[number] for number in random.permutation(len(choices))]
        items = list(dict.fromkeys(choice.item for choice in shuffled))[:VALIDATION_ITEMS]
        places, wanted = {item: place for place, item in enumerate(items)}, defaultdict(set)
        for choice in shuffled:
            if choice.item in places:
                wanted[choice.query].add(places[choice.item])
        self._wanted = dict(list(wanted.items())[:VALIDATION_QUERIES])
        self._texts = [texts.of(item) for item in items]

    def scores(self, encoder: Encoder) -> dict[int, float]:
        """NDCG@10 at each width."""
        queries, items = (
            encoder.encode(list(self._wanted), "query"),
            encoder.encode(self._texts, "item"),
        )
        scores = {}
        for width in matryoshka_widths(encoder.width):
            cosines = (
                cut(torch.from_numpy(queries), width) @ cut(torch.from_numpy(items), width).T
            ).numpy()
            ranked = zip(
                (strongest(row, 10).tolist() for row in cosines), self._wanted.values(), strict=True
            )
            scores[width] = float(
                np.mean([ndcg([i in wanted for i in top], len(wanted)) for top, wanted in ranked])
            )
        return scores


def tune_encoder(
    encoder: Encoder,
    choices: Sequence[Choice],
    texts: ItemTexts,
    untuned: Mapping[int, Array],
    validation: Retrieval,
    settings: QuerySettings,
    seed: int,
    deadline: float = math.inf,
) -> float:
    """`untuned` holds items' vectors from the encoder as it is now. Returns the validation NDCG@10."""
    random, right, own_queries = np.random.default_rng(seed), defaultdict(set), defaultdict(set)
    for user, query, item in choices:
        right[query].add(item)
        own_queries[user, item].add(query)
    right_groups = {
        query: {texts.groups.get(item) for item in items} for query, items in right.items()
    }
    steps = settings.encoder_steps or USUAL_STEPS
    # Damped, or the few commonest queries would fill every batch.
    weights = np.array([len(right[choice.query]) ** -0.5 for choice in choices])
    drawn = random.choice(len(choices), steps * BATCH_SIZE, p=weights / weights.sum())
    choices = [choices[number] for number in drawn]
    rivals = _hard_negatives(
        encoder, {choice.query: right[choice.query] for choice in choices}, untuned
    )

    def loss_of(numbers: Array) -> Tensor:
        batch = [choices[number] for number in numbers]
        queries = encoder([choice.query for choice in batch], "query")
        items = [choice.item for choice in batch] + [
            int(random.choice(rivals[choice.query])) for choice in batch
        ]
        # Without the searcher's own tags, as an item is before they have met it.
        written = [texts.of(item, own_queries[user, item]) for user, _, item in batch]
        written += [texts.of(item) for item in items[len(batch) :]]
        also_right = torch.tensor(
            [[item in right[choice.query] for item in items] for choice in batch]
        )
        loss = embedding_loss(queries, encoder(written, "item"), also_right)
        grouped = [
            n
            for n in range(len(batch))
            if items[n] in texts.groups and items[n + len(batch)] in texts.groups
        ]
        if grouped:
            groups = [
                texts.groups[items[n + offset]] for offset in (0, len(batch)) for n in grouped
            ]
            also_right = torch.tensor(
                [[group in right_groups[batch[n].query] for group in groups] for n in grouped]
            )
            loss = loss + GROUP_WEIGHT * embedding_loss(
                queries[grouped], encoder(groups, "item"), also_right
            )
        return loss

    torch.manual_seed(seed)
    encoder.prepare_tuning(settings.markers)
    checkpoints = Checkpoints(encoder, lambda: validation.scores(encoder)[encoder.width])
    rate = settings.encoder_learning_rate
    phase = Phase(
        "encoder",
        checkpoints,
        steps=steps,
        learning_rate=rate,
        seed=seed,
        checks=2,
        deadline=deadline,
    )
    phase.run(loss_of, len(choices), BATCH_SIZE)
    encoder.finish_tuning()
    scores = validation.scores(encoder)
    encoder.width = min(
        width for width, score in scores.items() if score >= WIDTH_ALLOWANCE * max(scores.values())
    )
    return scores[encoder.width]


def _hard_negatives(
    encoder: Encoder, right: Mapping[str, set[int]], untuned: Mapping[int, Array]
) -> dict[str, Array]:
    """Items that the untuned encoder would have returned for each query, and that nobody chose for it.

    Not the very closest: most of those are right and merely unlabelled, and pushing them away unlearns meaning.
    """
    items, vectors = np.array(list(untuned)), np.stack(list(untuned.values()))
    start, end = (int(share * len(items)) for share in HARD_RANKS)
    rivals = {}
    for (query, chosen), vector in zip(
        right.items(), encoder.encode(list(right), "query"), strict=True
    ):
        ranked = items[np.argsort(-(vectors @ vector))]
        passed_over = ranked[~np.isin(ranked, list(chosen))][start : end + 1]
        rivals[query] = passed_over if len(passed_over) else ranked
    return rivals
