"""The endpoint of a planner that was trained for a tool library of one's own."""

from typing import Annotated

from fastapi import APIRouter, Body

from connectionmind.serving.responses import Json
from connectionmind.tasks.plans.examples import Context
from connectionmind.tasks.plans.planner import Planner


def planner_routes(planner: Planner) -> APIRouter:
    api = APIRouter(tags=["ask"])

    @api.post("/plan")
    def plan(context: Annotated[Context, Body(embed=True)]) -> Json:
        """The tool calls for a context."""
        return planner.plan(context)._asdict()

    return api
