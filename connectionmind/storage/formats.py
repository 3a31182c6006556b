"""A model's parts as safetensors, Parquet and JSON. docs/model-folder.md describes each file."""

import json
import shutil
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import safetensors.numpy

from connectionmind.errors import ModelError
from connectionmind.exploration import Budget, Environment
from connectionmind.exploration.evidence import LIST_FEATURES
from connectionmind.exploration.factors import Factors
from connectionmind.exploration.features import FEATURES, Feature
from connectionmind.exploration.terms import Terms
from connectionmind.exploration.vectors import NO_VECTORS, ItemVectors
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.nodes import Nodes
from connectionmind.graphs.privacy import mark_private
from connectionmind.graphs.schema import Stat, relation_names
from connectionmind.graphs.weights import Clock
from connectionmind.policies import AnyPolicy
from connectionmind.policies.baselines import BASELINES
from connectionmind.storage.graph_arrays import adjacency_in, from_format_3, graph_arrays
from connectionmind.storage.mapping import map_arrays
from connectionmind.students.fading import FadingReader
from connectionmind.students.guided import Guided, unguided
from connectionmind.students.inference import ExpansionHead, GraphRanker, GraphStudent, Student
from connectionmind.support.compiled import Array
from connectionmind.support.folders import (
    MANIFEST,
    OLD_MANIFEST,
    PREVIOUS,
    StoredParts,
    is_same_training,
    publish,
    read_manifest,
    without_previous,
    write_parts,
    writing,
)
from connectionmind.training.model import GRAPH_MODEL, Model, in_iso
from connectionmind.training.settings import DEFAULT_POLICY

BUILT_IN_NAMES = {
    "built-in relations": relation_names([]),
    "node statistics": [stat.name.lower() for stat in Stat],
    "list features": list(LIST_FEATURES),
}
"""Arrays and weights are laid out by these, so a model that stored other names is refused."""
FORMAT_3_STATISTIC = "private"
"""A node statistic that only format 3 stores. It is ignored."""


def save_model(
    model: Model, folder: Path, before_switching: Callable[[], None], is_upgrade: bool = False
) -> None:
    """Write the model's parts, call `before_switching`, and then make it the folder's model.

    If the folder held a model of another training, that becomes its previous one. Nothing is
    deleted here.
    """
    with writing(folder):
        manifest = write_model(model, folder)
        before_switching()
        if (folder / MANIFEST).exists():
            current = read_manifest(folder)
            if is_upgrade:
                old_manifest = OLD_MANIFEST.format(current["format_version"])
                shutil.copyfile(folder / MANIFEST, folder / old_manifest)
            if not (is_upgrade or is_same_training(current, manifest)):
                manifest[PREVIOUS] = without_previous(current)
            elif PREVIOUS in current:
                manifest[PREVIOUS] = current[PREVIOUS]
        publish(folder, manifest)
        model.stored = StoredParts(folder.absolute(), manifest)


def write_model(model: Model, folder: Path) -> dict[str, Any]:
    """Write its parts beside the folder's others, and return their manifest."""
    return write_parts(folder, partial(_write, model)) | {
        "relations": model.environment.graph.relations,
        "features": list(model.environment.features),
        "meanings": asdict(model.meanings),
        **model.training,
    }


def _write(model: Model, parts: Path) -> None:
    _write_graph(model, parts)
    _write_student(model.student, parts)
    for name in ("policy", "tables", *model.tasks):
        _write_subfolder(model, name, parts / name)


def _write_graph(model: Model, parts: Path) -> None:
    """The graph, all that was derived from it, and the language model that knows its nodes."""
    environment = model.environment
    graph = environment.graph
    arrays = {
        **graph_arrays(graph),
        "factors": environment.factors.whitened,
        "term_slots": environment.terms.slots,
        "term_weights": environment.terms.weights,
        "activity_ranks": model.activity_ranks,
    }
    if model.graph_policy:
        arrays["vectors"] = environment.vectors.stored
        model.graph_policy.save(parts / GRAPH_MODEL)
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    safetensors.numpy.save_file(contiguous, parts / "graph.safetensors")

    is_built_in = {
        name: FEATURES.get(name) is feature for name, feature in environment.features.items()
    }
    facts = {
        **BUILT_IN_NAMES,
        "types": graph.types,
        "relations": graph.relations,
        "features": is_built_in,
        "is_ordered": graph.is_ordered,
        "clock": asdict(graph.clock) if graph.clock else None,
        "confidence": environment.factors.confidence,
        "budget": environment.budget,
        "student": _name_of(model.student),
        "absorbed": sorted(model.absorbed),
    }
    (parts / "graph.json").write_text(json.dumps(facts), encoding="utf-8")
    graph.nodes.table.write_parquet(parts / "nodes.parquet")


def _name_of(student: Student) -> str:
    for name, baseline in BASELINES.items():
        if baseline == student:
            return name
    return type(student).__name__


def _write_subfolder(model: Model, name: str, subfolder: Path) -> None:
    """One that is stored already is copied, so that it need not be opened."""
    is_migrated = name == "tables" and model.has_earlier_tables
    if model.stored and model.stored.has(name) and not is_migrated:
        shutil.copytree(model.part(name), subfolder, copy_function=shutil.copyfile)
    elif name == "tables":
        model.dataset.write_parquet(subfolder)
    elif name == "policy":
        policy = model.given_policy
        is_built_in = type(policy).__module__.startswith("connectionmind.")
        if is_built_in and policy and hasattr(policy, "save"):
            policy.save(subfolder)
    else:
        model.task(name).write_part(subfolder)


