"""Endpoints that change what the model knows. A 200 means that the change is on disk."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Body, Path, Query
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
from connectionmind.serving.health import Health
from connectionmind.serving.keeper import Keeper
from connectionmind.serving.metrics import Metrics
from connectionmind.serving.responses import Routes
from connectionmind.serving.schemas import MAX_CHANGES, Stored
from connectionmind.storage.feedback import Feedback
from connectionmind.storage.journal import Posted

BoundedBody = Body(min_length=1, max_length=MAX_CHANGES)
SkipRemoved = Annotated[
    bool,
    Query(
        description="Leave out what names a deleted user or a withdrawn item, and store the rest."
    ),
]


class AnyId(PathConvertor):
    """Matches any id in a URL. Starlette's own path convertor stops at a line break."""

    regex = "(?s:.*)"


register_url_convertor("id", AnyId())


def write_routes(keeper: Keeper, metrics: Metrics, health: Health) -> APIRouter:
    api = Routes(tags=["change"])

    def store(changes: Sequence[Change], skip_removed: bool = False) -> Stored:
        with health.watching_a_write():
            posted = keeper.model.post(*changes, skip_removed=skip_removed)
        metrics.changes.labels(changes[0].type).inc(posted)
        return _receipt(posted, len(changes), names_skipped=skip_removed)

    @api.on_post("/interactions", Stored)
    def add_interactions(
        interactions: Annotated[list[Interaction], BoundedBody], skip_removed: SkipRemoved = False
    ) -> Stored:
        """Unknown users and items are created."""
        return store(interactions, skip_removed)

    @api.on_post("/friendships", Stored)
    def add_friendships(
        friendships: Annotated[list[Friendship], BoundedBody], skip_removed: SkipRemoved = False
    ) -> Stored:
        return store(friendships, skip_removed)

    @api.on_post("/users", Stored)
    def add_users(
        users: Annotated[list[NewUser], BoundedBody], skip_removed: SkipRemoved = False
    ) -> Stored:
        return store(users, skip_removed)

    @api.on_post("/items", Stored)
    def add_items(
        items: Annotated[list[NewItem], BoundedBody], skip_removed: SkipRemoved = False
    ) -> Stored:
        return store(items, skip_removed)

    @api.on_post("/availability", Stored)
    def set_availability(
        items: Annotated[list[Availability], BoundedBody], skip_removed: SkipRemoved = False
    ) -> Stored:
        """Switch items off, or on again."""
        return store(items, skip_removed)

    @api.on_post("/feedback", Stored)
    def add_feedback(events: Annotated[list[Feedback], BoundedBody]) -> Stored:
        """Which places of which answers were shown, and which were clicked.

        They change no answer. Those of a deleted user are skipped.
        """
        with health.watching_a_write():
            posted = keeper.model.post_feedback(*events)
        return _receipt(posted, len(events), names_skipped=bool(posted.skipped))

    @api.delete("/users/{user:id}", response_model_exclude_unset=True)
    def delete_user(user: Annotated[Id, Path()]) -> Stored:
        """For good: the id appears in no later answer, and cannot be used again."""
        return store([DeleteUser(user=user)])

    @api.delete("/items/{item:id}", response_model_exclude_unset=True)
    def withdraw_item(item: Annotated[Id, Path()]) -> Stored:
        """For good: the item appears in no later answer or path."""
        return store([WithdrawItem(item=item)])

    return api


def _receipt(posted: Posted, sent: int, names_skipped: bool) -> Stored:
    duplicates = sent - posted - len(posted.skipped)
    stored = Stored(stored=int(posted), duplicates=duplicates)
    if names_skipped:
        stored.skipped = posted.skipped
    return stored
