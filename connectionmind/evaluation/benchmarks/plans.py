"""Each way of training the planner, beside a baseline that only counts."""

import copy
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import polars as pl

from connectionmind.datasets.dataset import Dataset
from connectionmind.datasets.sources import read_dataset
from connectionmind.errors import DataError
from connectionmind.evaluation.benchmarks.stage import SEED, Results, StageBenchmark
from connectionmind.graphs.building import build_graph
from connectionmind.graphs.visits import HOUR, Visits
from connectionmind.policies.llm.chat import Chat
from connectionmind.support.metrics import mean_metrics
from connectionmind.support.progress import log
from connectionmind.tasks.plans.days import day_examples, part_of_day, require_check_ins
from connectionmind.tasks.plans.decoding import shape_of
from connectionmind.tasks.plans.examples import PlanExample
from connectionmind.tasks.plans.files import read_examples
from connectionmind.tasks.plans.judge import judge_plans
from connectionmind.tasks.plans.library import Calls, ToolLibrary
from connectionmind.tasks.plans.metrics import plan_metrics
from connectionmind.tasks.plans.preference import (
    counterfactual_pairs,
    pair_scores,
    train_preference,
)
from connectionmind.tasks.plans.rationales import Trace, from_template
from connectionmind.tasks.plans.rules import fault_in
from connectionmind.tasks.plans.training import prepare_traces, train_planner, train_supervised
from connectionmind.tasks.plans.wording import is_latent_valid
from connectionmind.tasks.plans.writer import PlanWriter
from connectionmind.training.plan_settings import PlanSettings, Preference

FOLDS = 5
MOST_TEST_EXAMPLES = 4000
TIMED_EXAMPLES = 30
SUPERVISED: dict[str, dict[str, Any]] = {
    "plan only": {"reasoning": "none", "schedule": "cosine"},
    "written rationale": {"reasoning": "written", "schedule": "cosine"},
    "PICD, cosine rate": {"reasoning": "latent", "schedule": "cosine"},
    "PICD, constant rate": {"reasoning": "latent", "schedule": "constant"},
    "PICD": {"reasoning": "latent", "schedule": "calr"},
}
"""The settings that each supervised variant changes."""
PREFERENCES: dict[str, Preference] = {"PICD + DPO": "dpo", "PICD + SC-DPO": "sc-dpo"}
"""The variants that go on from "PICD" with preference training."""

T = TypeVar("T", bound=Hashable)
MarkovState = tuple[object, ...]


def on_examples(path: Path, tools: str, settings: PlanSettings, judge: Chat | None) -> Results:
    """The mean of five folds. An example's fold follows from its `id`, or else from its line."""
    examples = read_examples(path)
    library = ToolLibrary.read(tools)
    fold_numbers = []
    for number, example in enumerate(examples):
        key = number if example.id is None else example.id
        fold_numbers.append(key % FOLDS)

    by_fold = []
    for fold in sorted(set(fold_numbers)):
        training = []
        test = []
        for example, own_fold in zip(examples, fold_numbers, strict=True):
            if own_fold != fold:
                training.append(example)
            elif example.plan:
                test.append(example)
        variants = _compare(training, test, library, settings, judge)
        baseline = _accuracy([_commonest_plan(training)] * len(test), test, library)
        by_fold.append({"commonest plan": baseline} | variants)
    return _mean_of_folds(by_fold)


def _mean_of_folds(by_fold: Sequence[Results]) -> Results:
    """Each figure of the first fold, averaged over the folds that have it."""
    means: Results = {}
    for name, figures in by_fold[0].items():
        means[name] = {}
        for figure in figures:
            values = [fold[name][figure] for fold in by_fold if figure in fold.get(name, {})]
            means[name][figure] = sum(values) / len(values)
    return means


def on_check_ins(benchmark: StageBenchmark, judge: Chat | None) -> Results:
    settings = benchmark.settings.plans
    later = read_dataset(benchmark.test, benchmark.options, strict=False)
    training, for_counting, test = check_in_examples(benchmark.dataset, later, settings)
    library = ToolLibrary.read("check-ins")

    markov_plans = _markov_chain(for_counting, test, library)
    results: Results = {
        "real days": shape_of([example.plan for example in test], library),
        "Markov chain": _accuracy(markov_plans, test, library) | {"cases": len(test)},
    }
    results |= _compare(training, test, library, settings, judge)

    default = train_planner(training, library, settings, SEED)
    step_by_step = score(default, test, judge)
    results["the default, step by step"] = step_by_step | {"reasoning": default.reasoning}
    results["the default, as whole plans"] = score(default, test, judge, as_whole=True)
    return results


def check_in_examples(
    known: Dataset, later: Dataset, settings: PlanSettings
) -> tuple[list[PlanExample], list[PlanExample], list[PlanExample]]:
    """The planner's examples, ten times as many for the Markov chain, and the test examples.

    A test example is a day in `later`, with the user's habits from `known`.
    """
    require_check_ins(known)
    whole = replace(known, interactions=pl.concat([known.interactions, later.interactions]))
    graph = build_graph(whole)
    library = ToolLibrary.read("check-ins")
    visits = Visits.of(whole, graph)
    known_times = known.interactions["time"].drop_nulls().to_numpy()
    cutoff = int(known_times.max()) + 1

    for_counting = day_examples(graph, visits.before(cutoff), library, 10 * settings.examples, SEED)
    test = day_examples(graph, visits, library, MOST_TEST_EXAMPLES, SEED, held_out_from=cutoff)
    if not test:
        raise DataError(
            "the test file holds no day of three check-ins that comes after the training data"
        )
    return for_counting[: settings.examples], for_counting, test