def _write_student(student: Student, parts: Path) -> None:
    """Nothing is written of a user's own student, or of a baseline."""
    if not isinstance(student, GraphStudent | Guided):
        return
    if not isinstance(student.ranker, GraphRanker):
        return
    files = {"ranker": student.ranker.weights, "head": student.head.weights}
    if isinstance(student, Guided) and isinstance(student.reader, FadingReader):
        files |= {"reader": student.reader.weights, "gate": student.gates}
    for name, weights in files.items():
        safetensors.numpy.save_file(dict(weights), parts / f"{name}.safetensors")


def _read_student(stored: StoredParts) -> Student:
    def weights(name: str) -> dict[str, Array]:
        return safetensors.numpy.load_file(stored.checked(f"{name}.safetensors"))

    ranker = GraphRanker(weights("ranker"))
    head = ExpansionHead(weights("head"))
    if stored.has("reader.safetensors"):
        return Guided(ranker, head, FadingReader(weights("reader")), weights("gate"))
    return GraphStudent(ranker, head)


def read_facts(stored: StoredParts) -> dict[str, Any]:
    """What graph.json says of the model."""
    return json.loads(stored.checked("graph.json").read_text(encoding="utf-8"))


def absorbed_by(stored: StoredParts) -> frozenset[str]:
    """The keys of the journal entries that its tables hold."""
    return frozenset(read_facts(stored)["absorbed"])


def read_model(
    stored: StoredParts,
    features: Mapping[str, Feature],
    policy: AnyPolicy | None = None,
    student: Student | None = None,
) -> Model:
    """No code is stored, so a user's own `features`, `policy` or `student` must be given again."""
    arrays = map_arrays(stored.checked("graph.safetensors"))
    facts = read_facts(stored)
    report = stored.manifest["report"]
    _check_layout(stored, facts)
    features = _trained_features(stored, facts["features"], features)
    if policy is None and not stored.has("policy") and report["policy"] != DEFAULT_POLICY:
        raise _lacking(stored, f"policy {report['policy']}", "policy=")
    student = _chosen_student(stored, facts["student"], student)

    if stored.manifest["format_version"] == 3:
        arrays |= from_format_3(arrays)
    graph = _read_graph(stored, facts, arrays)
    factors = Factors(arrays["factors"], facts["confidence"])
    terms = Terms(arrays["term_slots"], arrays["term_weights"])
    vectors = NO_VECTORS
    if "vectors" in arrays:
        vectors = ItemVectors(graph.first_item, arrays["vectors"])
    budget = Budget(*facts["budget"])
    environment = Environment(graph, factors, terms, features, student, budget, vectors=vectors)

    trained = stored.manifest.get("trained") or in_iso((stored.folder / MANIFEST).stat().st_mtime)
    return Model(
        environment,
        student,
        arrays["activity_ranks"],
        report,
        given_policy=policy,
        stored=stored,
        absorbed=frozenset(facts["absorbed"]),
        trained=trained,
        is_policy_validated=policy is None or type(policy).__name__ == report["policy"],
    )


def _check_layout(stored: StoredParts, facts: Mapping[str, Any]) -> None:
    for what, names in BUILT_IN_NAMES.items():
        stored_names = [name for name in facts[what] if name != FORMAT_3_STATISTIC]
        if stored_names != names:
            raise ModelError(
                f"{stored.folder}: it has other {what} than this release: {', '.join(facts[what])}"
            )


def _trained_features(
    stored: StoredParts, is_built_in: Mapping[str, bool], own: Mapping[str, Feature]
) -> dict[str, Feature]:
    """The features that the model was trained with, in the order in which it takes them."""
    features = {}
    for name in is_built_in:
        feature = FEATURES.get(name) if is_built_in[name] else own.get(name)
        if feature is None:
            raise _lacking(stored, f"feature {name!r}", f"features={{{name!r}: ...}}")
        features[name] = feature
    return features


def _chosen_student(stored: StoredParts, name: str, given: Student | None) -> Student:
    """The one that is given, or else the stored one, or else the baseline of that name."""
    if given:
        return unguided(given)  # its reader may have been trained for another model
    if stored.has("ranker.safetensors"):
        return _read_student(stored)
    if name not in BASELINES:
        raise _lacking(stored, f"student {name}", "student=")
    return BASELINES[name]


def _read_graph(
    stored: StoredParts, facts: Mapping[str, Any], arrays: Mapping[str, Array]
) -> Graph:
    nodes = Nodes(pl.read_parquet(stored.checked("nodes.parquet"), glob=False))
    clock = Clock(**facts["clock"]) if facts["clock"] else None
    graph = Graph.of(
        nodes,
        facts["types"],
        facts["relations"],
        arrays["kinds"],
        arrays["places"],
        adjacency_in(arrays),
        facts["is_ordered"],
        clock,
    )
    mark_private(graph)
    return graph


def _lacking(stored: StoredParts, what: str, argument: str) -> ModelError:
    return ModelError(
        f"{stored.folder}: it was trained with your own {what}; give that to load as {argument}"
    )
