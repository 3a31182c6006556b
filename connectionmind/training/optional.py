"""The stages that `train` runs only when asked: viewing, query and plans."""

import os
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

from connectionmind.context.query.search import Search
from connectionmind.context.query.semantic import semantic_edges
from connectionmind.context.query.training import QueryTraining, require_query_log
from connectionmind.context.viewing.training import ViewingTraining, require_sequences
from connectionmind.datasets.dataset import Dataset
from connectionmind.errors import OptionError, require_extra
from connectionmind.evidence.factors import Factors, FactorSettings
from connectionmind.evidence.surveyor import Surveyor
from connectionmind.graphs.building import build_graph
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.visits import Visits
from connectionmind.model import Model, read_stage
from connectionmind.planning.days import day_examples, require_check_ins
from connectionmind.planning.library import ToolLibrary
from connectionmind.planning.training import train_planner
from connectionmind.progress import log
from connectionmind.training.settings import Settings
from connectionmind.training.workshop import Workshop

Trained = tuple[Any, dict[str, Any]]
"""A stage, and its report."""


def check_stages(stages: Collection[str], dataset: Dataset) -> None:
    """Whatever can be refused before the minutes that the other stages take."""
    if "RANK" in os.environ:
        raise OptionError("the optional stages train in one process; run train without accelerate launch")
    if "query" in stages:
        require_extra("sentence_transformers", "query")
        require_extra("peft", "query")
    for name, require in (("viewing", require_sequences), ("query", require_query_log), ("plans", require_check_ins)):
        if name in stages:
            require(dataset)


def add_stage(model: Model, name: str, settings: Settings, seed: int, deadline: float, workshop: Workshop) -> None:
    log.info("The %s stage", name)
    train = partial(TRAINERS[name], model, settings, seed, deadline)
    attach(model, name, *workshop.part(name, train, lambda folder: read_stage(name, folder, model)), seed)


def attach(model: Model, name: str, stage: Any, report: dict[str, Any], seed: int) -> None:
    model.loaded_stages[name], model.report[name] = stage, report
    if isinstance(stage, Search):
        semantic = semantic_edges(stage.index.items, stage.index.vectors, seed)
        graph = build_graph(model.dataset, semantic=semantic)
        model.surveyor = replace(model.surveyor, graph=graph)


def query_training(model: Model, settings: Settings, seed: int) -> QueryTraining:
    def survey(graph: Graph) -> Surveyor:
        factors = FactorSettings(**{name: value for name, value in model.report["tuned"].items() if name != "blend"})
        return replace(model.surveyor, graph=graph, factors=Factors.fit(graph, factors, seed))

    return QueryTraining(model.dataset, model.surveyor.graph, survey, settings.query, seed)


def _viewing(model: Model, settings: Settings, seed: int, deadline: float) -> Trained:
    training = ViewingTraining(model.dataset, model.surveyor.graph, settings.viewing, seed)
    return training.cascade(deadline), training.report


def _query(model: Model, settings: Settings, seed: int, deadline: float) -> Trained:
    training = query_training(model, settings, seed)
    return training.search(deadline), training.report


def _plans(model: Model, settings: Settings, seed: int, deadline: float) -> Trained:
    graph, library = model.surveyor.graph, ToolLibrary.read("check-ins")
    examples = day_examples(graph, Visits.of(model.dataset, graph), library, settings.plans.examples, seed)
    planner = train_planner(examples, library, settings.plans, seed, deadline)
    return planner, planner.report


TRAINERS: dict[str, Callable[[Model, Settings, int, float], Trained]] = {
    "viewing": _viewing,
    "query": _query,
    "plans": _plans,
}
