"""Endpoints that ask the model for answers."""

import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel
from pydantic_core import to_json

from connectionmind.answers.explanation import Explanation
from connectionmind.answers.results import Answer, Itinerary, nodes_on
from connectionmind.recommender import Recommender
from connectionmind.serving import schemas
from connectionmind.serving.exports import write_explanation
from connectionmind.serving.keeper import Keeper
from connectionmind.serving.metrics import Metrics

Json = dict[str, Any]
Result = TypeVar("Result", Answer, Explanation, Itinerary)
QUICK_OPTIONS = {"k", "route", "allow_unknown", "exclude"}
QUICK_K = 20
AnswerInView = schemas.TimedAnswerOut | schemas.AnswerReasonsOut
ItineraryInView = schemas.ItineraryOut | schemas.ItineraryReasonsOut


class Routes(APIRouter):
    """Responses leave out the keys that an answer does not have."""

    def on_get(self, path: str, response: Any) -> Callable[..., Any]:
        return self.get(path, response_model=response, response_model_exclude_unset=True)

    def on_post(self, path: str, response: Any) -> Callable[..., Any]:
        return self.post(path, response_model=response, response_model_exclude_unset=True)


def as_json(content: Json | list[Json]) -> Response:
    """FastAPI would check an answer against its schema first, which takes as long as making it. Tests do that."""
    return Response(to_json(content), media_type="application/json")


def titled(model: Recommender, names: Iterable[str]) -> Json:
    return {
        "titles": {name: title for name in names if (title := model.graph.nodes.title_of(name))}
    }


def in_view(result: Result, view: schemas.View) -> Result:
    return result if view == "operator" else result.for_end_user()


def cut_to(schema: type[BaseModel], result: Result) -> Json:
    """Only the fields that the schema lists."""
    return schema.model_validate(result.to_dict()).model_dump(exclude_unset=True)


def answer_in_view(answer: Answer, view: schemas.View) -> Json:
    return (
        cut_to(schemas.AnswerReasonsOut, answer)
        if view == "reasons"
        else in_view(answer, view).to_dict()
    )


def read_routes(keeper: Keeper, metrics: Metrics) -> APIRouter:
    api = Routes(tags=["ask"])

    def timed(
        ask: Callable[[Recommender], Answer], request: schemas.Listing, viewing: str | None = None
    ) -> Response:
        model, started = keeper.model, time.perf_counter()
        answer = ask(model)
        seconds = time.perf_counter() - started
        metrics.answered([answer], seconds)
        if request.view == "reasons":
            return as_json(cut_to(schemas.AnswerReasonsOut, answer))
        answer = in_view(answer, request.view)
        viewed = titled(
            model, [f"item:{viewing}"] if viewing and request.view == "operator" else []
        )["titles"]
        return as_json(
            answer.to_dict()
            | {"titles": answer.titles | viewed, "milliseconds": round(1000 * seconds, 2)}
        )

    @api.on_post("/recommend", AnswerInView)
    async def recommend(request: schemas.ForUser) -> Response:
        """One user's ranked items, with reasons and paths."""
        options = request.options()
        answer = partial(
            timed, lambda model: model.recommend(request.user, **options), request, request.viewing
        )
        # Handing a plain answer to a thread would take longer than the answer does.
        is_plain = options.keys() <= QUICK_OPTIONS and request.k <= QUICK_K
        if is_plain and keeper.model.is_instant_for(request.user, request.route):
            return answer()
        return await run_in_threadpool(answer)

    @api.on_get("/recommend", AnswerInView)
    async def recommend_by_link(request: Annotated[schemas.ForUserByLink, Query()]) -> Response:
        """The same, with the request in the query string."""
        return await recommend(request)

    @api.on_post("/recommend/shelves", dict[str, schemas.AnswerOut | schemas.AnswerReasonsOut])
    def recommend_shelves(request: schemas.ForShelves) -> Response:
        """Several lists for one screen, with no item twice."""
        asked = {name: shelf.options() for name, shelf in request.shelves.items()}
        common: Json = {"allow_unknown": request.allow_unknown, "exclude": request.exclude}
        shelves = keeper.model.shelves(request.user, asked, request.route, **common)
        metrics.answered(list(shelves.values()))
        return as_json(
            {name: answer_in_view(answer, request.view) for name, answer in shelves.items()}
        )

    @api.on_post("/recommend/history", AnswerInView)
    def recommend_for_history(request: schemas.ForHistory) -> Response:
        """For someone known only by the items that they like. Nothing is stored."""
        options = request.options()
        return timed(
            lambda model: model.recommend_for_history(request.history, **options),
            request,
            request.viewing,
        )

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

    @api.on_post("/plan", ItineraryInView)
    def plan(request: schemas.Outing) -> Json:
        """The rest of the user's day, with a venue and its paths for each step."""
        itinerary = (model := keeper.model).plan(request.user, request.at, request.near)
        if request.view == "reasons":
            return cut_to(schemas.ItineraryReasonsOut, itinerary)
        itinerary = in_view(itinerary, request.view)
        names = nodes_on(path for step in itinerary.steps for path in step.venue.paths)
        names |= (
            {f"item:{itinerary.here}"} if request.view == "operator" or not request.near else set()
        )
        return itinerary.to_dict() | titled(model, names)

    @api.on_get("/plan", ItineraryInView)
    def plan_by_link(request: Annotated[schemas.Outing, Query()]) -> Json:
        """The same, with the request in the query string."""
        return plan(request)

    def explanation_of(request: schemas.Why) -> Explanation:
        explanation = keeper.model.explain(request.user, request.item, **request.options())
        if request.view == "reasons":
            return Explanation(
                **cut_to(schemas.ExplanationReasonOut, explanation), route="", standing="", paths=[]
            )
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
            headers = {"content-disposition": f"attachment; filename={path.name}"}
            return Response(
                path.read_bytes(), media_type="application/octet-stream", headers=headers
            )

    return api
