"""RecTools' SASRec as a baseline.

It needs an older numpy than ours, so it runs in an environment of its own.
"""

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

DROPOUTS = (0.5, 0.2)
EPOCHS = range(4, 401, 4)
SHARE_READ_WHOLE = 0.95
"""The model's window is long enough for this share of the histories, up to LONGEST_WINDOW."""
LONGEST_WINDOW = 100
WORKER = Path(__file__).with_name("sasrec_worker.py")


def sasrec(python: str | Path, graph: Graph) -> Trials:
    """`python` has RecTools. Two blocks of width 64, and a softmax over the whole catalogue."""
    if not graph.is_ordered:
        return
    for dropout in DROPOUTS:
        run = _Run(python, graph, dropout)
        for epochs in EPOCHS:
            yield {"dropout": dropout, "steps": epochs}, partial(run.after, epochs)


class _Run:
    """One training in the other environment. It starts when first asked, and ends with this."""

    def __init__(self, python: str | Path, graph: Graph, dropout: float) -> None:
        self._python = python
        self._graph = graph
        self._dropout = dropout
        self._worker: subprocess.Popen[str] | None = None

    def after(self, epochs: int) -> Scorer:
        if self._worker is None:
            self._worker = self._start()
        worker = self._worker
        assert worker.stdin and worker.stdout
        print(epochs, file=worker.stdin, flush=True)
        if not worker.stdout.readline():
            raise ModelError(
                f"SASRec stopped; {self._python} must have RecTools: pip install 'rectools[torch]'"
            )
        user, item, rank = np.load(Path(self._scratch.name) / "ranked.npy")
        user_count = len(self._graph.of_kind(Kind.USER))
        item_count = len(self._graph.of_kind(Kind.ITEM))
        scores = sparse.csr_matrix((1 / rank, (user, item)), (user_count, item_count))
        return lambda users: scores[users].toarray()

    def _start(self) -> subprocess.Popen[str]:
        graph = self._graph
        _, likes = graph.follow(graph.of_kind(Kind.USER), Relation.INTERACTED)
        steps_back = places_in_groups(likes.source, likes.time.astype(float)).astype(np.int64)
        log = [likes.source, likes.target - graph.first_item, steps_back]
        self._scratch = tempfile.TemporaryDirectory()
        np.save(Path(self._scratch.name) / "log.npy", log)

        _, history_lengths = np.unique(likes.source, return_counts=True)
        window = np.quantile(history_lengths, SHARE_READ_WHOLE)
        settings = {
            "dropout_rate": self._dropout,
            "session_max_len": int(np.clip(window, 2, LONGEST_WINDOW)),
        }
        # -I keeps this folder and PYTHONPATH from shadowing the other environment's libraries.
        command = [os.fspath(self._python), "-I", os.fspath(WORKER)]
        command += [self._scratch.name, json.dumps(settings)]
        worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        weakref.finalize(self, worker.communicate)
        return worker
