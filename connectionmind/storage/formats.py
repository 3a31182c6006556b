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
"""Arrays and weights are laid out by these. A release that changes one must migrate, and cannot misread."""
NO_LONGER_STORED = "private"
"""A node statistic of format 3."""


def save_model(
    model: Model, folder: Path, before_switching: Callable[[], None], is_upgrade: bool = False
) -> None:
    """A model of another training that the folder held becomes its previous one. Nothing is deleted here."""
    with writing(folder):
        manifest = write_model(model, folder)
        before_switching()
        if (folder / MANIFEST).exists():
            current = read_manifest(folder)
            if is_upgrade:
                shutil.copyfile(
                    folder / MANIFEST, folder / OLD_MANIFEST.format(current["format_version"])
                )
            if not (is_upgrade or is_same_training(current, manifest)):
                manifest[PREVIOUS] = without_previous(current)
            elif PREVIOUS in current:
                manifest[PREVIOUS] = current[PREVIOUS]
        publish(folder, manifest)
        model.stored = StoredParts(folder.absolute(), manifest)


def write_model(model: Model, folder: Path) -> dict[str, Any]:
    """Its parts, beside the folder's others. Returns their manifest."""
    return write_parts(folder, partial(_write, model)) | {
        "relations": model.environment.graph.relations,
        "features": list(model.environment.features),
        "meanings": asdict(model.meanings),
        **model.training,
    }


def _write(model: Model, parts: Path) -> None:
    environment, graph, student = model.environment, model.environment.graph, model.student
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
    facts = {
        **BUILT_IN_NAMES,
        "types": graph.types,
        "relations": graph.relations,
        "features": {
            name: FEATURES.get(name) is feature for name, feature in environment.features.items()
        },
        "is_ordered": graph.is_ordered,
        "clock": graph.clock and asdict(graph.clock),
        "confidence": environment.factors.confidence,
        "budget": environment.budget,
        "student": next(
            (name for name, baseline in BASELINES.items() if baseline == student),
            type(student).__name__,
        ),
        "absorbed": sorted(model.absorbed),
    }
    (parts / "graph.json").write_text(json.dumps(facts), encoding="utf-8")
    graph.nodes.table.write_parquet(parts / "nodes.parquet")
    _write_student(student, parts)
    policy = model.given_policy
    for part in ("policy", "tables", *model.tasks):
        is_migrated = part == "tables" and model.has_earlier_tables
        if model.stored and model.stored.has(part) and not is_migrated:
            shutil.copytree(model.part(part), parts / part, copy_function=shutil.copyfile)
        elif part == "tables":
            model.dataset.write_parquet(parts / part)
        elif part != "policy":
            model.task(part).write_part(parts / part)
        elif (
            type(policy).__module__.startswith("connectionmind.")
            and policy
            and hasattr(policy, "save")
        ):
            policy.save(parts / part)


def _write_student(student: Student, parts: Path) -> None:
    """Nothing of a user's own student, or of a baseline."""
    if not isinstance(student, GraphStudent | Guided) or not isinstance(
        student.ranker, GraphRanker
    ):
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


def absorbed_by(stored: StoredParts) -> frozenset[str]:
    """The keys of the journal entries that its tables hold."""
    return frozenset(
        json.loads(stored.checked("graph.json").read_text(encoding="utf-8"))["absorbed"]
    )


def read_model(
    stored: StoredParts,
    features: Mapping[str, Feature],
    policy: AnyPolicy | None = None,
    student: Student | None = None,
) -> Model:
    """No code is stored, so a user's own `features`, `policy` or `student` must be given again."""
    arrays = map_arrays(stored.checked("graph.safetensors"))
    facts, report = (
        json.loads(stored.checked("graph.json").read_text(encoding="utf-8")),
        stored.manifest["report"],
    )
    for what, names in BUILT_IN_NAMES.items():
        if [name for name in facts[what] if name != NO_LONGER_STORED] != names:
            raise ModelError(
                f"{stored.folder}: it has other {what} than this release: {', '.join(facts[what])}"
            )

    def lacking(what: str, argument: str) -> ModelError:
        return ModelError(
            f"{stored.folder}: it was trained with your own {what}; give that to load as {argument}"
        )

    chosen = {
        name: (FEATURES if is_built_in else features).get(name)
        for name, is_built_in in facts["features"].items()
    }
    for name in (name for name, feature in chosen.items() if feature is None):
        raise lacking(f"feature {name!r}", f"features={{{name!r}: ...}}")
    if policy is None and not stored.has("policy") and report["policy"] != DEFAULT_POLICY:
        raise lacking(f"policy {report['policy']}", "policy=")
    if student:
        student = unguided(student)  # it may be another model's
    elif stored.has("ranker.safetensors"):
        student = _read_student(stored)
    student = student or BASELINES.get(facts["student"])
    if student is None:
        raise lacking(f"student {facts['student']}", "student=")

    if stored.manifest["format_version"] == 3:
        arrays |= from_format_3(arrays)
    graph = Graph.of(
        Nodes(pl.read_parquet(stored.checked("nodes.parquet"), glob=False)),
        facts["types"],
        facts["relations"],
        arrays["kinds"],
        arrays["places"],
        adjacency_in(arrays),
        facts["is_ordered"],
        facts["clock"] and Clock(**facts["clock"]),
    )
    mark_private(graph)
    factors, terms = (
        Factors(arrays["factors"], facts["confidence"]),
        Terms(arrays["term_slots"], arrays["term_weights"]),
    )
    known = {name: feature for name, feature in chosen.items() if feature}
    vectors = (
        ItemVectors(graph.first_item, arrays["vectors"]) if "vectors" in arrays else NO_VECTORS
    )
    environment = Environment(
        graph, factors, terms, known, student, Budget(*facts["budget"]), vectors=vectors
    )
    trained = stored.manifest.get("trained") or in_iso((stored.folder / MANIFEST).stat().st_mtime)
    absorbed = frozenset(facts["absorbed"])
    return Model(
        environment,
        student,
        arrays["activity_ranks"],
        report,
        given_policy=policy,
        stored=stored,
        absorbed=absorbed,
        trained=trained,
        is_policy_validated=policy is None or type(policy).__name__ == report["policy"],
    )
