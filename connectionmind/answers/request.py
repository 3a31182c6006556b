"""One caller's request: the walk that it starts, and what the optional stages may ask of it."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from connectionmind.answers.options import Options, Restrictions
from connectionmind.answers.parsing import as_list
from connectionmind.answers.similar import walk_from
from connectionmind.errors import OptionError
from connectionmind.exploration import Environment, Walk
from connectionmind.graphs.visits import History
from connectionmind.storage.live import State
from connectionmind.students.guided import unguided
from connectionmind.training.stages import TaskPart, require_learned


@dataclass
class Request:
    state: State
    options: Options
    user: str | None
    unknown: list[str]
    """The user, or the items of the history, that the model does not know."""
    environment: Environment
    """With the request's own visitor, what-if and budget."""
    node: int
    """The user's, or else the visitor's."""

    @classmethod
    def of(
        cls,
        state: State,
        user: str | None,
        options: Options,
        history: Sequence[str] = (),
        allow_unknown: bool = False,
    ) -> Request:
        """For the user; or for a visitor with this history, if there is no such user."""
        environment = state.environment
        graph = environment.graph
        if user is not None and (not allow_unknown or f"user:{user}" in graph.nodes):
            node = graph.nodes.number(f"user:{user}")
            unknown = []
        else:
            node = graph.nodes.visitor
            names = [f"item:{item}" for item in dict.fromkeys(history)]
            unknown = [name for name in names if name not in graph.nodes]
            if user is not None:
                unknown.append(f"user:{user}")
            graph = graph.with_visitor(graph.nodes.known("item", history))
        if options.without:
            graph = graph.without(as_list(options.without))
            if node != graph.nodes.visitor and not graph.has(np.array([node]))[0]:
                raise OptionError(f"user {user!r} cannot be switched off in their own answer")
        if graph is not environment.graph:
            environment = environment.having(graph=graph)
        if options.query is not None:
            # The query stage was trained on the ranker's own scores, without the language model's.
            environment = environment.having(ranker=unguided(environment.ranker))
        if options.budget:
            environment = environment.with_budget(options.budget)
        return cls(state, options, user, unknown, environment, node)

    @cached_property
    def walk(self) -> Walk:
        return self.environment.reset(self.node)

    def having(self, **changes: object) -> Request:
        """A copy with these changes. Unlike `replace`, it keeps the walk."""
        changed = copy(self)
        vars(changed).update(changes)
        return changed

    def restrictions(self) -> Restrictions:
        return self.options.restrictions(self.walk.graph, self.state.attributes)

    def with_repeats(self, restrictions: Restrictions) -> Restrictions:
        """With the chance of each item that the user has, if those are allowed."""
        if not restrictions.repeats:
            return restrictions
        model = self.state.model
        as_trained = model.visits.items[model.visits.rows_of(self.walk.user)]
        owned = model.repeats.owned(self.history().items, as_trained)
        return replace(restrictions, owned=owned)

    def history(self) -> History:
        user = self.walk.user
        posted = tuple(self.state.visits.get(user, ()))
        return self.state.model.visits.history(self.walk.graph, user, posted)

    def walk_from(self, items: Sequence[int]) -> Walk:
        """A finished walk that starts from these items alone."""
        return walk_from(self.state.environment, items)


def stage_of(state: State, name: str, backend: str = "transformers") -> TaskPart:
    """The trained part of an optional stage."""
    require_learned(name, state.model.report.get(name, {}))
    return state.stages.get(name) or state.model.task(name, backend)
