"""The learning phases, in order: the ranker, SFT, GRPO and distillation."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch

from connectionmind.exploration import Frontier, Walk
from connectionmind.exploration.frontier import DETOUR_COST
from connectionmind.policies import AnyPolicy, Rule
from connectionmind.policies.examples import Example
from connectionmind.policies.grpo import train_grpo
from connectionmind.policies.learning import Draws, LanguagePolicy
from connectionmind.policies.llm.pretrained import PretrainedPolicy
from connectionmind.policies.protocol import RuleWithout
from connectionmind.policies.rewards import Reward
from connectionmind.policies.sft import train_sft
from connectionmind.students import distillation, ranking
from connectionmind.students.distillation import Demonstration
from connectionmind.students.guided import Guided
from connectionmind.students.inference import GraphRanker
from connectionmind.students.network import ExpansionNetwork, RankerNetwork, weights_of
from connectionmind.students.shortlisting import SomeRanker, with_shortlist
from connectionmind.support.compiled import Array
from connectionmind.support.fitting import Checkpoints, Phase, is_past, share_of, step_count
from connectionmind.support.hardware import process_count
from connectionmind.support.progress import log
from connectionmind.training.examples import (
    FEWEST_EXAMPLES,
    changed,
    scores_of,
    too_little_data,
    walked,
)
from connectionmind.training.settings import Settings
from connectionmind.training.transcripts import Transcript

# Learning rates.
RANKER_RATE = 8e-3
HEAD_RATE = 1e-2
GATE_RATE = 3e-2

# The most examples that each small fit takes.
SHORTLIST_EXAMPLES = 400
RULE_EXAMPLES = 4000
GATE_EXAMPLES = 1000

WARM_UP_SHARE = 0.15
"""The share of the ranker's examples, and of its time, that goes to its warm-up."""
FEWEST_WARM_UP_EXAMPLES = 200
OTHER_BUDGETS = (1 / 8, 1 / 3, 2)
"""Multiples of the usual budget, on which the ranker is trained too."""
OTHER_BUDGET_EVERY = 12
"""Each of those gets one in this many walks."""
RELATIONS_TRIED = 8
"""The search for the best fixed rule tries leaving out this many of the most read relations."""


class PerturbedRule:
    """The rule with a random bias for each relation, so that learners see every mix of lists.

    logit = the rule's logit + a[the list's relation] + b[the relation that reached its node],
    where a and b are drawn anew from N(0, 0.7²) for each round of each walk.
    """

    def __init__(self, random: np.random.Generator, detour_share: float = 0.25) -> None:
        """In `detour_share` of its rounds, lists of users and attributes carry no penalty."""
        self._random = random
        self._detour_share = detour_share

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        return [self._logits(walk.frontier, len(walk.graph.relations)) for walk in walks]

    def _logits(self, frontier: Frontier, relation_count: int) -> Array:
        relation_bias, arrival_bias = self._random.normal(0, 0.7, (2, relation_count))
        takes_detours = self._random.random() < self._detour_share
        refund = DETOUR_COST if takes_detours else 0.0
        return (
            frontier.prior
            + relation_bias[frontier.relation]
            + arrival_bias[frontier.arrival]
            + refund * frontier.is_detour
        )


# The ranker


def fit_ranker(
    examples: Sequence[Example], settings: Settings, seed: int, deadline: float
) -> Checkpoints:
    """A warm-up on a few examples, and then all of them on walks under the warmed-up ranker.

    It takes two passes because the ranker itself decides which lists a second round offers, and
    which candidates are worth learning from.
    """
    random = np.random.default_rng(seed)

    warm_up_end = share_of(deadline, WARM_UP_SHARE)
    few = examples[: max(int(WARM_UP_SHARE * len(examples)), FEWEST_WARM_UP_EXAMPLES)]
    samples = _ranking_samples(few, random, warm_up_end)
    if len(samples) < FEWEST_EXAMPLES:
        raise too_little_data(f"{len(samples)} examples in which a hidden item can be reached")
    torch.manual_seed(seed)
    features = np.concatenate([sample.evidence.features for sample in samples])
    checkpoints = Checkpoints(RankerNetwork(examples[0].environment.graph, features))
    _train_ranker("ranker's warm-up", checkpoints, samples, settings, seed, warm_up_end)

    warmed_up = GraphRanker(weights_of(checkpoints.model))
    warmed_up = shortlisted(warmed_up, few, deadline, 2 * ranking.LEADING)
    samples = _ranking_samples(changed(examples, ranker=warmed_up), random, deadline)
    _train_ranker("ranker", checkpoints, samples, settings, seed, deadline)
    return checkpoints


