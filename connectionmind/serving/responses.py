"""Turning the model's results into responses, in the view that was asked for."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from fastapi import APIRouter, Response
from pydantic import BaseModel
from pydantic_core import to_json

from connectionmind.answers.explanation import Explanation
from connectionmind.answers.results import Answer, Itinerary
from connectionmind.recommender import Recommender
from connectionmind.serving import schemas

Json = dict[str, Any]
Result = TypeVar("Result", Answer, Explanation, Itinerary)
Handler = TypeVar("Handler", bound=Callable[..., object])


class Routes(APIRouter):
    """Responses leave out the keys that an answer does not have."""

    def on_get(self, path: str, response: object) -> Callable[[Handler], Handler]:
        return self.get(path, response_model=response, response_model_exclude_unset=True)

    def on_post(self, path: str, response: object) -> Callable[[Handler], Handler]:
        return self.post(path, response_model=response, response_model_exclude_unset=True)


def as_json(content: Json | list[Json]) -> Response:
    """A response that FastAPI does not check against its schema.

    That check takes as long as making an answer does, so it is left to the tests.
    """
    return Response(to_json(content), media_type="application/json")


def titles_of(model: Recommender, names: Iterable[str]) -> dict[str, str]:
    """Of those of the nodes that have one."""
    titles = {}
    for name in names:
        title = model.graph.nodes.title_of(name)
        if title:
            titles[name] = title
    return titles


def in_view(result: Result, view: schemas.View) -> Result:
    return result if view == "operator" else result.for_end_user()


def cut_to(schema: type[BaseModel], result: Result) -> Json:
    """Only the fields that the schema lists."""
    return schema.model_validate(result.to_dict()).model_dump(exclude_unset=True)


def answer_in_view(answer: Answer, view: schemas.View) -> Json:
    if view == "reasons":
        return cut_to(schemas.AnswerReasonsOut, answer)
    return in_view(answer, view).to_dict()
