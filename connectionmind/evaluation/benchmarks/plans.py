"""Each way of training the planner, beside a counting rule."""

import copy
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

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
from connectionmind.tasks.plans.examples import PlanExample, read_examples
from connectionmind.tasks.plans.judge import judge_plans
from connectionmind.tasks.plans.library import Calls, ToolLibrary
from connectionmind.tasks.plans.metrics import plan_metrics
from connectionmind.tasks.plans.planner import Planner
from connectionmind.tasks.plans.preference import (
    counterfactual_pairs,
    pair_scores,
    train_preference,
)
from connectionmind.tasks.plans.rationales import Trace, from_template
from connectionmind.tasks.plans.rules import fault_in
from connectionmind.tasks.plans.training import prepare, supervised, train_planner
from connectionmind.tasks.plans.wording import is_latent_valid
from connectionmind.training.plan_settings import PlanSettings

FOLDS, MOST_TEST_EXAMPLES, TIMED_EXAMPLES = 5, 4000, 30
SUPERVISED: dict[str, dict[str, Any]] = {
    "plan only": {"reasoning": "none", "schedule": "cosine"},
    "written rationale": {"reasoning": "written", "schedule": "cosine"},
    "PICD, cosine rate": {"reasoning": "latent", "schedule": "cosine"},
    "PICD, constant rate": {"reasoning": "latent", "schedule": "constant"},
    "PICD": {"reasoning": "latent", "schedule": "calr"},
}
PREFERENCES: dict[str, Any] = {"PICD + DPO": "dpo", "PICD + SC-DPO": "sc-dpo"}


def on_examples(path: Path, tools: str, settings: PlanSettings, judge: Chat | None) -> Results:
    """The mean of five folds, by `id` or else by line."""
    examples, library, folds = read_examples(path), ToolLibrary.read(tools), []
    places = [
        (number if example.id is None else example.id) % FOLDS
        for number, example in enumerate(examples)
    ]
    for fold in sorted(set(places)):
        training = [
            example for example, place in zip(examples, places, strict=True) if place != fold
        ]
        test = [
            example
            for example, place in zip(examples, places, strict=True)
            if place == fold and example.plan
        ]
        results = _compare(training, test, library, settings, judge)
        commonest = Counter(
            tuple(tuple(call.items()) for call in each.plan) for each in training
        ).most_common(1)[0][0]
        folds.append(
            {"commonest plan": _accuracy([list(map(dict, commonest))] * len(test), test, library)}
            | results
        )
    return {
        name: {
            key: sum(given) / len(given)
            for key in row
            if (given := [f[name][key] for f in folds if key in f[name]])
        }
        for name, row in folds[0].items()
    }


def on_check_ins(benchmark: StageBenchmark, judge: Chat | None) -> Results:
    training, every, test = check_in_examples(
        benchmark.dataset,
        read_dataset(benchmark.test, benchmark.options, strict=False),
        benchmark.settings.plans,
    )
    library = ToolLibrary.read("check-ins")
    markov = _accuracy(list(_markov_chain(every, test, library)), test, library) | {
        "cases": len(test)
    }
    results: Results = {
        "real days": shape_of([example.plan for example in test], library),
        "Markov chain": markov,
    }
    results |= _compare(training, test, library, benchmark.settings.plans, judge)
    planner = train_planner(training, library, benchmark.settings.plans, SEED)
    results["the default, step by step"] = score(planner, test, judge) | {
        "reasoning": planner.reasoning
    }
    return results | {"the default, as whole plans": score(planner, test, judge, as_whole=True)}


def check_in_examples(
    known: Dataset, later: Dataset, settings: PlanSettings
) -> tuple[list[PlanExample], ...]:
    """The planner's examples, ten times as many for a counting rule, and test examples with `known` habits."""
    require_check_ins(known)
    whole = replace(known, interactions=pl.concat([known.interactions, later.interactions]))
    graph, library = build_graph(whole), ToolLibrary.read("check-ins")
    visits, cutoff = (
        Visits.of(whole, graph),
        int(known.interactions["time"].drop_nulls().to_numpy().max()) + 1,
    )
    every = day_examples(graph, visits.before(cutoff), library, 10 * settings.examples, SEED)
    test = day_examples(graph, visits, library, MOST_TEST_EXAMPLES, SEED, held_out_from=cutoff)
    if not test:
        raise DataError(
            "the test file holds no day of three check-ins that comes after the training data"
        )
    return every[: settings.examples], every, test


