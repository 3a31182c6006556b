"""Endpoints that change what the model knows. A 200 means that the change is on disk."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Body, Path
from starlette.convertors import PathConvertor, register_url_convertor

from connectionmind.graphs.changes import (
    Availability,
    Change,
    DeleteUser,
    Friendship,
    Id,
    Interaction,
    NewItem,
    NewUser,
    WithdrawItem,
)
from connectionmind.serving.keeper import Keeper
from connectionmind.serving.metrics import Metrics
from connectionmind.serving.schemas import MAX_CHANGES, Stored

Several = Body(min_length=1, max_length=MAX_CHANGES)


class AnyId(PathConvertor):
    regex = "(?s:.*)"  # the path convertor's own stops at a line break


register_url_convertor("id", AnyId())


def write_routes(keeper: Keeper, metrics: Metrics) -> APIRouter:
    api = APIRouter(tags=["change"])

    def store(changes: Sequence[Change]) -> Stored:
        stored = keeper.model.post(*changes)
        metrics.changes.labels(changes[0].type).inc(stored)
        return Stored(stored=stored, duplicates=len(changes) - stored)

    @api.post("/interactions")
    def add_interactions(interactions: Annotated[list[Interaction], Several]) -> Stored:
        """Unknown users and items are created."""
        return store(interactions)

    @api.post("/friendships")
    def add_friendships(friendships: Annotated[list[Friendship], Several]) -> Stored:
        return store(friendships)

    @api.post("/users")
    def add_users(users: Annotated[list[NewUser], Several]) -> Stored:
        return store(users)

    @api.post("/items")
    def add_items(items: Annotated[list[NewItem], Several]) -> Stored:
        return store(items)

    @api.post("/availability")
    def set_availability(items: Annotated[list[Availability], Several]) -> Stored:
        """Switch items off, or on again."""
        return store(items)

    @api.delete("/users/{user:id}")
    def delete_user(user: Annotated[Id, Path()]) -> Stored:
        """For good: the id appears in no later answer, and cannot be used again."""
        return store([DeleteUser(user=user)])

    @api.delete("/items/{item:id}")
    def withdraw_item(item: Annotated[Id, Path()]) -> Stored:
        """For good: the item appears in no later answer or path."""
        return store([WithdrawItem(item=item)])

    return api
