"""Tuning the encoder on the query log.

The loss is contrastive plus triplet. It is taken for items and for their groups, and at several
widths, so that the start of a vector can serve alone (Matryoshka embeddings).
"""

import math
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from connectionmind.support.arrays import strongest
from connectionmind.support.compiled import Array
from connectionmind.support.fitting import Checkpoints, Phase
from connectionmind.support.metrics import ndcg
from connectionmind.tasks.lists import MASKED_LOGIT
from connectionmind.tasks.query.encoder import Encoder, unit_prefix
from connectionmind.tasks.query.index import Choice
from connectionmind.tasks.query.texts import ItemTexts
from connectionmind.training.stage_settings import QuerySettings

BATCH_SIZE = 32
DEFAULT_STEPS = 200
MARGIN = 0.5
TEMPERATURE = 0.05
GROUP_WEIGHT = 0.5
"""The weight of the loss for the items' categories or creators, where that for the items has 1."""
HARD_NEGATIVE_RANKS = (0.05, 0.3)
"""Hard negatives lie between these shares of the way down the untuned encoder's ranking."""
VALIDATION_QUERIES = 2000
VALIDATION_ITEMS = 1200
WIDTH_ALLOWANCE = 0.98
"""The narrowest vector is kept that scores this share of the best width's validation NDCG."""


def matryoshka_widths(width: int) -> list[int]:
    return [width, *(narrower for narrower in (256, 128, 64) if narrower < width)]


def embedding_loss(queries: Tensor, items: Tensor, also_right: Tensor) -> Tensor:
    """The mean over the widths of a softmax loss across the batch, plus a triplet loss.

    `queries` is [batch, width]. `items` is [2 · batch, width]: each query's positive, and then
    each one's hard negative. `also_right` is [batch, 2 · batch], and marks the items that are
    right for a query and so are no negatives for it.
    """
    # Query i has its positive in column i, and its hard negative in column batch + i.
    own = torch.arange(len(queries), device=queries.device)
    own_negative = own + len(queries)
    left_out = also_right.to(queries.device).clone()
    left_out[own, own] = False

    losses = []
    for width in matryoshka_widths(queries.shape[1]):
        cosines = unit_prefix(queries, width) @ unit_prefix(items, width).T  # [batch, 2 · batch]
        logits = (cosines / TEMPERATURE).masked_fill(left_out, MASKED_LOGIT)
        contrastive = torch.nn.functional.cross_entropy(logits, own)
        # max(0, margin + cos(query, negative) - cos(query, positive))
        triplet = (MARGIN + cosines[own, own_negative] - cosines[own, own]).relu()  # [batch]
        triplet = triplet * ~left_out[own, own_negative]
        losses.append(contrastive + triplet.mean())
    return torch.stack(losses).mean()


class Retrieval:
    """Held-out queries, each ranking a sample of the items by cosine alone."""

    def __init__(
        self, choices: Sequence[Choice], texts: ItemTexts, random: np.random.Generator
    ) -> None:
        shuffled = [choices[number] for number in random.permutation(len(choices))]
        items = list(dict.fromkeys(choice.item for choice in shuffled))[:VALIDATION_ITEMS]
        self._texts = [texts.of(item) for item in items]

        place_of = {item: place for place, item in enumerate(items)}
        wanted = defaultdict(set)
        for choice in shuffled:
            if choice.item in place_of:
                wanted[choice.query].add(place_of[choice.item])
        self._wanted = dict(list(wanted.items())[:VALIDATION_QUERIES])
        """For each query, the places in the sample of the items that were chosen for it."""

    def scores(self, encoder: Encoder) -> dict[int, float]:
        """NDCG@10 at each width."""
        queries = torch.from_numpy(encoder.encode(list(self._wanted), "query"))
        items = torch.from_numpy(encoder.encode(self._texts, "item"))
        scores = {}
        for width in matryoshka_widths(encoder.width):
            cosines = unit_prefix(queries, width) @ unit_prefix(items, width).T  # [queries, items]
            per_query = []
            for row, wanted in zip(cosines.numpy(), self._wanted.values(), strict=True):
                hits = [place in wanted for place in strongest(row, 10).tolist()]
                per_query.append(ndcg(hits, len(wanted)))
            scores[width] = float(np.mean(per_query))
        return scores


