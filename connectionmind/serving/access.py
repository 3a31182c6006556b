"""The two tokens, and what the end users' one may ask for.

Whatever is not listed here is the operator's alone.
"""

from __future__ import annotations

import os
import secrets
from dataclasses import dataclass
from typing import Literal

from fastapi import HTTPException, Request

from connectionmind.errors import OptionError

Role = Literal["operator", "end_user"]

OPERATOR_VARIABLE = "CONNECTIONMIND_TOKEN"
END_USER_VARIABLE = "CONNECTIONMIND_END_USER_TOKEN"
SHORTEST_TOKEN = 16

END_USER_ENDPOINTS = {
    "GET /api/recommend",
    "POST /api/recommend",
    "POST /api/recommend/history",
    "POST /api/recommend/batch",
    "POST /api/recommend/shelves",
    "GET /api/similar",
    "POST /api/similar",
    "GET /api/explain",
    "GET /api/explain/export",
    "GET /api/plan",
    "POST /api/plan",
}
# `without` is not here, because how an answer changes without a user tells what that user likes.
# Nor are `route` and `budget`, which set an answer's cost.
END_USER_PARAMETERS = {
    *("user", "users", "history", "item", "allow_unknown"),
    *("k", "exclude", "only", "where", "cap", "repeats"),
    *("offset", "diversity", "new_share", "pin", "boost", "shelves"),
    *("viewing", "related", "at", "query", "near", "context"),
    *("view", "format"),
}
END_USER_VIEWS = ("end_user", "reasons")


@dataclass(frozen=True, repr=False)
class Tokens:
    operator: str | None = None
    end_user: str | None = None

    def __post_init__(self) -> None:
        tokens = {OPERATOR_VARIABLE: self.operator, END_USER_VARIABLE: self.end_user}
        for variable, token in tokens.items():
            if token is not None and len(token) < SHORTEST_TOKEN:
                raise OptionError(f"{variable} must have at least {SHORTEST_TOKEN} characters")
        if self.end_user is None:
            return
        if self.operator is None:
            raise OptionError(
                f"{END_USER_VARIABLE} needs {OPERATOR_VARIABLE} too, "
                "or anyone would be the operator"
            )
        if self.operator == self.end_user:
            raise OptionError(f"{END_USER_VARIABLE} must differ from {OPERATOR_VARIABLE}")

    @classmethod
    def from_environment(cls) -> Tokens:
        return cls(
            operator=os.environ.get(OPERATOR_VARIABLE) or None,
            end_user=os.environ.get(END_USER_VARIABLE) or None,
        )

    def role_of(self, authorization: str) -> Role | None:
        """Of whoever sends this header. A service without tokens has only operators."""
        if self.operator is None or _bears(authorization, self.operator):
            return "operator"
        if self.end_user is not None and _bears(authorization, self.end_user):
            return "end_user"
        return None


def _bears(authorization: str, token: str) -> bool:
    return secrets.compare_digest(authorization.encode("latin-1"), f"Bearer {token}".encode())


async def check_parameters(request: Request) -> None:
    """Runs before every endpoint.

    The guard has already found the caller's role, and checked that it may use the endpoint.
    """
    if request.state.role != "end_user":
        return
    given = request.query_params.multi_items()
    if request.method == "POST" and await request.body():
        body = await request.json()
        if isinstance(body, dict):
            given += body.items()
    for name, value in given:
        if name not in END_USER_PARAMETERS:
            raise HTTPException(403, f"the end users' token cannot set {name[:50]!r}")
        if name == "view" and value not in END_USER_VIEWS:
            views = " or ".join(END_USER_VIEWS)
            raise HTTPException(403, f"the end users' token can only ask for the view {views}")
