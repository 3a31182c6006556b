"""One caller's request: the walk that it starts, and the answer that the finished walk gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from connectionmind import answering
from connectionmind.exploration import Walk
from connectionmind.graphs.graph import Graph
from connectionmind.graphs.views import GraphWithout, GraphWithVisitor
from connectionmind.options import Options, as_list
from connectionmind.results import Answer
from connectionmind.router import Finished
from connectionmind.storage.live import LiveState


class Request(NamedTuple):
    live: LiveState
    """A refresh may put another in its place while the walk goes on."""
    user: str | None
    walk: Walk
    unknown: list[str]

    @classmethod
    def of(
        cls,
        live: LiveState,
        user: str | None,
        options: Options,
        history: Sequence[str] = (),
        allow_unknown: bool = False,
    ) -> Request:
        """A fresh walk from the user; or from a visitor with this history, if there is no such user."""
        with live.reading() as graph:
            view: Graph = graph
            if user is not None and not (allow_unknown and not graph.nodes.known("user", [user])):
                node, unknown = graph.nodes.number(f"user:{user}"), []
            else:
                node = live.editor.visitor()
                unknown = [f"item:{item}" for item in dict.fromkeys(history) if not graph.nodes.known("item", [item])]
                unknown += [] if user is None else [f"user:{user}"]
                view = GraphWithVisitor(graph, node, graph.nodes.known("item", history))
            view = GraphWithout(view, as_list(options.without)) if options.without else view
            environment = live.environment if view is graph else replace(live.environment, graph=view)
            environment = environment.with_budget(options.budget) if options.budget else environment
            return cls(live, user, environment.reset(node), unknown)

    def answer(self, finished: Finished, stage: Any, k: int, options: Options) -> Answer:
        """`stage` is the trained one that the options ask for, if any."""
        walk, route = finished.walk, options.context or finished.route
        with walk.graph.lock:
            items = answering.items_for(self.live, stage, walk, k, finished.route, options)
        note = answering.note_on(items, route)
        if self.unknown and not options.context and not len(walk.start.taste.history.target):
            route, note = "trending", "The model knows nothing of this visitor, so these are the trending items."
        return Answer(self.user, route, items, finished.fallback, *walk.action_counts, self.unknown, note)