class TuningExamples:
    """Choices drawn from the query log, with hard negatives for their queries."""

    def __init__(
        self,
        encoder: Encoder,
        choices: Sequence[Choice],
        texts: ItemTexts,
        untuned_vectors: Mapping[int, Array],
        count: int,
        seed: int,
    ) -> None:
        self._encoder = encoder
        self._texts = texts
        self._random = np.random.default_rng(seed)

        self._right_items: dict[str, set[int]] = defaultdict(set)
        self._right_groups: dict[str, set[str | None]] = defaultdict(set)
        self._own_queries: dict[tuple[int, int], set[str]] = defaultdict(set)
        for user, query, item in choices:
            self._right_items[query].add(item)
            self._right_groups[query].add(texts.groups.get(item))
            self._own_queries[user, item].add(query)

        # Common queries are damped, or a few of them would fill every batch.
        weights = np.array([len(self._right_items[choice.query]) ** -0.5 for choice in choices])
        numbers = self._random.choice(len(choices), count, p=weights / weights.sum())
        self._drawn = [choices[number] for number in numbers]

        right_items = {choice.query: self._right_items[choice.query] for choice in self._drawn}
        self._hard_negatives = _hard_negatives(encoder, right_items, untuned_vectors)

    def loss_of(self, numbers: Array) -> Tensor:
        batch = [self._drawn[number] for number in numbers]
        queries = [choice.query for choice in batch]
        positives = [choice.item for choice in batch]
        negatives = [int(self._random.choice(self._hard_negatives[query])) for query in queries]
        query_vectors = self._encoder(queries, "query")  # [batch, width]

        # A positive's text leaves out the searcher's own tags, as it did before they found it.
        texts = [self._texts.of(item, self._own_queries[user, item]) for user, _, item in batch]
        texts += [self._texts.of(item) for item in negatives]
        also_right = _right_for(queries, positives + negatives, self._right_items)
        loss = embedding_loss(query_vectors, self._encoder(texts, "item"), also_right)

        # The same again with each item's group in its place, where both items have one.
        group_of = self._texts.groups
        rows = [
            row
            for row in range(len(batch))
            if positives[row] in group_of and negatives[row] in group_of
        ]
        if not rows:
            return loss
        groups = [group_of[positives[row]] for row in rows]
        groups += [group_of[negatives[row]] for row in rows]
        also_right = _right_for([queries[row] for row in rows], groups, self._right_groups)
        group_loss = embedding_loss(query_vectors[rows], self._encoder(groups, "item"), also_right)
        return loss + GROUP_WEIGHT * group_loss


def tune_encoder(
    encoder: Encoder,
    choices: Sequence[Choice],
    texts: ItemTexts,
    untuned_vectors: Mapping[int, Array],
    validation: Retrieval,
    settings: QuerySettings,
    seed: int,
    deadline: float = math.inf,
) -> float:
    """Tunes it in place, narrows its vectors, and returns its validation NDCG@10.

    `untuned_vectors` are those of the items that may serve as hard negatives.
    """
    steps = settings.encoder_steps or DEFAULT_STEPS
    count = steps * BATCH_SIZE
    examples = TuningExamples(encoder, choices, texts, untuned_vectors, count, seed)

    torch.manual_seed(seed)
    encoder.prepare_tuning(settings.markers)
    checkpoints = Checkpoints(encoder, lambda: validation.scores(encoder)[encoder.width])
    phase = Phase(
        "encoder",
        checkpoints,
        steps=steps,
        learning_rate=settings.encoder_learning_rate,
        seed=seed,
        checks=2,
        deadline=deadline,
    )
    phase.run(examples.loss_of, count, BATCH_SIZE)
    encoder.finish_tuning()

    scores = validation.scores(encoder)
    good_enough = WIDTH_ALLOWANCE * max(scores.values())
    encoder.width = min(width for width, score in scores.items() if score >= good_enough)
    return scores[encoder.width]


def _right_for(
    queries: Sequence[str], answers: Sequence[object], right: Mapping[str, Container[object]]
) -> Tensor:
    """[queries, answers], true where the answer is right for the query."""
    rows = []
    for query in queries:
        rows.append([answer in right[query] for answer in answers])
    return torch.tensor(rows)


def _hard_negatives(
    encoder: Encoder, right_items: Mapping[str, set[int]], untuned_vectors: Mapping[int, Array]
) -> dict[str, Array]:
    """For each query, items that the untuned encoder ranks high and that nobody chose for it.

    The very closest are left out. Most of those are right and merely unlabelled, and pushing them
    away would make the encoder unlearn meaning.
    """
    items = np.array(list(untuned_vectors))
    item_vectors = np.stack(list(untuned_vectors.values()))  # [items, width]
    query_vectors = encoder.encode(list(right_items), "query")  # [queries, width]
    first, last = (int(share * len(items)) for share in HARD_NEGATIVE_RANKS)

    negatives = {}
    for (query, chosen), vector in zip(right_items.items(), query_vectors, strict=True):
        closest_first = items[np.argsort(-(item_vectors @ vector))]
        not_chosen = closest_first[~np.isin(closest_first, list(chosen))]
        hard = not_chosen[first : last + 1]
        negatives[query] = hard if len(hard) else closest_first
    return negatives
