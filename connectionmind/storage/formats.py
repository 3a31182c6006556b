"""A model's parts as safetensors, Parquet and JSON. docs/model-folder.md describes each file."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import polars as pl
import safetensors.numpy

from connectionmind.evidence.factors import Factors
from connectionmind.evidence.surveyor import Surveyor
from connectionmind.graphs.adjacency import Adjacency
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.nodes import Nodes
from connectionmind.graphs.weights import Clock
from connectionmind.model import OPTIONAL_STAGES, Model
from connectionmind.storage.folder import open_parts, write_parts
from connectionmind.storage.mapping import map_arrays
from connectionmind.students.inference import Student


def save_model(model: Model, folder: Path) -> None:
    model.stored = write_parts(folder, lambda parts: _write(model, parts), {"report": model.report})


def _write(model: Model, parts: Path) -> None:
    surveyor, graph = model.surveyor, model.surveyor.graph
    arrays = {
        **graph.adjacency._asdict(),
        "kinds": graph.kinds,
        "stats": graph.stats,
        "places": graph.places,
        "factors": surveyor.factors.whitened,
        "blend": surveyor.blend,
        "thresholds": surveyor.thresholds,
        "activity_ranks": model.activity_ranks,
    }
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    safetensors.numpy.save_file(contiguous, parts / "graph.safetensors")
    facts = {
        "relations": graph.relations,
        "clock": graph.clock and asdict(graph.clock),
        "first_item": surveyor.factors.first_item,
        "confidence": surveyor.factors.confidence,
        "absorbed": sorted(model.absorbed),
    }
    (parts / "graph.json").write_text(json.dumps(facts), encoding="utf-8")
    graph.nodes.table.write_parquet(parts / "nodes.parquet")
    safetensors.numpy.save_file(model.student.weights, parts / "student.safetensors")
    for part in ("policy", "tables", *filter(model.has_stage, OPTIONAL_STAGES)):
        if model.stored and model.stored.has(part):
            shutil.copytree(model.stored.checked(part), parts / part, copy_function=shutil.copyfile)
        elif part == "policy":
            model.policy.save(parts / part)
        elif part == "tables":
            model.dataset.write_parquet(parts / part)
        else:
            model.stage(part).write_part(parts / part)


def load_model(folder: Path) -> Model:
    stored = open_parts(folder)
    arrays = map_arrays(stored.checked("graph.safetensors"))
    facts = json.loads(stored.checked("graph.json").read_text(encoding="utf-8"))
    graph = Graph(
        Nodes(pl.read_parquet(stored.checked("nodes.parquet"), glob=False)),
        facts["relations"],
        arrays["kinds"],
        arrays["stats"],
        arrays["places"],
        Adjacency(*(arrays[name] for name in Adjacency._fields)),
        facts["clock"] and Clock(**facts["clock"]),
    )
    factors = Factors(arrays["factors"], facts["first_item"], facts["confidence"])
    student = Student(safetensors.numpy.load_file(stored.checked("student.safetensors")))
    surveyor = Surveyor(graph, factors, arrays["blend"], arrays["thresholds"])
    return Model(
        surveyor,
        student,
        arrays["activity_ranks"],
        stored.manifest["report"],
        stored=stored,
        absorbed=frozenset(facts["absorbed"]),
    )
