"""The learning phases, in order: the ranker, SFT, GRPO and distillation."""

import json
import math
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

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
from connectionmind.students.shortlisting import R, with_shortlist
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

WARM_UP_SHARE, RANKER_RATE, HEAD_RATE = 0.15, 8e-3, 1e-2
GATE_RATE, GATE_EXAMPLES = 3e-2, 1000
SHORTLIST_EXAMPLES = 400
RULE_EXAMPLES, RELATIONS_TRIED = 4000, 8
OTHER_BUDGETS = (1 / 8, 1 / 3, 2)
"""As shares of the usual one. Each gets one in twelve of the ranker's walks."""


class Wanderer:
    """The rule, with a whim for or against each relation in each walk, so that learners see every mix of lists."""

    def __init__(self, random: np.random.Generator, detours: float = 0.25) -> None:
        """In the share `detours` of its rounds, it reads lists of users and attributes as readily as any."""
        self._random, self._detours = random, detours

    def logits(self, walks: Sequence[Walk]) -> list[Array]:
        return [self._logits(walk.frontier, len(walk.graph.relations)) for walk in walks]

    def _logits(self, actions: Frontier, relations: int) -> Array:
        whims, takes_detours = (
            self._random.normal(0, 0.7, (2, relations)),
            self._random.random() < self._detours,
        )
        return (
            actions.prior
            + whims[0, actions.relation]
            + whims[1, actions.arrival]
            + takes_detours * DETOUR_COST * actions.is_detour
        )


def fit_ranker(
    examples: Sequence[Example], settings: Settings, seed: int, deadline: float
) -> Checkpoints:
    """Twice over: a second round, and the candidates worth learning from, depend on the ranker itself."""
    random, checkpoints = np.random.default_rng(seed), None
    first = examples[: max(int(WARM_UP_SHARE * len(examples)), 200)]
    for name, share in (("ranker's warm-up", WARM_UP_SHARE), ("ranker", 1)):
        end = share_of(deadline, share)
        chosen = first
        if checkpoints:
            warmed_up = shortlisted(
                GraphRanker(weights_of(checkpoints.model)), first, end, 2 * ranking.LEADING
            )
            chosen = changed(examples, ranker=warmed_up)
        walks = walked(Wanderer(random), _on_several_budgets(chosen), random, share_of(end, 0.7))
        samples = [
            sample
            for example, walk in walks
            if (sample := ranking.sample_of(walk, example.hidden, random))
        ]
        if not checkpoints:
            if len(samples) < FEWEST_EXAMPLES:
                raise too_little_data(
                    f"{len(samples)} examples in which a hidden item can be reached"
                )
            torch.manual_seed(seed)
            features = np.concatenate([sample.evidence.features for sample in samples])
            checkpoints = Checkpoints(RankerNetwork(examples[0].environment.graph, features))
        log.info("The %s: %s walks that reach a hidden item", name, f"{len(samples):,}")
        steps = step_count(
            settings.ranker_epochs, len(samples), ranking.BATCH_SIZE, settings.fewest_steps
        )
        phase = Phase(
            name,
            checkpoints,
            steps=steps,
            learning_rate=RANKER_RATE,
            seed=seed,
            checks=0,
            deadline=end,
        )
        ranking.train_ranker(checkpoints.model, samples, phase)
    assert checkpoints
    return checkpoints


def shortlisted(ranker: R, examples: Sequence[Example], deadline: float, fewest: int = 0) -> R:
    chosen = changed(examples[:SHORTLIST_EXAMPLES], ranker=ranker)
    walks = walked(ranker if isinstance(ranker, Guided) else Rule(), chosen, deadline=deadline)
    return with_shortlist(ranker, (walk for _, walk in walks), fewest)


def _on_several_budgets(examples: Sequence[Example]) -> list[Example]:
    """A request may ask for another budget, and the ranker must then know what so many lists add up to."""
    budget, mixed = examples[0].environment.budget, list(examples)
    for place, share in enumerate(OTHER_BUDGETS):
        other = budget._replace(expansions=math.ceil(share * budget.expansions))
        mixed[place::12] = changed(examples[place::12], budget=other)
    return mixed