def score(
    writer: PlanWriter,
    test: Sequence[PlanExample],
    judge: Chat | None = None,
    as_whole: bool = False,
) -> dict[str, float]:
    """Accuracy is of the plans that a user would get. Validity is from before the guard."""
    library = writer.library
    contexts = [example.context for example in test]
    written = writer.write_whole(contexts, library) if as_whole else writer.write(contexts)
    guarded = [writer.guarded(words, library) for words in written]
    plans = [plan.calls for plan in guarded]

    scores = _accuracy(plans, test, library)
    scores["raw validity"] = sum(plan.repair is None for plan in guarded) / len(guarded)
    if writer.reasoning == "latent":
        scores["latent validity"] = sum(map(is_latent_valid, written)) / len(written)

    valid = [example for example in test if not fault_in(example.plan, library)]
    traces = [from_template(example, library) for example in valid]
    pairs = counterfactual_pairs(traces, library, SEED)
    if pairs:
        chosen, rejected = pair_scores(writer, pairs).T  # [pairs] each
        scores["prefers the matching plan"] = float((chosen > rejected).float().mean())
    if judge:
        scores |= judge_plans(judge, contexts, plans, library)
    return scores


def _compare(
    training: Sequence[PlanExample],
    test: Sequence[PlanExample],
    library: ToolLibrary,
    settings: PlanSettings,
    judge: Chat | None,
) -> Results:
    traces, library, _ = prepare_traces(training, library, settings, SEED)
    variants = _train_variants(traces, library, settings)
    milliseconds = _milliseconds(variants, test[:TIMED_EXAMPLES])
    return {
        name: score(writer, test, judge) | {"median ms": median(milliseconds[name])}
        for name, writer in variants.items()
    }


def _train_variants(
    traces: Sequence[Trace], library: ToolLibrary, settings: PlanSettings
) -> dict[str, PlanWriter]:
    variants = {}
    for name, changes in SUPERVISED.items():
        log.info("%s", name)
        variants[name] = train_supervised(traces, library, replace(settings, **changes), SEED)

    pairs = counterfactual_pairs(traces, library, SEED)
    if pairs:
        picd = variants["PICD"]
        for name, preference in PREFERENCES.items():
            aligned = replace(picd, model=copy.deepcopy(picd.model))
            train_preference(aligned, pairs, replace(settings, preference=preference), SEED)
            variants[name] = aligned
    return variants


def _milliseconds(
    variants: Mapping[str, PlanWriter], examples: Sequence[PlanExample]
) -> dict[str, list[float]]:
    """How long each variant takes for each example."""
    taken = defaultdict(list)
    # The variants take turns, so that other load on the machine slows all alike.
    for example in examples:
        for name, writer in variants.items():
            started = time.perf_counter()
            writer.write([example.context])
            taken[name].append(1000 * (time.perf_counter() - started))
    return taken


def _accuracy(
    plans: Sequence[Calls], test: Sequence[PlanExample], library: ToolLibrary
) -> dict[str, float]:
    metrics = [
        plan_metrics(plan, example.plan, library) for plan, example in zip(plans, test, strict=True)
    ]
    return mean_metrics(metrics) | shape_of(plans, library)


def _commonest_plan(examples: Sequence[PlanExample]) -> Calls:
    hashable_plans = []
    for example in examples:
        hashable_plans.append(tuple(tuple(call.items()) for call in example.plan))
    return [dict(call) for call in _commonest(hashable_plans)]


def _markov_chain(
    training: Sequence[PlanExample], test: Sequence[PlanExample], library: ToolLibrary
) -> list[Calls]:
    """Plans of the commonest length, in which each step is the commonest after the one before."""
    next_steps: dict[MarkovState, Counter[tuple[str, str]]] = defaultdict(Counter)
    for example in training:
        first = example.plan[0]
        for state in _opening_states(example):
            next_steps[state][first["category"], first["time"]] += 1

    length = _commonest(len(example.plan) for example in training)
    origins = []
    for step in range(length):
        calls = [example.plan[step] for example in training if len(example.plan) > step]
        origins.append(_commonest(call["origin"] for call in calls))

    plans = []
    for example in test:
        plan = []
        states = _opening_states(example)
        for origin in origins:
            # It backs off to the most exact state that training has seen.
            counts = next(next_steps[state] for state in states if state in next_steps)
            (category, part), _ = counts.most_common(1)[0]
            call = {library.tool_key: "visit", "category": category, "time": part, "origin": origin}
            plan.append(call)
            states = [(category, part), (part,), ()]
        plans.append(plan)
    return plans


def _opening_states(example: PlanExample) -> list[MarkovState]:
    """Where and when the user is, from the most exact description to the vaguest."""
    category = example.context["here"]
    hour = int(str(example.context["hour"]))
    part = part_of_day(hour * HOUR)
    return [(category, hour), (category, part), (part,), ()]


def _commonest(values: Iterable[T]) -> T:
    value, _ = Counter(values).most_common(1)[0]
    return value
