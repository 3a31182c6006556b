"""Endpoints that ask the model."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query

from connectionmind.explanations.browsing import Node
from connectionmind.recommender import Recommender
from connectionmind.results import Answer, Hop
from connectionmind.serving import schemas
from connectionmind.serving.metrics import Metrics
from connectionmind.tasks.plans.examples import Context
from connectionmind.tasks.plans.planner import Planner

Json = dict[str, Any]


def read_routes(model: Recommender, metrics: Metrics) -> APIRouter:
    api = APIRouter(tags=["ask"])
    relations = model.graph.relations_in_use()

    def get(path: str, response: Any) -> Callable[..., Any]:
        return api.get(path, response_model=response, response_model_exclude_unset=True)

    def post(path: str, response: Any) -> Callable[..., Any]:
        return api.post(path, response_model=response, response_model_exclude_unset=True)

    def titled(names: Iterable[str]) -> Json:
        return {"titles": {name: title for name in names if (title := model.graph.nodes.title_of(name))}}

    def timed(ask: Callable[[], Answer], request: schemas.Ranking) -> Json:
        started = time.perf_counter()
        answer = ask()
        seconds = time.perf_counter() - started
        metrics.answered([answer], seconds)
        answer = answer.for_end_user() if request.view == "end_user" else answer
        names = _names([path for entry in answer for path in entry.paths])
        names |= {f"item:{request.viewing}"} if request.viewing and request.view == "operator" else set()
        return answer.to_dict() | titled(names) | {"milliseconds": round(1000 * seconds, 2)}

    @post("/recommend", schemas.TimedAnswerOut)
    def recommend(request: schemas.ForUser) -> Json:
        """One user's ranked items, with reasons and paths."""
        return timed(lambda: model.recommend(request.user, **request.options()), request)

    @get("/recommend", schemas.TimedAnswerOut)
    def recommend_by_link(request: Annotated[schemas.ForUser, Query()]) -> Json:
        """The same, with the request in the query string."""
        return recommend(request)

    @post("/recommend/history", schemas.TimedAnswerOut)
    def recommend_for_history(request: schemas.ForHistory) -> Json:
        """For someone known only by the items that they like. Nothing is stored."""
        return timed(lambda: model.recommend_for_history(request.history, **request.options()), request)

    @post("/recommend/batch", list[schemas.AnswerOut])
    def recommend_batch(request: schemas.ForUsers) -> list[Json]:
        """One answer for each user, in order."""
        answers = list(model.recommend_many(request.users, **request.options()))
        metrics.answered(answers)
        return [(answer.for_end_user() if request.view == "end_user" else answer).to_dict() for answer in answers]

    @post("/plan", schemas.ItineraryOut)
    def plan(request: schemas.Outing) -> Json:
        """The rest of the user's day, with a venue and its paths for each step."""
        itinerary = model.plan(request.user, request.at, request.near)
        itinerary = itinerary.for_end_user() if request.view == "end_user" else itinerary
        names = _names([path for step in itinerary.steps for path in step.venue.paths])
        return itinerary.to_dict() | titled(
            names | ({f"item:{itinerary.here}"} if request.view == "operator" or not request.near else set())
        )

    @get("/plan", schemas.ItineraryOut)
    def plan_by_link(request: Annotated[schemas.Outing, Query()]) -> Json:
        """The same, with the request in the query string."""
        return plan(request)

    @get("/explain", schemas.ExplanationOut)
    def explain(request: Annotated[schemas.Why, Query()]) -> Json:
        """Why any item is, or is not, recommended to the user."""
        explanation = model.explain(
            request.user, request.item, request.route, without=request.without, budget=request.budget
        )
        explanation = explanation.for_end_user() if request.view == "end_user" else explanation
        return explanation.to_dict() | titled(_names(explanation.paths))

    @get("/paths", schemas.PathsOut)
    def paths(request: Annotated[schemas.Between, Query()]) -> Json:
        """The shortest paths, of up to three hops, between any two nodes."""
        found = model.paths(request.source, request.target, request.limit, request.relation)
        return {"paths": [[hop.to_dict() for hop in path] for path in found]} | titled(_names(found))

    @get("/replay", schemas.ReplayOut)
    def replay(request: Annotated[schemas.Walk, Query()]) -> Json:
        """What the policy was offered and read in each round, and then the leading items."""
        hops = model.replay(request.user, request.k, without=request.without, budget=request.budget)
        return {"hops": hops} | titled(
            name for hop in hops for each in hop for name in (each.node, each.source) if name
        )

    @get("/search", list[Node])
    def search(
        text: Annotated[str, Query(max_length=200)] = "", type: str | None = None, limit: schemas.K = 20
    ) -> list[Node]:
        """Nodes whose id or title holds the text."""
        return model.search(text, type, limit)

    @get("/neighbours", schemas.NeighboursOut)
    def neighbours(node: str, limit: schemas.K = 50) -> Json:
        """A node's strongest edges, up to `limit` of each relation."""
        found, edges = model.neighbours(node, limit)
        return {"node": found, "edges": [hop.to_dict() for hop in edges], "relations": relations} | titled(
            _names([edges])
        )

    return api


def planner_routes(planner: Planner) -> APIRouter:
    api = APIRouter(tags=["ask"])

    @api.post("/plan")
    def plan(context: Annotated[Context, Body(embed=True)]) -> Json:
        """The tool calls for a context."""
        return planner.plan(context)._asdict()

    return api


def _names(paths: Sequence[Sequence[Hop]]) -> set[str]:
    return {name for path in paths for hop in path for name in (hop.source, hop.target)}
