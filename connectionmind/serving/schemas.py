"""Requests, with their limits, and responses."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from connectionmind.explanations.browsing import Node
from connectionmind.explanations.replay import Decision
from connectionmind.graphs.changes import Id
from connectionmind.options import LONGEST_QUERY, MOST_EXPANSIONS
from connectionmind.router import Route

MAX_K = 200
MAX_BATCH = 100
MAX_IDS = 10_000
MAX_CHANGES = 1000
MAX_SWITCHED_OFF = 200

View = Annotated[Literal["operator", "end_user"], Field(description="`end_user` removes strangers from the paths.")]
Ids = Annotated[list[Id], Field(max_length=MAX_IDS)]
Without = Annotated[
    list[str], Field(max_length=MAX_SWITCHED_OFF, description='Nodes ("user:275") or relations to answer without.')
]
Time = Annotated[Id, Field(examples=["2024-05-17T18:30"])]
K = Annotated[int, Field(ge=1, le=MAX_K)]
Budget = Annotated[int | None, Field(ge=1, le=MOST_EXPANSIONS, description="The lists that the walk may read.")]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Ranking(_Request):
    k: K = 10
    route: Route = "auto"
    view: View = "operator"
    budget: Budget = None
    repeats: bool = False
    exclude: Ids = []
    only: Ids | None = None
    viewing: Id | None = Field(None, description="The item on the user's screen.")
    at: Time | None = Field(None, description="When they are viewing it.")
    query: Annotated[str, Field(max_length=LONGEST_QUERY)] | None = Field(None, description="What the user typed.")

    def options(self) -> dict[str, Any]:
        return self.model_dump(exclude={"view", "user", "users", "history"})


class ForUser(Ranking):
    user: Id
    without: Without = []


class ForUsers(Ranking):
    users: Annotated[list[Id], Field(max_length=MAX_BATCH)]


class ForHistory(Ranking):
    history: Ids


class Why(_Request):
    user: Id
    item: Id
    route: Route = "auto"
    view: View = "operator"
    budget: Budget = None
    without: Without = []


class Walk(_Request):
    user: Id
    k: K = 10
    budget: Budget = None
    without: Without = []


class Outing(_Request):
    user: Id
    at: Time | None = Field(None, description="On the log's clock; by default the server's time.")
    near: Id | None = Field(None, description="The venue to start from; by default the user's last.")
    view: View = "operator"


class Between(_Request):
    source: str = Field(examples=["user:8"])
    target: str = Field(examples=["item:52"])
    limit: K = 10
    relation: Annotated[list[str], Field(max_length=MAX_SWITCHED_OFF)] | None = None


class HopOut(BaseModel):
    source: str
    relation: str
    target: str
    weight: float | None = None
    time: str | None = None
    reversed: bool = Field(False, description="A directed relation, walked against its record.")


class Titled(BaseModel):
    titles: dict[str, str] = Field(description="Of the nodes that this response names.")


class ItemOut(BaseModel):
    item: str
    title: str | None
    score: float
    reason: str
    paths: list[list[HopOut]]
    path_shares: list[float]
    ranked_by: str


class AnswerOut(BaseModel):
    user: str | None
    route: Literal["policy", "student", "viewing", "query"]
    fallback: str | None = Field(None, description="Why the student answered in the policy's place.")
    actions: int = Field(0, description="That the policy wrote.")
    bad_actions: int = Field(0, description="Those of them in whose place the student chose.")
    items: list[ItemOut]


class TimedAnswerOut(AnswerOut, Titled):
    milliseconds: float


class ExplanationOut(Titled):
    user: str
    item: str
    title: str | None
    route: str
    rank: int | None
    standing: str
    reason: str
    paths: list[list[HopOut]]
    fallback: str | None


class StopOut(BaseModel):
    category: str
    time: str
    origin: str
    km: float
    venue: ItemOut


class ItineraryOut(Titled):
    user: str
    at: str
    here: str
    steps: list[StopOut]
    repair: str | None = Field(description="What was wrong with the model's own plan, if the guard had to mend it.")


class PathsOut(Titled):
    paths: list[list[HopOut]]


class ReplayOut(Titled):
    hops: list[list[Decision]]


class NeighboursOut(Titled):
    node: Node
    edges: list[HopOut]
    relations: list[str] = Field(description="All that the graph has edges of.")


class Stored(BaseModel):
    stored: int
    duplicates: int = Field(description="Retries of changes that were already stored.")
