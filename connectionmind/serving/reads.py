"""Endpoints that ask the model for answers."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool

from connectionmind.answers.explanation import Explanation
from connectionmind.answers.hops import nodes_on
from connectionmind.answers.results import Answer
from connectionmind.recommender import Recommender
from connectionmind.serving import schemas
from connectionmind.serving.exports import write_explanation
from connectionmind.serving.keeper import Keeper
from connectionmind.serving.metrics import Metrics
from connectionmind.serving.responses import (
    Json,
    Routes,
    answer_in_view,
    as_json,
    cut_to,
    in_view,
    titles_of,
)

# A request with only these options, for at most so many items, is answered on the event loop.
QUICK_OPTIONS = {"k", "route", "allow_unknown", "exclude"}
QUICK_K = 20

AnswerInView = schemas.TimedAnswerOut | schemas.AnswerReasonsOut
ItineraryInView = schemas.ItineraryOut | schemas.ItineraryReasonsOut


def read_routes(keeper: Keeper, metrics: Metrics) -> APIRouter:
    api = Routes(tags=["ask"])
    _add_lists(api, keeper, metrics)
    _add_plans(api, keeper)
    _add_explanations(api, keeper)
    return api


def _add_lists(api: Routes, keeper: Keeper, metrics: Metrics) -> None:
    def timed(
        ask: Callable[[Recommender], Answer], request: schemas.Listing, viewing: str | None = None
    ) -> Response:
        """Ask the model, count the answer in the metrics, and give it in the request's view."""
        model = keeper.model
        started = time.perf_counter()
        answer = ask(model)
        seconds = time.perf_counter() - started
        metrics.answered([answer], seconds)

        if request.view == "reasons":
            return as_json(cut_to(schemas.AnswerReasonsOut, answer))
        answer = in_view(answer, request.view)
        content = answer.to_dict()
        titles = answer.titles
        if viewing and request.view == "operator":
            titles = titles | titles_of(model, [f"item:{viewing}"])
        return as_json(content | {"titles": titles, "milliseconds": round(1000 * seconds, 2)})

    @api.on_post("/recommend", AnswerInView)
    async def recommend(request: schemas.ForUser) -> Response:
        """One user's ranked items, with reasons and paths."""
        options = request.options()

        def ask(model: Recommender) -> Answer:
            return model.recommend(request.user, **options)

        # Handing a plain answer to a thread would take longer than the answer does.
        is_plain = options.keys() <= QUICK_OPTIONS and request.k <= QUICK_K
        if is_plain and keeper.model.is_instant_for(request.user, request.route):
            return timed(ask, request, request.viewing)
        return await run_in_threadpool(timed, ask, request, request.viewing)

    @api.on_get("/recommend", AnswerInView)
    async def recommend_by_link(request: Annotated[schemas.ForUserByLink, Query()]) -> Response:
        """The same, with the request in the query string."""
        return await recommend(request)

    @api.on_post("/recommend/shelves", dict[str, schemas.AnswerOut | schemas.AnswerReasonsOut])
    def recommend_shelves(request: schemas.ForShelves) -> Response:
        """Several lists for one screen, with no item twice."""
        asked = {name: shelf.options() for name, shelf in request.shelves.items()}
        shelves = keeper.model.shelves(
            request.user,
            asked,
            request.route,
            allow_unknown=request.allow_unknown,
            exclude=request.exclude,
        )
        metrics.answered(list(shelves.values()))
        content = {name: answer_in_view(answer, request.view) for name, answer in shelves.items()}
        return as_json(content)

    @api.on_post("/recommend/history", AnswerInView)
    def recommend_for_history(request: schemas.ForHistory) -> Response:
        """For someone known only by the items that they like. Nothing is stored."""
        options = request.options()

        def ask(model: Recommender) -> Answer:
            return model.recommend_for_history(request.history, **options)

        return timed(ask, request, request.viewing)

    @api.on_post("/recommend/batch", list[schemas.AnswerOut | schemas.AnswerReasonsOut])
    def recommend_batch(request: schemas.ForUsers) -> Response:
        """One answer for each user, in order. An unknown one gets trending items, and is named."""
        answers = list(keeper.model.recommend_many(request.users, **request.options()))
        metrics.answered(answers)
        return as_json([answer_in_view(answer, request.view) for answer in answers])

    @api.on_post("/similar", AnswerInView)
    def similar(request: schemas.ForItem) -> Response:
        """The items most like one, for no user."""
        return timed(lambda model: model.similar(request.item, **request.options()), request)

    @api.on_get("/similar", AnswerInView)
    def similar_by_link(request: Annotated[schemas.ForItemByLink, Query()]) -> Response:
        """The same, with the request in the query string."""
        return similar(request)

    @api.on_get("/users-for", list[schemas.AnswerOut])
    def users_for(item: str, k: schemas.K = 10) -> list[Json]:
        """The users whose next new item is likeliest to be this one, each with that item alone."""
        return [answer.to_dict() for answer in keeper.model.users_for(item, k)]


def _add_plans(api: Routes, keeper: Keeper) -> None:
    @api.on_post("/plan", ItineraryInView)
    def plan(request: schemas.Outing) -> Json:
        """The rest of the user's day, with a venue and its paths for each step."""
        model = keeper.model
        itinerary = model.plan(request.user, request.at, request.near)
        if request.view == "reasons":
            return cut_to(schemas.ItineraryReasonsOut, itinerary)
        itinerary = in_view(itinerary, request.view)
        names = nodes_on(path for step in itinerary.steps for path in step.venue.paths)
        # An end user is not told the title of a venue that they named by its id.
        if request.view == "operator" or not request.near:
            names.add(f"item:{itinerary.here}")
        return itinerary.to_dict() | {"titles": titles_of(model, names)}

    @api.on_get("/plan", ItineraryInView)
    def plan_by_link(request: Annotated[schemas.Outing, Query()]) -> Json:
        """The same, with the request in the query string."""
        return plan(request)


def _add_explanations(api: Routes, keeper: Keeper) -> None:
    def explanation_of(request: schemas.Why) -> Explanation:
        explanation = keeper.model.explain(request.user, request.item, **request.options())
        if request.view == "reasons":
            kept = cut_to(schemas.ExplanationReasonOut, explanation)
            return Explanation(**kept, route="", standing="", paths=[])
        return in_view(explanation, request.view)

    @api.on_get("/explain", schemas.ExplanationOut | schemas.ExplanationReasonOut)
    def explain(request: Annotated[schemas.Why, Query()]) -> Json:
        """Why any item is, or is not, recommended to the user."""
        explanation = explanation_of(request)
        if request.view == "reasons":
            return cut_to(schemas.ExplanationReasonOut, explanation)
        return explanation.to_dict()

    @api.get("/explain/export")
    def export(request: Annotated[schemas.Export, Query()]) -> Response:
        """The same as a file that needs nothing else."""
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch) / f"why.{request.format}"
            write_explanation(explanation_of(request), path)
            content = path.read_bytes()
        headers = {"content-disposition": f"attachment; filename={path.name}"}
        return Response(content, media_type="application/octet-stream", headers=headers)
