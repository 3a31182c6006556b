"""RecTools' SASRec as a baseline. It needs an older numpy than ours, so it runs in an environment of its own."""

import json
import os
import subprocess
import tempfile
import weakref
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

from connectionmind.errors import ModelError
from connectionmind.evaluation.baselines import Scorer, Trials
from connectionmind.graphs.derived import places_in_groups
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.schema import Kind, Relation

DROPOUTS, EPOCHS = (0.5, 0.2), range(4, 401, 4)
LONGEST_HISTORY, HISTORIES_WHOLE = 100, 0.95


def sasrec(python: str | Path, graph: Graph) -> Trials:
    """`python` has RecTools. Two blocks of width 64, and a softmax over the whole catalogue."""
    for dropout in DROPOUTS if graph.is_ordered else ():
        run = _Run(python, graph, dropout)
        for epochs in EPOCHS:
            yield {"dropout": dropout, "steps": epochs}, partial(run.after, epochs)


class _Run:
    """One training in the other environment. It starts when it is first asked for, and ends with this object."""

    def __init__(self, python: str | Path, graph: Graph, dropout: float) -> None:
        self._python, self._graph, self._dropout = python, graph, dropout
        self._worker: subprocess.Popen[str] | None = None

    def after(self, epochs: int) -> Scorer:
        worker = self._worker = self._worker or self._start()
        assert worker.stdin and worker.stdout
        print(epochs, file=worker.stdin, flush=True)
        if not worker.stdout.readline():
            raise ModelError(
                f"SASRec stopped; {self._python} must have RecTools: pip install 'rectools[torch]'"
            )
        user, item, rank = np.load(Path(self._scratch.name) / "ranked.npy")
        shape = len(self._graph.of_kind(Kind.USER)), len(self._graph.of_kind(Kind.ITEM))
        scores = sparse.csr_matrix((1 / rank, (user, item)), shape)
        return lambda users: scores[users].toarray()

    def _start(self) -> subprocess.Popen[str]:
        graph, self._scratch = self._graph, tempfile.TemporaryDirectory()
        likes = graph.follow(graph.of_kind(Kind.USER), Relation.INTERACTED)[1]
        steps_back = places_in_groups(likes.source, likes.time.astype(float)).astype(np.int64)
        np.save(
            Path(self._scratch.name) / "log.npy",
            [likes.source, likes.target - graph.first_item, steps_back],
        )
        usual = np.quantile(np.unique(likes.source, return_counts=True)[1], HISTORIES_WHOLE)
        settings = {
            "dropout_rate": self._dropout,
            "session_max_len": int(np.clip(usual, 2, LONGEST_HISTORY)),
        }
        # -I keeps this package's folder and PYTHONPATH from shadowing the other environment's libraries.
        command = [
            os.fspath(self._python),
            "-I",
            os.fspath(Path(__file__).with_name("sasrec_worker.py")),
        ]
        worker = subprocess.Popen(
            [*command, self._scratch.name, json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        weakref.finalize(self, worker.communicate)
        return worker