def best_fixed_rule(examples: Sequence[Example], deadline: float = math.inf) -> RuleWithout:
    """Relations are left out one after another, for as long as that helps on these examples."""
    best = RuleWithout(())
    walks = walked(best, examples[:RULE_EXAMPLES], deadline=share_of(deadline, 0.15))
    scores, relations = zip(
        *((example.ndcg(walk), walk.actions_read["relation"]) for example, walk in walks),
        strict=True,
    )
    quality, reads = np.mean(scores), Counter(np.concatenate(relations).tolist())
    for relation, _ in reads.most_common(RELATIONS_TRIED):
        trial = RuleWithout((*best.relations, relation))
        if (
            not is_past(deadline)
            and (score := scores_of(trial, examples[: len(scores)]).mean()) > quality
        ):
            best, quality = trial, score
    return best


def run_sft(
    policy: LanguagePolicy,
    checkpoints: Checkpoints,
    examples: Sequence[Example],
    settings: Settings,
    seed: int,
    deadline: float = math.inf,
) -> None:
    random = np.random.default_rng(seed)
    if isinstance(policy, PretrainedPolicy):
        policy.guide = best_fixed_rule(examples, share_of(deadline, 0.15))
    walks = walked(
        Wanderer(random), examples[: settings.sft_examples], random, share_of(deadline, 0.3)
    )
    rounds = [
        each for example, walk in walks for each in policy.demonstrations(example, walk, random)
    ]
    log.info("SFT on shortest paths: %s turns", f"{len(rounds):,}")
    if not rounds:
        return
    transcribe = Transcript(policy, settings, "sft")
    for each in rounds:
        transcribe([each], {})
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
    if not settings.grpo_steps or is_past(deadline - checkpoints.seconds_per_check):
        log.info("GRPO is skipped")
        return
    log.info("GRPO with %s", ", ".join(reward.__name__ for reward in rewards))
    # A group in which no walk can find anything has no advantage to learn from.
    wanted = settings.grpo_steps * settings.grpo_groups * process_count()
    examples = list(islice((each for each in examples if each.is_within_reach), wanted)) or examples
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
        examples,
        phase,
        rewards,
        group_size=settings.grpo_group_size,
        groups=settings.grpo_groups,
        batch_size=settings.grpo_batch_size,
        sampler=sampler,
        observe=Transcript(policy, settings, "grpo"),
    )


def taught_by(
    teacher: AnyPolicy, examples: Sequence[Example], deadline: float = math.inf
) -> list[Demonstration]:
    return distillation.demonstrations_of(
        walk for _, walk in walked(teacher, examples, deadline=deadline)
    )


def distil(
    checkpoints: Checkpoints,
    taught: Sequence[Demonstration],
    settings: Settings,
    seed: int,
    deadline: float = math.inf,
) -> None:
    if taught:
        log.info("Distilling the student from %s frontiers", f"{len(taught):,}")
        steps = step_count(
            settings.student_epochs, len(taught), distillation.BATCH_SIZE, settings.fewest_steps
        )
        phase = Phase(
            "student",
            checkpoints,
            steps=steps,
            learning_rate=HEAD_RATE,
            seed=seed,
            deadline=deadline,
        )
        distillation.distil(checkpoints.model, taught, phase)


def with_scores_of(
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


def new_head(example: Example, seed: int) -> ExpansionNetwork:
    torch.manual_seed(seed)
    return ExpansionNetwork(example.environment.graph)


class Transcript:
    """Writes each walk as a line of JSON, if the settings name a folder for that."""

    def __init__(self, policy: LanguagePolicy, settings: Settings, name: str) -> None:
        self._policy, self._path = policy, None
        if settings.transcripts and os.environ.get("RANK", "0") == "0":
            self._path = Path(settings.transcripts) / f"{name}.jsonl"
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_text("")

    def __call__(self, rounds: Sequence[Draws], rewards: Mapping[str, float]) -> None:
        if self._path:
            written = list(map(self._policy.transcript, rounds))
            with self._path.open("a", encoding="utf-8") as file:
                print(json.dumps({"rounds": written, **rewards}, ensure_ascii=False), file=file)