def _ranking_samples(
    examples: Sequence[Example], random: np.random.Generator, deadline: float
) -> list[ranking.Sample]:
    """One for each walk that reaches a hidden item. Some of the time is left for training."""
    examples = _on_several_budgets(examples)
    samples = []
    for example, walk in walked(PerturbedRule(random), examples, random, share_of(deadline, 0.7)):
        sample = ranking.sample_of(walk, example.hidden, random)
        if sample:
            samples.append(sample)
    return samples


def _on_several_budgets(examples: Sequence[Example]) -> list[Example]:
    """A request may ask for another budget, so the ranker must learn to score those walks too."""
    budget = examples[0].environment.budget
    mixed = list(examples)
    for first, multiple in enumerate(OTHER_BUDGETS):
        other = budget._replace(expansions=math.ceil(multiple * budget.expansions))
        places = slice(first, None, OTHER_BUDGET_EVERY)
        mixed[places] = changed(examples[places], budget=other)
    return mixed


def _train_ranker(
    name: str,
    checkpoints: Checkpoints,
    samples: list[ranking.Sample],
    settings: Settings,
    seed: int,
    deadline: float,
) -> None:
    log.info("The %s: %s walks that reach a hidden item", name, f"{len(samples):,}")
    epochs = settings.ranker_epochs
    phase = Phase(
        name,
        checkpoints,
        steps=step_count(epochs, len(samples), ranking.BATCH_SIZE, settings.fewest_steps),
        learning_rate=RANKER_RATE,
        seed=seed,
        checks=0,
        deadline=deadline,
    )
    ranking.train_ranker(checkpoints.model, samples, phase)


def shortlisted(
    ranker: SomeRanker, examples: Sequence[Example], deadline: float, fewest: int = 0
) -> SomeRanker:
    """The ranker with a shortlist of at least `fewest` items, fitted on walks like its own."""
    examples = changed(examples[:SHORTLIST_EXAMPLES], ranker=ranker)
    policy: AnyPolicy = ranker if isinstance(ranker, Guided) else Rule()
    walks = (walk for _, walk in walked(policy, examples, deadline=deadline))
    return with_shortlist(ranker, walks, fewest)


# SFT


def run_sft(
    policy: LanguagePolicy,
    checkpoints: Checkpoints,
    examples: Sequence[Example],
    settings: Settings,
    seed: int,
    deadline: float = math.inf,
) -> None:
    """Teaches the policy to read the lists that lie on shortest paths to hidden items."""
    random = np.random.default_rng(seed)
    if isinstance(policy, PretrainedPolicy):
        policy.guide = best_fixed_rule(examples, share_of(deadline, 0.15))

    examples = examples[: settings.sft_examples]
    rounds: list[Draws] = []
    for example, walk in walked(PerturbedRule(random), examples, random, share_of(deadline, 0.3)):
        rounds.extend(policy.demonstrations(example, walk, random))
    log.info("SFT on shortest paths: %s turns", f"{len(rounds):,}")
    if not rounds:
        return
    transcript = Transcript(policy, settings, "sft")
    for draws in rounds:
        transcript.write([draws], {})

    per_step = settings.sft_batch_size * settings.sft_accumulation * process_count()
    phase = Phase(
        "SFT",
        checkpoints,
        steps=step_count(settings.sft_epochs, len(rounds), per_step, settings.fewest_steps),
        learning_rate=settings.sft_learning_rate,
        seed=seed,
        checks=settings.sft_checks,
        deadline=deadline,
        report_to=settings.report_to,
        rate_shares=policy.rate_shares(),
    )
    train_sft(policy, rounds, phase, settings.sft_batch_size, settings.sft_accumulation)


