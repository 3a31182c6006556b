"""Endpoints for looking around the graph and into a walk."""

from collections import Counter
from typing import Annotated

from fastapi import APIRouter, Query, Response

from connectionmind.answers.browsing import Node, node_at, titles_on
from connectionmind.answers.hops import as_dicts
from connectionmind.graphs.overview import links, node_counts
from connectionmind.serving import schemas
from connectionmind.serving.keeper import Keeper
from connectionmind.serving.responses import Json, Routes, titles_of
from connectionmind.support.folders import PREVIOUS

Text = Annotated[str, Query(max_length=200)]


def browsing_routes(keeper: Keeper) -> APIRouter:
    api = Routes(tags=["explore"])

    @api.on_get("/model", schemas.ModelOut)
    def describe() -> Json:
        """What this model can be asked."""
        model = keeper.model
        stages = [name for name in model.model.tasks if model.report[name].get("learned", True)]
        stored = model.model.stored
        return {
            "stages": stages,
            "budget": model.model.environment.budget.expansions,
            "relations": model.graph.relations_in_use,
            "filters": model.filters,
            "has_dates": model.graph.clock is not None,
            "has_previous": stored is not None and PREVIOUS in stored.manifest,
        }

    @api.on_get("/overview", schemas.OverviewOut)
    def overview() -> Json:
        """What this model holds."""
        model = keeper.model
        return {
            "nodes": node_counts(model.graph),
            "links": [link._asdict() for link in links(model.graph)],
            "trained": model.model.trained,
            "policy_share": model.router.policy_share(model.model),
        }

    @api.on_get("/paths", schemas.PathsOut)
    def paths(request: Annotated[schemas.Between, Query()]) -> Json:
        """The shortest paths, of up to three hops, between any two nodes."""
        found = keeper.model.paths(request.source, request.target, request.limit, request.relation)
        return {"paths": as_dicts(found), "titles": found.titles}

    @api.on_get("/match", schemas.MatchesOut)
    def match(request: Annotated[schemas.Pattern, Query()]) -> Json:
        """The nodes that a pattern of relations leads to, counted and ranked by their paths."""
        model = keeper.model
        found = model.match(**request.model_dump())
        paths = [path for each in found.matches for path in each.paths]
        return found.to_dict() | {"titles": titles_on(model.graph, paths)}

    @api.on_get("/replay", schemas.ReplayOut)
    def replay(request: Annotated[schemas.ForReplay, Query()]) -> Json:
        """What a model was offered and read in each round, and then the leading items."""
        model = keeper.model
        rounds = model.replay(request.user, **request.options())
        names: set[str] = set()
        for decisions in rounds:
            for decision in decisions:
                names.update(name for name in (decision.node, decision.source) if name)
        names.update(*rounds.leading)
        return {
            "hops": rounds,
            "route": rounds.route,
            "fallback": rounds.fallback,
            "leading": rounds.leading,
            "turns": [turn._asdict() for turn in rounds.turns],
            "is_served": rounds.is_served,
            "titles": titles_of(model, names),
        }

    @api.on_get("/search", list[Node])
    def search(
        response: Response,
        text: Text = "",
        type: str | None = None,
        limit: schemas.K = 20,
        offset: schemas.Offset = 0,
    ) -> list[Node]:
        """Nodes whose id or title holds the text.

        The header X-Total-Count says how many there are in all.
        """
        found = keeper.model.search(text, type, limit, offset)
        response.headers["x-total-count"] = str(found.total)
        return found

    @api.on_get("/suggestions", list[Node])
    def suggestions(text: Text, type: str | None = None) -> list[Node]:
        """For a search that finds nothing, the nodes that may have been meant."""
        return list(keeper.model.search(text, type, 1).suggestions)

    @api.on_get("/nodes", list[Node])
    def nodes(name: Annotated[schemas.Without, Query()]) -> list[Node]:
        """Those of these nodes that the graph has."""
        graph = keeper.model.graph
        return [node_at(graph, graph.nodes.number(each)) for each in name if each in graph.nodes]

    @api.on_get("/neighbours", schemas.NeighboursOut)
    def neighbours(node: str, limit: schemas.K = 50, offset: schemas.Offset = 0) -> Json:
        """A node's strongest edges, up to `limit` of each relation."""
        model = keeper.model
        # One edge beyond the limit shows whether a relation has more.
        found, edges = model.neighbours(node, limit + 1, offset)
        shown = []
        counts: Counter[str] = Counter()
        for hop in edges:
            relation = f"~{hop.relation}" if hop.reversed else hop.relation
            counts[relation] += 1
            if counts[relation] <= limit:
                shown.append(hop)
        return {
            "node": found,
            "edges": [hop.to_dict() for hop in shown],
            "more": [relation for relation, count in counts.items() if count > limit],
            "relations": model.graph.relations_in_use,
            "titles": titles_on(model.graph, [shown]),
        }

    return api