def score(
    planner: Planner, test: Sequence[PlanExample], judge: Chat | None = None, as_whole: bool = False
) -> dict[str, float]:
    """Accuracy is of the plans that a user would get; validity is from before the guard."""
    library, contexts = planner.library, [example.context for example in test]
    written = planner.write_whole(contexts, library) if as_whole else planner.write(contexts)
    plans = [planner.guarded(words, library) for words in written]
    scores = _accuracy([plan.calls for plan in plans], test, library)
    scores["raw validity"] = sum(plan.repair is None for plan in plans) / len(plans)
    if planner.reasoning == "latent":
        scores["latent validity"] = sum(map(is_latent_valid, written)) / len(written)
    traces = [
        from_template(example, library) for example in test if not fault_in(example.plan, library)
    ]
    if pairs := counterfactual_pairs(traces, library, SEED):
        chosen, rejected = pair_scores(planner, pairs).T
        scores["prefers the matching plan"] = float((chosen > rejected).float().mean())
    return scores | (
        judge_plans(judge, contexts, [plan.calls for plan in plans], library) if judge else {}
    )


def _compare(
    training: Sequence[PlanExample],
    test: Sequence[PlanExample],
    library: ToolLibrary,
    settings: PlanSettings,
    judge: Chat | None,
) -> Results:
    traces, library, _ = prepare(training, library, settings, SEED)
    planners = dict(_planners(traces, library, settings))
    taken = defaultdict(list)
    # In turns, so that the machine's moods fall on all alike.
    for example in test[:TIMED_EXAMPLES]:
        for name, planner in planners.items():
            started = time.perf_counter()
            planner.write([example.context])
            taken[name].append(1000 * (time.perf_counter() - started))
    return {
        name: score(planner, test, judge) | {"median ms": median(taken[name])}
        for name, planner in planners.items()
    }


def _planners(
    traces: Sequence[Trace], library: ToolLibrary, settings: PlanSettings
) -> Iterator[tuple[str, Planner]]:
    for name, changes in SUPERVISED.items():
        log.info("%s", name)
        planner = supervised(traces, library, replace(settings, **changes), SEED)
        yield name, planner
    if pairs := counterfactual_pairs(traces, library, SEED):
        for name, preference in PREFERENCES.items():
            aligned = replace(planner, model=copy.deepcopy(planner.model))
            train_preference(aligned, pairs, replace(settings, preference=preference), SEED)
            yield name, aligned


def _accuracy(
    plans: Sequence[Calls], test: Sequence[PlanExample], library: ToolLibrary
) -> dict[str, float]:
    metrics = [
        plan_metrics(plan, example.plan, library) for plan, example in zip(plans, test, strict=True)
    ]
    return mean_metrics(metrics) | shape_of(plans, library)


def _markov_chain(
    training: Sequence[PlanExample], test: Sequence[PlanExample], library: ToolLibrary
) -> Iterator[Calls]:
    """The likeliest category and time after each category and hour, or part of the day; as long as plans mostly are."""
    onward: dict[tuple[Any, ...], Counter[tuple[str, str]]] = defaultdict(Counter)

    def states(example: PlanExample) -> list[tuple[Any, ...]]:
        here, hour = example.context["here"], int(str(example.context["hour"]))
        return [(here, hour), (here, part_of_day(hour * HOUR)), (part_of_day(hour * HOUR),), ()]

    for example in training:
        for state in states(example):
            onward[state][example.plan[0]["category"], example.plan[0]["time"]] += 1
    length = Counter(len(example.plan) for example in training).most_common(1)[0][0]
    origins = [
        Counter(e.plan[n]["origin"] for e in training if len(e.plan) > n).most_common(1)[0][0]
        for n in range(length)
    ]
    for example in test:
        plan, backing_off = [], states(example)
        for origin in origins:
            category, part = next(
                onward[state] for state in backing_off if state in onward
            ).most_common(1)[0][0]
            plan.append(
                {library.tool_key: "visit", "category": category, "time": part, "origin": origin}
            )
            backing_off = [(category, part), (part,), ()]
        yield plan