def best_fixed_rule(examples: Sequence[Example], deadline: float = math.inf) -> RuleWithout:
    """A greedy search: each relation in turn is left out if that raises the examples' NDCG."""
    best = RuleWithout(())
    scores = []
    reads = Counter[int]()
    for example, walk in walked(best, examples[:RULE_EXAMPLES], deadline=share_of(deadline, 0.15)):
        scores.append(example.ndcg(walk))
        reads.update(walk.actions_read["relation"].tolist())
    best_score = np.mean(scores)

    scored_in_time = examples[: len(scores)]
    for relation, _ in reads.most_common(RELATIONS_TRIED):
        if is_past(deadline):
            break
        trial = RuleWithout((*best.relations, relation))
        score = scores_of(trial, scored_in_time).mean()
        if score > best_score:
            best = trial
            best_score = score
    return best


# GRPO


def run_grpo(
    policy: LanguagePolicy,
    checkpoints: Checkpoints,
    examples: Sequence[Example],
    rewards: Mapping[Reward, float],
    settings: Settings,
    seed: int,
    deadline: float = math.inf,
    sampler: Callable[[], AnyPolicy] | None = None,
) -> None:
    """Samples groups of walks of one user, and moves the policy towards each group's best."""
    if not settings.grpo_steps or is_past(deadline - checkpoints.seconds_per_check):
        log.info("GRPO is skipped")
        return
    log.info("GRPO with %s", ", ".join(reward.__name__ for reward in rewards))

    # A group in which no walk can find anything has no advantage to learn from.
    wanted = settings.grpo_steps * settings.grpo_groups * process_count()
    within_reach = (example for example in examples if example.is_within_reach)
    chosen = list(islice(within_reach, wanted)) or examples

    phase = Phase(
        "GRPO",
        checkpoints,
        steps=settings.grpo_steps,
        learning_rate=settings.grpo_learning_rate,
        seed=seed,
        checks=settings.grpo_checks,
        deadline=deadline,
        report_to=settings.report_to,
        rate_shares=policy.rate_shares(),
    )
    train_grpo(
        policy,
        chosen,
        phase,
        rewards,
        group_size=settings.grpo_group_size,
        groups=settings.grpo_groups,
        batch_size=settings.grpo_batch_size,
        sampler=sampler,
        observe=Transcript(policy, settings, "grpo").write,
    )


# Distillation


def new_head(example: Example, seed: int) -> ExpansionNetwork:
    torch.manual_seed(seed)
    return ExpansionNetwork(example.environment.graph)


def taught_by(
    teacher: AnyPolicy, examples: Sequence[Example], deadline: float = math.inf
) -> list[Demonstration]:
    """The frontiers of the teacher's walks, each with the lists that it read there."""
    walks = (walk for _, walk in walked(teacher, examples, deadline=deadline))
    return distillation.demonstrations_of(walks)


def distil(
    checkpoints: Checkpoints,
    demonstrations: Sequence[Demonstration],
    settings: Settings,
    seed: int,
    deadline: float = math.inf,
) -> None:
    """Teaches the student's head, which is `checkpoints.model`, to read the lists shown."""
    if not demonstrations:
        return
    count = len(demonstrations)
    log.info("Distilling the student from %s frontiers", f"{count:,}")
    epochs = settings.student_epochs
    phase = Phase(
        "student",
        checkpoints,
        steps=step_count(epochs, count, distillation.BATCH_SIZE, settings.fewest_steps),
        learning_rate=HEAD_RATE,
        seed=seed,
        deadline=deadline,
    )
    distillation.distil(checkpoints.model, demonstrations, phase)


def distil_gate(
    teacher: Guided,
    student: Guided,
    examples: Sequence[Example],
    settings: Settings,
    seed: int,
    deadline: float,
) -> Guided:
    """The student, with the item gate under which its scores come nearest to the teacher's."""
    walks = walked(teacher, examples[:GATE_EXAMPLES], deadline=share_of(deadline, 0.5))
    judgements = distillation.judgements_of(student, (walk for _, walk in walks))
    gates = torch.nn.ParameterDict({"item_gate": torch.tensor(teacher.gates["item_gate"])})
    if judgements:
        steps = step_count(1, len(judgements), distillation.GATE_BATCH_SIZE, settings.fewest_steps)
        phase = Phase(
            "student's gate",
            Checkpoints(gates),
            steps=steps,
            learning_rate=GATE_RATE,
            seed=seed,
            checks=0,
            deadline=deadline,
        )
        distillation.distil_scores(gates["item_gate"], judgements, phase)
    return replace(student, gates=weights_of(gates))
