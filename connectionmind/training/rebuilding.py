"""A trained model over other tables, without training."""

from dataclasses import replace
from pathlib import Path

from connectionmind.datasets.dataset import Dataset
from connectionmind.exploration.factors import FactorSettings
from connectionmind.graphs.activity import activity_ranks
from connectionmind.training.graph_source import GraphSource
from connectionmind.training.model import Model
from connectionmind.training.stages import Trained, task_named


def rebuilt(model: Model, dataset: Dataset, scratch: Path) -> Model:
    """The same networks over other tables. With optional tasks, the items must be the same.

    No network has parameters for a user, so this takes a deleted user out of the model without
    training it again. The graph language model loses the words that went with them.
    """
    old = model.environment
    factors = FactorSettings(**model.report["tuned"]["factors"])
    source = GraphSource(dataset, old.features, model.report["seed"])
    graph = source.graph(codes_of=old.graph)
    environment = replace(source.environment(graph, factors, old.budget), ranker=old.ranker)
    graph_policy = model.graph_policy
    if graph_policy:
        graph_policy = graph_policy.with_vocabulary(graph_policy.vocabulary.still_in(graph))
        environment = replace(environment, vectors=graph_policy.item_vectors(graph))
    fresh = Model(
        environment,
        model.student,
        activity_ranks(graph),
        model.report,
        given_policy=model.other_policy,
        loaded_graph_policy=graph_policy,
        loaded_dataset=dataset,
        absorbed=model.absorbed,
        trained=model.trained,
        is_policy_validated=model.is_policy_validated,
    )
    # A task's part is bound to its tables when it is read, so each is written out and read again.
    for name in model.tasks:
        model.task(name).write_part(scratch / name)
        part = task_named(name).read(scratch / name, fresh, "transformers")
        attach(fresh, name, Trained(part, model.report[name]))
    return fresh


def attach(model: Model, name: str, trained: Trained) -> None:
    """Gives the model an optional task, with its report and any edges that it adds."""
    model.loaded_tasks[name] = trained.part
    model.report[name] = trained.report
    graph_with_its_edges = task_named(name).graph
    if graph_with_its_edges:
        graph = graph_with_its_edges(trained.part, model)
        model.environment = replace(model.environment, graph=graph)
